"""`samebits compare`: its arguments and flags."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from samebits.commands.options import flag
from samebits.project import catalog


class Format(StrEnum):
    TERMINAL = "terminal"
    MARKDOWN = "markdown"
    CSV = "csv"
    LATEX = "latex"


def command(
    style: Annotated[Format, Option("--format", help="How to print the table.")] = Format.TERMINAL,
    plot: Annotated[Path | None, flag("Also draw it, as PNG, SVG or PDF.", "FILE")] = None,
    over: Annotated[list[str] | None, flag("Average over this, not train.seed.", "KEY")] = None,
    all_commits: Annotated[
        bool, Option("--all-commits", "-A", help="Include earlier commits' experiments.")
    ] = False,
    metric: Annotated[str | None, flag("A score of metrics.json, such as roc_auc.", "NAME")] = None,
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
    """Rank experiments on validation, as mean ± deviation over seeds."""
    from samebits.commands.compare import results, tables

    project = catalog.require_project()
    experiments = results.read_experiments(project, all_commits)
    groups = results.group(experiments, over or ["train.seed"], metric, minimize)
    if best:
        groups = results.best_only(groups)
    if baselines:
        from samebits.commands.compare.peers import peer_scores

        groups = results.with_peers(groups, peer_scores(project, experiments))
    print(tables.as_table(groups, style))
    if plot:
        tables.write_plot(groups, plot)
