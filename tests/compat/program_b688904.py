"""A user's program, written against b688904: what that release added to 583f6a2's interface.

Do not edit it to make a test pass. It runs in a project beside the release's files, and writes what
it sees as JSON: python program_b688904.py FILES OUTPUT
"""

import io
import json
import pickle
import runpy
import shutil
import sys
import threading
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import samebits

FILES = Path(sys.argv[1])
HOMES = FILES / "raw/homes.csv"

# What a stage of the user's would copy.
IMPORTS = {
    "samebits.project.settings": "Settings",
    "samebits.project.stage": "CATALOG DECODED FILTERED LOCAL RAW RESULTS SPLIT log stage",
    "samebits.verify": "",
}


def digest(*parts):
    return samebits.digest(dict(enumerate(map(torch.as_tensor, parts))))[:16]


def succeed(*arguments):
    """`python -m samebits ...`, in this process so that torch is imported once."""
    sys.argv = ["samebits", *map(str, arguments)]
    with redirect_stdout(io.StringIO()) as printed:
        try:
            runpy.run_module("samebits", run_name="__main__")
        except SystemExit as end:
            assert not end.code, (arguments, end.code)
    return printed.getvalue()


def imports():
    for module, names in IMPORTS.items():
        found = import_module(module)
        yield module, [name for name in names.split() if hasattr(found, name)]


def exact_mode():
    with samebits.exact(seed=3):
        model = nn.Sequential(
            *(nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.SiLU(), nn.Flatten(2)),
            nn.TransformerEncoderLayer(36, 2, 8, batch_first=True),
            *(nn.Flatten(), nn.Linear(144, 3)),
        )
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 9)
        data = TensorDataset(torch.randn(20, 2, 6, 6), torch.randint(3, (20,)))
        for workers in (0, 1):
            for x, y in DataLoader(data, 8, shuffle=True, num_workers=workers):
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(x), y, label_smoothing=0.1).backward()
                optimizer.step()
                schedule.step()
    yield "trained", [samebits.digest(model), samebits.digest(optimizer.state_dict()["state"])]

    with samebits.exact():
        state, first = torch.get_rng_state(), torch.rand(3)
        with samebits.exact(1):
            inner = torch.randn(3)
        second = torch.randperm(9)
        torch.set_rng_state(state)
        again = torch.rand(3)
        torch.manual_seed(5)
        wide, found = torch.randn(7, 300, dtype=torch.float64), []
        thread = threading.Thread(target=lambda: found.append(wide @ wide.T))
        thread.start()
        thread.join()
    yield "draws", digest(first, inner, second, again, *found)
    yield "a tensor", samebits.digest(first)


def estimators():
    homes = pd.read_csv(HOMES)
    x, small = homes[["area", "town", "built", "rooms"]], {"hidden": [5], "epochs": 3}
    classifier = samebits.Classifier(1, members=2, bins=3, class_weight="balanced", **small)
    classifier.fit(x, homes["sold"], homes["street"])
    yield "Classifier", [digest(classifier.predict_proba(x)), classifier.predict(x).tolist()]
    regressor = samebits.Regressor(seed=2, types={"rooms": "category"}, val=0.3, **small)
    yield "Regressor", digest(regressor.fit(x, homes["price"]).predict(x))
    regressor.save("regressor")
    yield "saved", digest(samebits.load_model("regressor").predict(x))
    if not (pickled := FILES / "classifier.pickle").exists():  # only while it is being recorded
        pickled.write_bytes(pickle.dumps(classifier))
    yield "pickled", digest(pickle.loads(pickled.read_bytes()).predict_proba(x))


def datasets():
    found = samebits.load(HOMES, "all", target="price", types={"rooms": "category"}, group="street")
    yield "a file", digest(found.x, found.y, found.rows)
    yield "a fold", digest(samebits.load("digits", "test", folds=4, fold=1).rows)
    batches = samebits.loader(np.arange(10), list("ababababab"), 4, True, drop_last=True)
    yield "loader", [batches.classes, digest(*(y for _, y in batches))]


def stored_runs():
    for run in sorted((FILES / "runs").iterdir()):
        model = samebits.load_model(run / "results/model", trust_code=run.name == "own")
        raw = FILES / "raw/pets" if (run / "data/catalog/pets").exists() else HOMES
        outputs = model(samebits.load_outputs("test", project=run).x)
        yield run.name, [digest(outputs), samebits.digest(model), model.predict(raw).tolist()]


def commands():
    shutil.copy(FILES / "runs/own/results/model/model.py", "src/models/own.py")
    for name, flags in (("ensemble", ["--keep", "street"]), ("own", [])):
        succeed("predict", FILES / "runs" / name / "results/model", HOMES, *flags, "-o", "out.csv")
        yield f"predict {name}", Path("out.csv").read_text(encoding="utf-8").splitlines()
    reading = ["--totals", "keep", "--header-rows", "1", "--format", "built=ymd", "--force"]
    succeed("add", "again", HOMES, "--target", "sold", *reading)
    yield "add", digest(samebits.load("again").x)
    audited = json.loads(succeed("audit", "HEAD", "--json", "--stop-early"))
    yield "audit", [audited[key] for key in ("format_version", "verdict", "weights_sha256")]
    yield "version", succeed("--version").split()[0]


output = Path(sys.argv[2])
parts = (imports, exact_mode, estimators, datasets, stored_runs, commands)
output.write_text(json.dumps({part.__name__: dict(part()) for part in parts}, indent=1))
