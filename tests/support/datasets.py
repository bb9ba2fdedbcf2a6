"""Small datasets in the real formats, and the stages run in this process."""

import hashlib
import json
import shutil
from dataclasses import replace

import numpy as np

from benchmarks import layouts
from samebits.base.yaml12 import read_yaml
from samebits.data.decoded import Decoded
from samebits.ingest.draft import AddOptions, draft_entry
from samebits.pipeline.check.stage import read_model_task
from samebits.pipeline.decode.stage import decode
from samebits.pipeline.evaluate.stage import evaluate
from samebits.pipeline.fetch.stage import fetch
from samebits.pipeline.filter.stage import filter_rows
from samebits.pipeline.split.stage import split
from samebits.pipeline.train.stage import train
from samebits.project.settings import Settings
from tests.support.projects import CHECKOUT

CATALOG = CHECKOUT / "data/catalog"
NAMES = sorted(folder.name for folder in CATALOG.iterdir() if not any(folder.rglob("*.dvc")))
NORB_INSTANCES = ((4, 6, 7, 8, 9), (0, 1, 2, 3, 5))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def idx_files(paths, side=28):
    for rows, images, labels in ((60, *paths[:2]), (20, *paths[2:])):
        layouts.write_idx(images, noise(rows, side, side, seed=rows))
        layouts.write_idx(labels, np.arange(rows) % 10)


def norb_part(part):
    """Ten pairs, each image of one grey that says which it is."""
    row = np.arange(10)
    labels = [row % 5, np.repeat(NORB_INSTANCES[part], 2), row % 9, 17 - row, row % 6]
    greys = (100 * part + np.arange(20)).astype(np.uint8).reshape(10, 2, 1, 1)
    return np.tile(greys, (1, 1, 96, 96)), np.column_stack(labels)


def norb_files(paths):
    for part in range(2):
        layouts.write_norb(paths[3 * part : 3 * part + 3], *norb_part(part))


def car(number):
    """Every view is of one colour: red is its azimuth, green its elevation, blue the car."""
    views = np.empty((128, 128, 3, 24, 4), np.uint8)
    views[:, :, 0], views[:, :, 1], views[:, :, 2] = np.arange(24)[:, None], np.arange(4), number
    return layouts.mat_file(views)


def cars_file(paths):
    layouts.write_cars(paths[0], {"car_b": car(0), "car_c": car(1), "car_a": car(2)})


def shapes_content(rows=90):
    numbers = np.arange(rows) * 5333
    return noise(rows, 64, 64, 3), np.column_stack(np.unravel_index(numbers, layouts.SHAPES_SIZES))


def shapes_file(paths, rows=90):
    layouts.write_shapes(paths[0], *shapes_content(rows), chunk_rows=min(40, rows))


def pixel_arff(paths):
    lines = (",".join(map(str, [*row, k % 10])) for k, row in enumerate(noise(70, 784).tolist()))
    layouts.write_arff(paths[0], layouts.pixel_attributes(), lines)


def table_arff(path, source, target):
    """The declared rows and columns, with nominal levels out of order and a missing value."""
    numeric = [] if target in source["factors"] else [target]
    extra = source["shape"][0] + 1 - len(source["factors"]) - len(numeric)
    names = [*(f"n{k}" for k in range(extra)), *numeric]
    attributes = dict.fromkeys(names, "real") | dict.fromkeys(source["factors"], "{2, 1}")
    values = noise(source["rows"], len(attributes)).astype(object)
    values[:, len(names) :] = values[:, len(names) :] % 2 + 1
    values[3, 0] = "?"
    layouts.write_arff(path, attributes, (",".join(map(str, row)) for row in values))


WRITERS = {
    "idx": idx_files,
    "norb": norb_files,
    "cars3d": cars_file,
    "shapes3d": shapes_file,
    "arff_images": pixel_arff,
}


def small_copy(name, folder, server=None):
    """A catalog entry with its own defaults, whose files are small, and served or bundled."""
    dataset = shutil.copytree(CATALOG / name, folder / name)
    source = read_yaml(dataset / "source/source.yaml")
    paths = [dataset / "source" / file["name"] for file in source.get("files", [])]
    if source["format"] == "arff":
        table_arff(paths[0], source, read_yaml(dataset / "defaults.yaml")["target"])
    elif source["format"] in WRITERS:
        WRITERS[source["format"]](paths)
    else:
        return dataset
    if "test_rows" in source.get("options", {}):
        source["options"]["test_rows"] = 10
    for file, path in zip(source["files"], paths, strict=True):
        content = path.read_bytes()
        for algorithm in {"md5", "sha256"} & set(file):
            file[algorithm] = hashlib.new(algorithm, content).hexdigest()
        file["urls"] = []
        if server and "openml" in source:
            server.add_openml(source["openml"], content)
        elif server:
            server.files[f"/{path.name}"], file["urls"] = content, [f"{server.url}/{path.name}"]
        if server:
            path.unlink()
    (dataset / "source/source.yaml").write_text(json.dumps(source))
    return dataset


def squares(path, rows=3000, side=16):
    """Images of one square, with its place and brightness."""
    x, y, level = np.random.default_rng(0).uniform(size=(3, rows, 1, 1))
    across = np.arange(side) + 0.5
    near = [np.clip(3 - abs(across - 3 - (side - 6) * at), 0, 1) for at in (x, y)]
    images = near[0] * near[1].transpose(0, 2, 1) * (80 + 175 * level)
    np.savez(path, images=images.astype(np.uint8), x=x.ravel(), y=y.ravel(), level=level.ravel())
    return path


def added(origin, out, **options):
    """The catalog folder that `samebits add` would make."""
    out.mkdir(exist_ok=True)
    return draft_entry("own", str(origin), AddOptions(**options), out).folder


def own_dataset(folder, kind, files, **defaults):
    """A catalog folder for `files`, which maps names to bytes."""
    (folder / "source").mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / "source" / name).write_bytes(content)
    source = {"format": kind, "files": [{"name": name} for name in files]}
    (folder / "source/source.yaml").write_text(json.dumps(source))
    (folder / "defaults.yaml").write_text(json.dumps(defaults))
    return folder


def decoded(dataset, out, **settings):
    fetch(dataset, out / "raw")
    decode(dataset, out / "raw", Settings.read(dataset, {"decode": settings}), out / "decoded")
    return Decoded(out / "decoded")


def run_stages(dataset, out, /, **params):
    """All six stages. Returns the metrics."""
    settings = replace(Settings.read(dataset, params), model_task=read_model_task(params))
    decoded(dataset, out, **params.get("decode", {}))
    split(out / "decoded", settings, out / "split")
    filter_rows(out / "decoded", out / "split", settings, out / "filtered")
    train(out / "decoded", out / "filtered", settings, out / "results", out / "checkpoints")
    evaluate(out / "decoded", out / "filtered", out / "results")
    return json.loads((out / "results/metrics.json").read_text())
