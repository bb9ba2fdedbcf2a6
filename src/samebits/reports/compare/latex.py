"""Write a table as LaTeX, with the rules of booktabs."""

from itertools import groupby

from samebits.reports.compare.tables import Cell, Table

_ESCAPES = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "[": "{[}", "*": "{*}", "\n": " "}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "±": r"$\pm$"}
)


def format_latex(table: Table) -> str:
    alignment = "".join("c" if title else "l" for title, _ in table.headings)
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"]
    spans, rules, first = [], [], 1
    for title, columns in groupby(title for title, _ in table.headings):
        width = len(list(columns))
        spans.append(rf"\multicolumn{{{width}}}{{c}}{{{_escape(Cell(title))}}}")
        if title:
            rules.append(rf"\cmidrule(lr){{{first}-{first + width - 1}}}")
        first += width
    if rules:
        lines += [_join_row(spans), " ".join(rules)]
    lines += [_join_row([_escape(Cell(heading)) for _, heading in table.headings]), r"\midrule"]
    lines += [_join_row([_escape(cell) for cell in row]) for row in table.rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _join_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _escape(cell: Cell) -> str:
    if not cell.is_number:
        return str(cell.value).translate(_ESCAPES)
    text = str(cell.value).replace("-", "$-$").replace("±", r"$\pm$")
    return rf"\textbf{{{text}}}" if cell.is_bold else text
