"""A user's program, written against 583f6a2: every documented function, import, command and flag.

Do not edit it to make a test pass. It runs in a project beside the release's files, and writes what
it sees as JSON: python program_583f6a2.py FILES OUTPUT
"""

import hashlib
import io
import json
import runpy
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms

import samebits

FILES = Path(sys.argv[1])
RAW = FILES / "raw"


def digest(*parts):
    arrays = (np.asarray(p.detach() if torch.is_tensor(p) else p) for p in parts)
    described = [(array.dtype.kind, array.shape, array.tolist()) for array in arrays]
    return hashlib.sha256(repr(described).encode()).hexdigest()[:16]


def command(*arguments, module="samebits"):
    """`python -m MODULE ...`, in this process so that torch is imported once."""
    sys.argv, status = [module, *map(str, arguments)], 0
    with redirect_stdout(io.StringIO()) as printed:
        try:
            runpy.run_module(module, run_name="__main__")
        except SystemExit as end:
            status = end.code or 0
    return status, printed.getvalue()


def succeed(*arguments, **options):
    status, printed = command(*arguments, **options)
    assert status == 0, (arguments, status)
    return printed


def datasets():
    keywords = {
        "target": "digit",
        "task": "classify",
        "size": 4,
        "stride": 2,
        "decode_seed": 0,
        "test": 0.25,
        "val": 40,
        "stratify": True,
        "split_seed": 1,
        "seed": 2,
        "classes": [3, 5],
        "factors": ["digit:2..6"],
        "normalize": [0.5, 0.25],
        "n_train": 200,
        "n_val": 5,
        "n_test": 9,
        "replace": True,
    }
    for split in ("train", "val", "test"):
        found = samebits.load("digits", split, **keywords)
        yield split, digest(found.x, found.y, found.rows, found.factors, *found.tensors("cpu"))
    yield "members", [found.classes, list(found.factor_values), isinstance(found, samebits.Split)]
    batches = found.loader(4, shuffle=True, seed=1, device="cpu")
    yield "Split.loader", digest(*(part for batch in batches for part in batch))
    yield "generated", digest(samebits.load("circle", n=50, std=0.1, decode_seed=3).x)

    flipped = transforms.Compose([transforms.RandomHorizontalFlip(1), transforms.ToTensor()])
    found = samebits.load("digits", "test", transform=flipped, target_transform=lambda y: y + 1)
    yield "transforms", digest(*next(iter(DataLoader(found, batch_size=5))))
    batches = samebits.loader(np.arange(10), np.arange(10) * 2, batch_size=4, shuffle=True, seed=5)
    yield "loader", digest(*(y for _, y in batches), *(x for x, _ in batches.epoch(7)))
    yield "load_outputs", len(samebits.load_outputs("test", None, None, project="."))
    try:
        samebits.load("no such dataset")
    except samebits.SamebitsError:
        yield "SamebitsError", True


def stored_runs():
    for run in sorted((FILES / "runs").iterdir()):
        model = samebits.load_model(run / "results/model")
        assert isinstance(model, samebits.TrainedModel)
        for split in ("train", "val", "test"):
            found = samebits.load_outputs(split, project=run)
            yield f"{run.name} {split}", digest(found.x, found.y, found.rows, found.factors)
        yield f"{run.name} outputs", digest(model(found.x))


def predictions():
    def model(name):
        return samebits.load_model(FILES / "runs" / name / "results/model")

    table = pd.read_csv(RAW / "homes.csv")
    for name in ("classify", "regress"):
        forms = (RAW / "homes.csv", table, table.to_dict("list"), table.to_dict("records"))
        yield name, [digest(model(name).predict(form)) for form in forms]
    yield "probabilities", digest(model("classify").predict_proba(table))
    yield "denoise", digest(model("denoise").predict([[0.5, -1.0], [1.0, 0.25]]))
    yield "reconstruct", digest(model("reconstruct").predict(np.arange(128).reshape(2, 8, 8) % 17))
    pictures = sorted(RAW.glob("pets/*/*.png"))
    forms = (RAW / "pets", pictures[0], [Image.open(path) for path in pictures])
    yield "images", [digest(model("images").predict_proba(form)) for form in forms]


def commands():
    reading = ["--decimal", ",", "--dates", "dmy"]
    text = [RAW / "homes_de.csv", *reading, "--encoding", "cp1252"]
    sheet = [RAW / "homes.xlsx", "--sheet", "homes"]
    added = {
        "text": [*text, "--target", "price", "--missing", "k.A.", "--type", "rooms=category"],
        "sheet": [*sheet, "--target", "rooms", "--task", "regress", "--group", "street"],
        "parted": [RAW / "homes.csv", "--target", "sold", "--split-column", "part"],
        "pictures": [RAW / "pets", "--size", "6"],
    }
    for name, arguments in added.items():
        succeed("add", name, *arguments)
        found = samebits.load(name, "test", normalize="none")
        yield f"add {name}", digest(found.x, found.y, found.rows)
    yield "datasets", ["digits" in succeed("datasets"), "mnist" in succeed("datasets", "digits")]

    model = FILES / "runs/classify/results/model"
    for name, arguments in (("text", [*text, "-o"]), ("sheet", [*sheet, "--output"])):
        succeed("predict", model, *arguments, "out.csv")
        yield f"predict {name}", Path("out.csv").read_text(encoding="utf-8").splitlines()
    succeed("export", model, "--onnx", "model.onnx")
    succeed("report")
    succeed("report", "--output", "other.html")
    succeed("init", "../new")
    made = ("model.onnx", "report.html", "other.html", "../new/dvc.yaml")
    yield "files", [Path(name).stat().st_size > 0 for name in made]

    subprocess.run(["git", "commit", "--quiet", "--message", "Add data"], check=True)
    succeed("sweep", "-S", "train.seed=1", "--set-param", "train.epochs=1", "--jobs", "2")
    flags = ["--format", "csv", "--plot", "plot.svg", "--over", "train.seed", "--all-commits"]
    yield "compare", succeed("compare", *flags).splitlines()[1].startswith("ionosphere,")
    status, _ = command("sweep", "-S", "train.seed=2", "--scheduler", "127.0.0.1:1")
    yield "sweep on a cluster", "DVC remote" in status  # which is missed before any connection
    yield "recover", succeed("recover")
    yield "verify", [succeed("verify")[:3], succeed(module="samebits.verify")[:3]]


output = Path(sys.argv[2])
parts = (datasets, stored_runs, predictions, commands)
output.write_text(json.dumps({part.__name__: dict(part()) for part in parts}, indent=1))
