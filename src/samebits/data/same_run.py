"""Record and check which decoded data a split's row numbers refer to."""

from pathlib import Path

from samebits.base.errors import SamebitsError
from samebits.base.storage import read_versioned, write_versioned
from samebits.data.decoded import Decoded, read_splits


def write_origin(folder: Path, decoded: Decoded) -> None:
    write_versioned(folder / "origin.json", {"decoded": decoded.meta.get("checksum")})


def require_origin(folder: Path, decoded: Decoded) -> None:
    """Refuse a split or filter stage's folder that was made from other decoded data."""
    path = folder / "origin.json"  # format version 1 has neither it nor the checksum
    recorded = read_versioned(path).get("decoded") if path.exists() else None
    last = max(int(rows.max(initial=0)) for rows in read_splits(folder).values())
    if recorded != decoded.meta.get("checksum") or last >= len(decoded):
        raise different_runs(folder, decoded.folder)


def different_runs(one: Path, other: Path) -> SamebitsError:
    return SamebitsError(
        f"{one} and {other} come from different runs, as after a run that stopped part of the "
        "way. Run `dvc repro` to its end, or `dvc checkout`."
    )
