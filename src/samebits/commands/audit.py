"""`samebits audit`: its arguments and flags."""

from typing import Annotated

from typer import Argument, Exit, Option


def command(
    revision: Annotated[
        str | None,
        Argument(
            metavar="[REV]",
            help="A commit, branch, tag or experiment; HEAD if left out.",
            show_default=False,
        ),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
    stop_early: Annotated[
        bool, Option("--stop-early", help="Stop training at the first epoch that differs.")
    ] = False,
    spot: Annotated[
        int | None,
        Option(min=1, metavar="M", help="Train only M stretches between snapshots, at random."),
    ] = None,
) -> None:
    """Recompute a revision of any DVC project, and compare every output with its dvc.lock.

    This runs the revision's code. The exit code is 0 for a match, 1 for a mismatch, and 3 if it
    could not be checked.
    """
    from samebits.audit.audit import audit

    finding = audit(revision, stop_early=stop_early, spot=spot)
    print(finding.as_json() if as_json else finding.as_text())
    raise Exit(finding.exit_code)
