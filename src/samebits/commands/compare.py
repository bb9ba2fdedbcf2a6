"""`samebits compare`: its arguments and flags."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from samebits.base.errors import SamebitsError
from samebits.commands.options import option
from samebits.dvc_tools.git_and_dvc import find_dvc_root


class Format(StrEnum):
    TERMINAL = "terminal"
    MARKDOWN = "markdown"
    CSV = "csv"
    LATEX = "latex"


def command(
    style: Annotated[Format, Option("--format", help="How to print the table.")] = Format.TERMINAL,
    metric: Annotated[
        list[str] | None,
        option("A score, such as roc_auc or nll:min. Repeat it for several.", "NAME"),
    ] = None,
    columns: Annotated[
        str | None, option("Methods as rows, and this, such as dataset, as columns.", "KEY")
    ] = None,
    digits: Annotated[int | None, Option(min=0, max=17, help="Decimal places.")] = None,
    differences: Annotated[
        bool, Option("--differences", help="Add each one's paired difference from the best.")
    ] = False,
    over: Annotated[list[str] | None, option("Average over this, not the seed.", "KEY")] = None,
    plot: Annotated[
        Path | None, option("Also draw the scores, as PNG, SVG or PDF.", "FILE")
    ] = None,
    curves: Annotated[Path | None, option("Also draw the learning curves.", "FILE")] = None,
    curve: Annotated[list[str] | None, option("Which of them, such as val_loss.", "NAME")] = None,
    all_commits: Annotated[
        bool, Option("--all-commits", "-A", help="Include earlier commits' experiments.")
    ] = False,
    minimize: Annotated[
        bool, Option("--minimize", help="Of a model's own --metric, less is better.")
    ] = False,
    best: Annotated[
        bool, Option("--best", help="Show only the validation winner's test score.")
    ] = False,
    baselines: Annotated[
        bool, Option("--baselines", help="Add a linear model and a forest, on the same rows.")
    ] = False,
) -> None:
    """Compare the experiments of any DVC project, as mean ± deviation over seeds."""
    from samebits.reports.compare import groups, runs, table_formats, tables

    for file in filter(None, (plot, curves)):
        if file.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise SamebitsError(f"{file}: a figure's name must end in .png, .svg or .pdf.")
    if curve and not curves:
        raise SamebitsError("--curve chooses among the curves of --curves FILE. Pass that too.")
    project = find_dvc_root()
    found = runs.read_runs(project, all_commits)
    grouped = groups.group_runs(found, over or [], metric or [], minimize)
    if best:
        grouped = groups.hide_all_but_best(grouped)
    if baselines:
        from samebits.reports.compare.baseline_scores import score_baselines_by_rows

        grouped = groups.add_baselines(grouped, score_baselines_by_rows(project, found))
    display = tables.Display(digits, differences, style == Format.CSV)
    if columns:
        table = tables.build_wide_table(grouped, display, columns)
    else:
        table = tables.build_long_table(grouped, display)
    print(table_formats.format_table(table, style))
    if plot or curves:
        from samebits.reports.compare import figures, learning_curves

        if plot:
            figures.plot_scores(grouped, plot)
        if curves:
            read = learning_curves.read_curves(project, found)
            names = learning_curves.choose_curves(read, curve or [])
            figures.plot_curves(grouped, read, names, curves)
