"""The `samebits` program: it wires the commands together."""

import atexit
import gc
import logging
import os
import sys
from importlib import import_module

from samebits import __version__
from samebits.base.errors import report_errors
from samebits.dvc_tools.git_and_dvc import REPOSITORY_VARIABLES

# In the order of --help. Each has `command`, and imports its work late, so that --help is quick.
_COMMANDS = (
    *("init", "upgrade", "datasets", "add", "pin", "predict", "export", "report"),
    *("run", "diagnose", "sweep", "compare", "recover", "audit", "verify"),
)


def _dispatch() -> None:
    if sys.argv[1:2] == ["--version"]:  # samebits-skinny has no typer
        return print("samebits", __version__)
    import typer

    app = typer.Typer(
        help="Datasets and models that give the same bytes on every machine. "
        "The pipeline itself runs with `dvc repro` or `dvc exp run -S dataset=NAME`.",
        epilog="`samebits --version` prints the version.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name in _COMMANDS:
        app.command(name)(import_module(f"samebits.commands.{name}").command)
    try:
        app()
    except SystemExit as end:
        if end.code == 130:  # typer's silent answer to Ctrl-C
            raise KeyboardInterrupt from None
        raise


def main() -> None:
    if sys.argv[1:2] in (["run"], ["diagnose"]):  # with no typer, and the environment as it came
        return import_module(f"samebits.commands.{sys.argv[1]}").main(sys.argv[2:])
    gc.set_threshold(200_000)  # as the stages do, and for the same reason: torch's import
    atexit.register(gc.freeze)
    for name in REPOSITORY_VARIABLES:
        os.environ.pop(name, None)
    notices = logging.StreamHandler()
    notices.setFormatter(logging.Formatter("notice: %(message)s"))
    logging.getLogger("samebits").addHandler(notices)
    with report_errors():
        _dispatch()
