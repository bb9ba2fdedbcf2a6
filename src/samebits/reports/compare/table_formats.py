"""Write a table for a terminal, as Markdown, as CSV or as LaTeX. Users' text stays text."""

import io
import re

from tabulate import tabulate

from samebits.base.spreadsheet import write_csv
from samebits.reports.compare.latex import format_latex
from samebits.reports.compare.tables import Cell, Table


def format_table(table: Table, style: str) -> str:
    """`style` is terminal, markdown, csv or latex."""
    if style == "latex":
        return format_latex(table)
    headings = [" ".join(filter(None, pair)) for pair in table.headings]
    if style == "csv":
        text = io.StringIO()
        write_csv(text, [headings, *([cell.value for cell in row] for row in table.rows)])
        return text.getvalue().rstrip("\n")
    if style == "markdown":
        rows = [[*map(_escape_markdown, row)] for row in ([*map(Cell, headings)], *table.rows)]
        return tabulate(rows, "firstrow", "github", disable_numparse=True)
    if any(title for title, _ in table.headings):
        headings = ["\n".join(pair) for pair in table.headings]
    rows = [[f"{cell.value}{' *' if cell.is_bold else ''}" for cell in row] for row in table.rows]
    return tabulate(rows, headings, disable_numparse=True)


def _escape_markdown(cell: Cell) -> str:
    text = str(cell.value)
    if not cell.is_number:
        return re.sub(r"([\\`*|<>&\[\]$~]|\b_|_\b)", r"\\\1", text)
    return f"**{text}**" if cell.is_bold else text
