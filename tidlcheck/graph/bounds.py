"""The largest model that tidlcheck takes. These are its own limits, far above TIDL's; docs/limits.md states them."""

from tidlcheck.errors import ModelError

MAX_NODES = 250_000
"""With those of nested graphs, and of a local function once for each call."""
MAX_TENSORS = 1_000_000
"""That the file stores or describes."""
MAX_NESTING = 24
"""Graphs inside nodes and calls of local functions, together."""
MAX_RANK = 32
MAX_DRAWN_NODES = 20_000
"""Above it, a page has the findings without the graph."""


def require_at_most(count: int, limit: int, what: str, whose: str = "the model") -> None:
    if count > limit:
        raise ModelError(f"{whose} is too large: it has {count:,} {what}, and tidlcheck's limit is {limit:,}")


def require_rank(rank: int, tensor: str) -> None:
    if rank > MAX_RANK:
        require_at_most(rank, MAX_RANK, "dims", f"tensor {tensor!r}")
