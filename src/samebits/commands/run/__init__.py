"""`samebits run`: any script in the exact mode. See docs/run.md.

launch.py    reads the arguments, and starts Python anew with a fixed hash seed
process.py   puts that process, and those that it spawns, in the mode, and runs the script
entropy.py   seeds `random` and numpy; listings.py sorts folders
journal.py   notes what the script reads and writes; receipt.py adds the steps' digests
check.py     runs a receipt again, while overlay.py keeps the writes from the user's files
"""


def command() -> None:
    """Run any training script with the same bytes everywhere, or check its receipt."""
    from samebits.commands.run.launch import main

    main(["--help"])  # `samebits run` itself never passes through typer
