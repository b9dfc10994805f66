"""Indented tables for the text reports."""

from collections.abc import Sequence

from tabulate import tabulate

from tidlcheck.errors import plain


def table_lines(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[plain(cell) for cell in row] for row in rows]
    return [f"  {line}".rstrip() for line in tabulate(cells, headers, "plain", disable_numparse=True).splitlines()]
