import h5py
import numpy as np
import pytest
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_digits

import samebits
from benchmarks import layouts
from samebits import SamebitsError
from samebits.base.source import read_source
from samebits.readers.images import resize
from tests.support import datasets
from tests.support.datasets import CATALOG, decoded, noise, own_dataset, small_copy


def test_digits_equal_scikit_learns(tmp_path):
    found, expected = decoded(CATALOG / "digits", tmp_path), load_digits()
    assert np.array_equal(found.x[:, 0], expected.images)
    assert np.array_equal(found.stored("digit"), expected.target)


@pytest.mark.parametrize(
    ("name", "theirs"), [("mnist", "MNIST"), ("fashion_mnist", "FashionMNIST")]
)
def test_pins_equal_torchvisions(name, theirs):
    files = read_source(CATALOG / name / "source").files
    assert [(f.name, f.md5) for f in files] == getattr(torchvision.datasets, theirs).resources


def test_mnist_keeps_the_official_test_and_validates_on_the_last_training_rows(tmp_path):
    dataset = small_copy("mnist", tmp_path)
    rows = [samebits.load(dataset, split).rows.tolist() for split in ("train", "val", "test")]
    assert rows == [list(range(50)), list(range(50, 60)), list(range(60, 80))]
    assert len(samebits.load(dataset, val=0)) == 60
    assert np.array_equal(decoded(dataset, tmp_path).x[60:, 0], noise(20, 28, 28, seed=20))


@given(st.tuples(*[st.integers(1, 40)] * 4))
def test_resizing_a_batch_equals_pillow_on_each_image(sides):
    images = noise(3, sides[0], sides[1], 3)
    expected = list(map(Image.fromarray, images))
    for size in ((sides[3], sides[0]), (sides[3], sides[2])):
        expected = [image.resize(size, Image.Resampling.LANCZOS) for image in expected]
    found = resize(images.transpose(0, 3, 1, 2), *sides[2:])
    assert np.array_equal(found.transpose(0, 2, 3, 1), np.stack(expected))


def test_cars_carry_their_own_labels_in_the_order_of_the_list(tmp_path):
    cars = decoded(small_copy("cars3d", tmp_path), tmp_path)
    elevation, azimuth, car = cars.indices.T
    assert np.array_equal(cars.x[:, :, 9, 9], np.column_stack([azimuth, elevation, car]))
    assert np.array_equal((elevation * 24 + azimuth) * 3 + car, np.arange(288))
    assert cars.factors["object_type"].values == ("car_b", "car_c", "car_a")


def test_an_archive_cannot_choose_where_a_file_goes(tmp_path):
    escapes = dict.fromkeys(("../../escaped", f"{tmp_path}/escaped"), b"x")
    cars = {"data/cars/a.mat": datasets.car(0), "data/cars/list.txt": b"a"}
    layouts.write_tar(tmp_path / "cars.tgz", escapes | cars)
    dataset = own_dataset(tmp_path / "d", "cars3d", {"c.tgz": (tmp_path / "cars.tgz").read_bytes()})
    assert len(decoded(dataset, tmp_path / "a/b", size=4)) == 96
    assert not list(tmp_path.rglob("escaped"))


@pytest.mark.parametrize(
    ("mode", "greys", "repeats"),
    [
        ("left", [[0], [2]], 1),
        ("right", [[1], [3]], 1),
        ("stereo", [[0, 1], [2, 3]], 1),
        ("all", [[0], [1]], 2),
    ],
)
def test_norb_modes_and_labels(tmp_path, mode, greys, repeats):
    norb = decoded(small_copy("norb", tmp_path), tmp_path, mode=mode)
    assert norb.x[:2, :, 0, 0].tolist() == greys
    labels = np.vstack([datasets.norb_part(part)[1] for part in range(2)])
    assert np.array_equal(norb.indices, labels.repeat(repeats, axis=0))  # no instance is halved


def test_norb_tests_on_the_test_file_and_validates_on_a_whole_instance(tmp_path):
    dataset = small_copy("norb", tmp_path)
    train, val, test = (samebits.load(dataset, s, mode="all") for s in ("train", "val", "test"))
    instances = [set(split.factors[:, 1].tolist()) for split in (train, val, test)]
    assert [len(found) for found in instances] == [4, 1, 5]
    assert (instances[0] | instances[1], instances[2]) == tuple(map(set, datasets.NORB_INSTANCES))
    assert test.x.min() * 255 > 99 > train.x.max() * 255
    assert not set((train.rows // 2).tolist()) & set((val.rows // 2).tolist())


@pytest.mark.parametrize("stride", [1, 7])
@pytest.mark.parametrize("chunks", [(40, 4, 4, 1), (16, 64, 64, 3), None])
def test_shapes_in_any_chunking_and_stride(tmp_path, chunks, stride):
    images, indices = datasets.shapes_content()
    with h5py.File(tmp_path / "s.h5", "w") as file:
        file.create_dataset("images", data=images, chunks=chunks, compression=chunks and "gzip")
        file["labels"] = layouts.shapes_labels(indices)
    dataset = own_dataset(tmp_path / "d", "shapes3d", {"s.h5": (tmp_path / "s.h5").read_bytes()})
    found = decoded(dataset, tmp_path, stride=stride)
    assert np.array_equal(found.x, images[::stride].transpose(0, 3, 1, 2))
    assert np.array_equal(found.indices, indices[::stride])
    assert found.factors["scale"].values == pytest.approx(np.linspace(0.75, 1.25, 8))


@pytest.mark.parametrize(
    "rows", ["1.7,4\n?,1\n0,?", "1.7, '4'\n% a note\n?,1\n0,?", "{0 1.7,1 4}\n{0 ?}\n{1 ?}"]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_arff_plain_quoted_and_sparse(tmp_path, rows, newline):
    text = f"@RELATION r\n@ATTRIBUTE n INTEGER\n@attribute cp {{1,4,3,2}}\n@DATA\n{rows}\n"
    text = text.replace("\n", newline)
    found = decoded(own_dataset(tmp_path / "d", "arff", {"t.arff": text.encode()}), tmp_path)
    np.testing.assert_equal(found.numbers("n"), [1.7, np.nan, 0])
    np.testing.assert_equal(found.numbers("cp"), [4, 1, np.nan])


def test_the_spiral_follows_its_formula(tmp_path):
    found, t = decoded(CATALOG / "spiral", tmp_path, n=50, seed=3), np.linspace(0, 8 * np.pi, 50)
    clean = np.column_stack([0.2 * t * np.cos(t), 0.2 * t * np.sin(t)])
    shifts = np.random.RandomState(3).normal(0, 0.05, 100).reshape(2, 50).T
    np.testing.assert_allclose(found.optional("clean"), clean, atol=1e-6)
    np.testing.assert_allclose(found.x, clean + shifts, atol=1e-6)


def test_multivariatenormal_follows_its_formula(tmp_path):
    random = np.random.RandomState(0)
    mixing = random.normal(0, 1.1, (140, 140))
    found = decoded(CATALOG / "multivariatenormal", tmp_path, n=600)
    np.testing.assert_allclose(found.x, random.normal(size=(600, 140)) @ mixing.T, atol=1e-4)


def test_a_later_format_version_asks_for_an_upgrade(tmp_path):
    folder = decoded(CATALOG / "digits", tmp_path).folder
    meta = (folder / "meta.json").read_text()
    (folder / "meta.json").write_text(meta.replace('"format_version": 2', '"format_version": 99'))
    with pytest.raises(SamebitsError, match="Upgrade samebits"):
        datasets.Decoded(folder)
