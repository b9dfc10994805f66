"""What `explain` and the generated docs say about a finding code or an operator."""

import msgspec


class Page(msgspec.Struct, frozen=True):
    title: str
    paragraphs: tuple[tuple[str, str], ...]
    """Each with its label, which may be empty."""
    header: tuple[str, ...] = ()
    rows: tuple[tuple[str, ...], ...] = ()
    history: tuple[tuple[str, str], ...] = ()
    """Releases, oldest first, each with what changed in it."""
