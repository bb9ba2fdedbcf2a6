"""`samebits upgrade`: its arguments and flags."""

from samebits.project import catalog


def command() -> None:
    """Bring this project to the installed release, and keep your own work."""
    from samebits.scaffold.upgrade import upgrade_project

    print("\n".join(upgrade_project(catalog.require_project())))
