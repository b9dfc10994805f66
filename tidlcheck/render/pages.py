"""A page of `explain`, as text or as Markdown."""

import textwrap

from tabulate import tabulate

from tidlcheck.manual.results import Page

_WIDTH = 110
_COLUMN_WIDTHS = (24, 48, 22, 10)


def render_page(page: Page) -> str:
    parts = [page.title]
    parts += [textwrap.fill(f"{label}: {text}" if label else text, _WIDTH) for label, text in page.paragraphs]
    if page.rows:
        parts.insert(2, tabulate(page.rows, page.header, maxcolwidths=_COLUMN_WIDTHS, disable_numparse=True))
    if page.history:
        parts.append(
            tabulate(page.history, ("Release", "Change"), maxcolwidths=(None, _WIDTH - 9), disable_numparse=True)
        )
    return "\n\n".join(parts)


def render_page_markdown(page: Page) -> str:
    parts = [f"## {page.title}", _escaped(page.paragraphs[0][1])]
    if page.rows:
        parts.append(markdown_table(page.header, page.rows))
    parts.append("\n".join(f"- **{label}:** {_escaped(text)}" for label, text in page.paragraphs[1:]))
    return "\n\n".join(parts)


def markdown_table(header: tuple[str, ...], rows: tuple[tuple[str, ...], ...]) -> str:
    lines = [header, ("---",) * len(header), *rows]
    return "\n".join("| " + " | ".join(map(_escaped, line)) + " |" for line in lines)


def _escaped(text: str) -> str:
    return text.replace("*", r"\*").replace("|", r"\|").replace("<", "&lt;")
