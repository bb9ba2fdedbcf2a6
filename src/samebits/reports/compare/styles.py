"""Write a table for a terminal, as Markdown, as CSV or as LaTeX. Users' text stays text."""

import io
import re
from itertools import groupby
from typing import NamedTuple

from tabulate import tabulate

from samebits.base.spreadsheet import write_csv

_IN_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "[": "{[}", "*": "{*}", "\n": " "}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "±": r"$\pm$"}
)


class Cell(NamedTuple):
    value: str | float | None
    is_number: bool = False  # whose text is not the user's
    is_bold: bool = False


class Table(NamedTuple):
    headings: list[tuple[str, str]]  # each under a title that spans its neighbours, or under none
    rows: list[list[Cell]]


def as_text(table: Table, style: str) -> str:
    """`style` is terminal, markdown, csv or latex."""
    if style == "latex":
        return _as_latex(table)
    headings = [" ".join(filter(None, pair)) for pair in table.headings]
    if style == "csv":
        write_csv(
            text := io.StringIO(), [headings, *([x.value for x in row] for row in table.rows)]
        )
        return text.getvalue().rstrip("\n")
    if style == "markdown":
        rows = [[*map(_in_markdown, row)] for row in ([*map(Cell, headings)], *table.rows)]
        return tabulate(rows, "firstrow", "github", disable_numparse=True)
    if any(title for title, _ in table.headings):
        headings = ["\n".join(pair) for pair in table.headings]
    rows = [[f"{cell.value}{' *' if cell.is_bold else ''}" for cell in row] for row in table.rows]
    return tabulate(rows, headings, disable_numparse=True)


def _in_markdown(cell: Cell) -> str:
    text = str(cell.value)
    if not cell.is_number:
        return re.sub(r"([\\`*|<>&\[\]$~]|\b_|_\b)", r"\\\1", text)
    return f"**{text}**" if cell.is_bold else text


def _in_latex(cell: Cell) -> str:
    if not cell.is_number:
        return str(cell.value).translate(_IN_LATEX)
    text = str(cell.value).replace("-", "$-$").replace("±", r"$\pm$")
    return rf"\textbf{{{text}}}" if cell.is_bold else text


def _as_latex(table: Table) -> str:
    def line(cells: list[str]) -> str:
        return " & ".join(cells) + r" \\"

    alignment = "".join("c" if title else "l" for title, _ in table.headings)
    lines, spans, rules, done = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"], [], [], 0
    for title, columns in groupby(title for title, _ in table.headings):
        first, done = done + 1, done + len(list(columns))
        spans.append(rf"\multicolumn{{{done - first + 1}}}{{c}}{{{_in_latex(Cell(title))}}}")
        rules += [rf"\cmidrule(lr){{{first}-{done}}}"] if title else []
    if rules:
        lines += [line(spans), " ".join(rules)]
    lines += [line([_in_latex(Cell(heading)) for _, heading in table.headings]), r"\midrule"]
    lines += [line([*map(_in_latex, row)]) for row in table.rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])
