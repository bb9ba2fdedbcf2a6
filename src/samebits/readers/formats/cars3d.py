"""Cars3D: a tar archive with a MAT file for each car. Nothing in it is written to disk."""

import io
import tarfile
import warnings
from pathlib import Path, PurePosixPath

import numpy as np
import scipy.io

from samebits.data.decoded import Factor
from samebits.data.streaming import scratch_array
from samebits.readers.binary import damage_error, open_maybe_gzip
from samebits.readers.contents import Contents, Request
from samebits.readers.images import resize
from samebits.readers.parallel import ordered_map

SETTINGS = {"size"}

_SIDE, _AZIMUTHS, _ELEVATIONS = 128, 24, 4
_STORED = (_SIDE, _SIDE, 3, _AZIMUTHS, _ELEVATIONS)
_VIEWS = _AZIMUTHS * _ELEVATIONS
_LARGEST_MEMBER = 64 * 10**6


def read(request: Request) -> Contents:
    (path,) = request.expect_files(1)
    side = request.settings.size or _SIDE
    members = _read_car_files(path)
    names = members.get("list.txt", b"").decode(errors="replace").split()
    if not names:
        raise damage_error(path, "data/cars/list.txt is missing or empty")
    for name in names:
        if f"{name}.mat" not in members or names.count(name) > 1:
            raise damage_error(path, f"list.txt must name {name} once, and {name}.mat must exist")

    # Rows run car fastest, so every car is held, already resized, before the first is written.
    shape = (_VIEWS, len(names), 3, side, side)
    x = scratch_array(shape, np.uint8)

    def views(name: str) -> np.ndarray:
        return resize(_read_views(path, name, members.pop(f"{name}.mat")), side, side)

    with warnings.catch_warnings(action="ignore"):  # scipy warns of damage, then raises
        for place, car in enumerate(ordered_map(views, names)):
            x[:, place] = car
    factors = [
        Factor("elevation", tuple(range(_ELEVATIONS))),
        Factor("azimuth", tuple(range(0, 360, 360 // _AZIMUTHS))),  # degrees from the first view
        Factor("object_type", tuple(names)),
    ]
    indices = np.indices((_ELEVATIONS, _AZIMUTHS, len(names))).reshape(3, -1).T
    return Contents((len(indices), *shape[2:]), np.uint8, x, factors, indices)


def _read_car_files(path: Path) -> dict[str, bytes]:
    members = {}
    try:
        with open_maybe_gzip(path) as file:
            with tarfile.open(fileobj=file, mode="r|") as archive:
                for member in archive:
                    name = PurePosixPath(member.name)
                    if not member.isfile() or name.parts[-3:-1] != ("data", "cars"):
                        continue
                    if member.size > _LARGEST_MEMBER:
                        raise damage_error(path, f"{name.name} claims {member.size:,} bytes")
                    if content := archive.extractfile(member):
                        members[name.name] = content.read()
            while file.read(1 << 20):
                pass
    except tarfile.TarError as error:
        raise damage_error(path, error) from None
    return members


def _read_views(path: Path, name: str, content: bytes) -> np.ndarray:
    """Return one car's images, elevation slowest, as (96, 3, 128, 128)."""
    try:
        if ("im", _STORED, "uint8") not in scipy.io.whosmat(io.BytesIO(content)):
            raise ValueError(f"it has no uint8 `im` of shape {_STORED}")
        stored = scipy.io.loadmat(io.BytesIO(content), variable_names=["im"])["im"]
        if stored.dtype != np.uint8:
            raise ValueError(f"`im` is stored as {stored.dtype}")
    except Exception as error:  # scipy raises a dozen types, depending on where the damage is
        raise damage_error(path, f"{name}.mat: {error}") from None
    return np.asarray(stored.transpose(4, 3, 2, 0, 1).reshape(_VIEWS, 3, _SIDE, _SIDE))
