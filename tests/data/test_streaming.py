"""Data that stays on disk gives the bytes of data in memory, from every kind of array file."""

import csv
import tracemalloc

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import samebits
from samebits import SamebitsError
from samebits.base import portable
from samebits.base.storage import tree_digest
from samebits.data import streaming
from samebits.ingest.infer import Roles
from samebits.predict.to_csv import predict_to_csv
from samebits.readers import array_files
from tests.support.datasets import added, decoded, noise, run_stages

RANDOM = np.random.default_rng(0)
LABELS = {"y": np.array(["a", "é"])[np.arange(90) % 2], "id": np.arange(90) * 7}
INPUTS = {
    "signals": {"x": RANDOM.normal(3, 2, (90, 2, 11))},
    "images": {"x": noise(90, 5, 5, 3)},
    "tokens": {"input_ids": RANDOM.integers(50, size=(90, 9))},
    "table": {"x": RANDOM.normal(size=(90, 4)).astype(">f4")},
}


def stream_everything(monkeypatch):
    for module in (streaming, array_files):
        monkeypatch.setattr(module, "largest_resident", lambda: 64)
    monkeypatch.setattr(streaming, "BLOCK_VALUES", 100)
    monkeypatch.setattr(portable, "_STREAMED_VALUES", 50)


def write_hdf5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        file["sampling rate"] = 100
        for name, x in arrays.items():
            file.create_dataset(name, data=x.astype("O") if x.dtype.kind == "U" else x, **options)


def write_folder(path, arrays):
    path.mkdir()
    for name, x in arrays.items():
        np.save(path / name, np.asfortranarray(x))


WRITERS = {
    "a.npz": lambda path, arrays: np.savez(path, **arrays),
    "b.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "c.h5": write_hdf5,
    "d.hdf5": lambda path, arrays: write_hdf5(path, arrays, compression="gzip"),
    "e": write_folder,
}


@given(st.integers(1, 3000), st.integers(1, 99))
def test_a_streamed_sum_has_the_bits_of_the_whole(monkeypatch, count, block):
    monkeypatch.setattr(portable, "_STREAMED_VALUES", block)
    values = np.random.default_rng(count).normal(size=count) * 10.0 ** (np.arange(count) % 9)
    found = portable.streamed_sum(lambda a, b: values[a:b].copy(), count)
    assert found == portable.ordered_sum(values)


@pytest.mark.parametrize(
    ("kind", "train"),
    [
        *((kind, {}) for kind in INPUTS),
        ("signals", {"members": 2}),
        ("images", {"task": "reconstruct"}),
    ],
)
def test_every_stage_and_predict_give_the_same_bytes(tmp_path, monkeypatch, kind, train):
    np.savez(path := tmp_path / "data.npz", **INPUTS[kind], **LABELS)
    for out in (tmp_path / "resident", tmp_path / "streamed"):
        dataset = added(path, out, roles=Roles("y"))
        run_stages(dataset, out, train={"epochs": 2, **train})
        predict_to_csv(out / "results/model", path, out / "results/new.csv", {}, keep=["id"])
        np.save(out / "results/x.npy", samebits.load(dataset, "test").x)
        stream_everything(monkeypatch)
    for name in ("decoded", "filtered", "results"):
        assert len({tree_digest(tmp_path / out / name) for out in ("resident", "streamed")}) == 1
    with (out / "results/new.csv").open(encoding="utf-8") as file:
        assert [int(row["id"]) for row in csv.DictReader(file)] == LABELS["id"].tolist()


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("name", WRITERS)
def test_every_kind_of_array_file_holds_the_same(tmp_path, monkeypatch, name, is_streamed):
    if is_streamed:
        stream_everything(monkeypatch)
    WRITERS[name](tmp_path / name, INPUTS["signals"] | LABELS)
    found = decoded(added(tmp_path / name, tmp_path / "out", roles=Roles("y")), tmp_path)
    assert np.array_equal(found.x, INPUTS["signals"]["x"].astype(np.float32))
    assert np.array_equal(np.take(found.factors["y"].values, found.stored("y")), LABELS["y"])


def test_a_flipped_bit_in_a_mapped_npz_is_noticed(tmp_path, monkeypatch):
    stream_everything(monkeypatch)
    np.savez(path := tmp_path / "a.npz", **INPUTS["signals"])
    content = bytearray(path.read_bytes())
    content[9000] ^= 1
    path.write_bytes(content)
    with pytest.raises(SamebitsError, match="damaged"):
        array_files.read_arrays(path)


def test_files_that_are_rows_or_were_never_written_are_refused(tmp_path):
    write_folder(tmp_path / "rows", {f"row{n}": np.zeros((3, 50)) for n in range(4)})
    with pytest.raises(SamebitsError, match=r"4 files named like rowN\.npy.*np\.stack"):
        added(tmp_path / "rows", tmp_path / "a", task="reconstruct")
    with h5py.File(tmp_path / "half.h5", "w") as file:
        file.create_dataset("x", (90, 2, 11), "f4", chunks=(10, 2, 11))[:40] = 1
    with pytest.raises(SamebitsError, match="claims 90 rows"):
        added(tmp_path / "half.h5", tmp_path / "b", task="reconstruct")


@pytest.mark.parametrize(
    ("file", "given", "dataset"),
    [
        ("cars/car_001_mesh.mat", "cars", "cars3d"),
        ("nips2015-analogy-data.tar.gz", "nips2015-analogy-data.tar.gz", "cars3d"),
        ("n/smallnorb-5x01235x9x18x6x2x96x96-testing-cat.mat.gz", "n", "norb"),
    ],
)
def test_the_catalogs_own_files_get_its_reader_named(tmp_path, file, given, dataset):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).touch()
    with pytest.raises(SamebitsError, match=f"-S dataset={dataset}`"):
        added(tmp_path / given, tmp_path / "out")


@pytest.mark.extended
def test_the_heap_does_not_follow_the_rows(tmp_path, monkeypatch):
    for module in (streaming, array_files):
        monkeypatch.setattr(module, "largest_resident", lambda: 2**20)
    peaks = []
    for rows in (12_000, 12_000, 36_000):  # the first also imports and compiles
        x = RANDOM.standard_normal((rows, 2, 1024), np.float32)
        np.savez(path := tmp_path / "data.npz", x=x, y=np.arange(rows) % 2)
        tracemalloc.start()
        dataset = added(path, out := tmp_path / str(len(peaks)), roles=Roles("y"))
        run_stages(dataset, out, train={"epochs": 1, "hidden": [4]})
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 24_000 * 200  # a row has 8,192 bytes


def test_train_and_test_arrays_are_not_taken_for_columns(tmp_path):
    x, y = RANDOM.normal(size=(2, 40, 3)), np.arange(40) % 2
    np.savez(tmp_path / "both.npz", X_train=x[0], X_test=x[1], y=y)
    with pytest.raises(SamebitsError, match="X_train and X_test, which seem to be different rows"):
        added(tmp_path / "both.npz", tmp_path / "a", task="reconstruct")


def test_hdf5s_enums_and_fill_values_keep_their_meaning(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("pet", data=[7, 2, 7], dtype=h5py.enum_dtype({"cat": 7, "dog": 2}))
        file.create_dataset("age", data=[3, -99, 5]).attrs["_FillValue"] = -99
    arrays = array_files.read_arrays(tmp_path / "a.h5")
    assert arrays["pet"].tolist() == ["cat", "dog", "cat"]
    np.testing.assert_array_equal(arrays["age"], [3, np.nan, 5])
