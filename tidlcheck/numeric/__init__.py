"""Running models, and comparing arrays from any source."""
