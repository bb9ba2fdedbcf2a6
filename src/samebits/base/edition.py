"""The edition, which names the definition of every bit that `samebits.exact` gives."""

from numbers import Integral

from samebits.base.errors import SamebitsError

EDITION = 2


def require_edition(edition: object) -> None:
    """Raise unless this release computes in `edition`."""
    is_whole = isinstance(edition, Integral) and not isinstance(edition, bool)
    if is_whole and edition == 1:
        raise SamebitsError(
            "edition 1 is no longer computed. To repeat a result of it, install samebits 0.3. "
            "For new work, leave the edition out."
        )
    if not is_whole or edition != EDITION:
        raise SamebitsError(
            f"the edition is {edition!r}, and this samebits computes edition {EDITION} alone. "
            "Install the release that has it, or leave the edition out."
        )
