"""Transactional editing: edits are built apart, and applying them makes a new graph."""
