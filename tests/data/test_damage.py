"""Cut and corrupt files give an error that names the file, or the right data."""

import gzip
import io
import struct
import sys
import tarfile
import zipfile

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import layouts
from samebits import SamebitsError
from tests.support import datasets
from tests.support.datasets import decoded, own_dataset
from tests.support.projects import CHECKOUT, run

ROWS = "".join(f"{k}.5,{k % 7},{'ab'[k % 2]}\n" for k in range(12))
TEXTS = {
    "csv": f"x,y,kind\n{ROWS}",
    "arff": "@relation r\n@attribute x real\n@attribute y integer\n@attribute kind {a,b}\n"
    f"@data\n{ROWS}",
}
BINARY = {
    "idx": (4, lambda paths: datasets.idx_files(paths, side=3)),
    "norb": (6, datasets.norb_files),
    "cars3d": (1, lambda paths: layouts.write_cars(paths[0], {"a": datasets.car(0)})),
    "shapes3d": (1, lambda paths: datasets.shapes_file(paths, rows=2)),
}
DAMAGE = st.tuples(st.randoms(use_true_random=True), st.integers(0, 255))


def damaged(content, damage):
    """Cut at a place, or flip bits of the byte there. Headers get half of the attention."""
    random, flip = damage
    place = random.randrange(min(len(content), random.choice([64, len(content)])))
    if flip % 4 == 0:
        return content[:place]
    return content[:place] + bytes([content[place] ^ flip]) + content[place + 1 :]


def attempt(folder, kind, files, name):
    """The decoded arrays, or None after an error that names the file."""
    try:
        found = decoded(own_dataset(folder / "d", kind, files), folder)
    except SamebitsError as error:
        assert name in str(error)
        return None
    return np.array(found.x), np.array(found.indices)


def whole_files(kind, folder):
    count, write = BINARY[kind]
    paths = [folder / f"part{k}.bin" for k in range(count)]
    write(paths)
    return {path.name: path.read_bytes() for path in paths}


@pytest.mark.parametrize("kind", BINARY)
def test_binary_files(tmp_path, kind):
    files = whole_files(kind, tmp_path)
    expected = attempt(tmp_path, kind, files, "")

    @given(st.sampled_from(sorted(files)), DAMAGE)
    def check(name, damage):
        found = attempt(tmp_path, kind, files | {name: damaged(files[name], damage)}, name)
        assert found is None or all(map(np.array_equal, found, expected))

    assert expected
    check()


@pytest.mark.parametrize("kind", ["idx", "norb"])
def test_content_cut_before_it_was_gzipped(tmp_path, kind):
    files = whole_files(kind, tmp_path)

    @given(st.sampled_from(sorted(files)), st.floats(0, 1, exclude_max=True))
    def check(name, share):
        content = gzip.decompress(files[name])
        cut = gzip.compress(content[: int(share * len(content))])
        assert attempt(tmp_path, kind, files | {name: cut}, name) is None

    check()


def test_a_damaged_mat_file_in_a_whole_archive(tmp_path):
    def attempt_with(car):
        layouts.write_cars(tmp_path / "cars.tgz", {"a": car})
        return attempt(tmp_path, "cars3d", {"c": (tmp_path / "cars.tgz").read_bytes()}, "a.mat")

    car = datasets.car(0)
    expected = attempt_with(car)

    @settings(max_examples=30)
    @given(DAMAGE)
    def check(damage):
        found = attempt_with(damaged(car, damage))
        assert found is None or np.array_equal(found[0], expected[0])

    check()


@pytest.mark.parametrize("kind", TEXTS)
@settings(max_examples=150)
@given(damage=DAMAGE)
def test_text_files(tmp_path, kind, damage):
    """Text has no checksum, so a changed digit is valid. Every row left must still be read."""
    content = damaged(TEXTS[kind].encode(), damage)
    found = attempt(tmp_path, kind, {"table.txt": content}, "table.txt")
    if found is not None:
        assert content.count(b".5,") - 1 <= len(found[0]) <= 13


def terabyte_claims(folder):
    labels = struct.pack(">2I", 2049, 2**31)
    yield "idx", {"a": gzip.compress(struct.pack(">4I", 2051, 2**31, 28, 28)), "b": labels}
    pairs = gzip.compress(struct.pack("<6i", 0x1E3D4C55, 4, 10**8, 2, 96, 96))
    yield "norb", dict.fromkeys("abcdef", pairs)
    member = tarfile.TarInfo("data/cars/a.mat")
    member.size = 10**12
    yield "cars3d", {"a": gzip.compress(member.tobuf() + bytes(1024))}
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("images", (10**8, 64, 64, 3), "u1", chunks=(15_000, 4, 4, 1))
        file.create_dataset("labels", (10**8, 6), "f8", chunks=True)
    yield "shapes3d", {"a": (folder / "a.h5").read_bytes()}
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive, archive.open("x.npy", "w") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 125)}
        np.lib.format.write_array_header_1_0(file, header)
    yield "npz", {"a": content.getvalue()}


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_a_header_that_claims_a_terabyte_is_refused_under_a_memory_cap(tmp_path):
    folders = [
        own_dataset(tmp_path / kind, kind, files) for kind, files in terabyte_claims(tmp_path)
    ]
    code = """
import resource, sys, pathlib
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9,) * 2)
from samebits.pipeline.decode.stage import *
for folder in map(pathlib.Path, sys.argv[1:]):
    try:
        decode(folder, folder / "source", Settings({}, {}), folder / "out")
    except SamebitsError as error:
        print(error)
"""
    lines = run(CHECKOUT, sys.executable, "-c", code, *folders, env={"OMP_NUM_THREADS": "1"})
    assert [line.startswith("a is") and "claims" in line for line in lines.splitlines()] == [
        True
    ] * 5
