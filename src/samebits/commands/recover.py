"""`samebits recover`: its arguments and flags."""

from samebits.project import catalog


def command() -> None:
    """Fix the locks and git state that a killed DVC left behind."""
    from samebits.scaffold.recover.recover import recover_project

    fixed = False
    for line in recover_project(catalog.require_project()):
        print(line)
        fixed = True
    print("Run your command again." if fixed else "Nothing to mend.")  # scripts test for it
