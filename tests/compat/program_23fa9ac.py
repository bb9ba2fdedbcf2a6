"""A user's program, written against 23fa9ac. It opens what that and earlier releases stored.

Do not edit it to make a test pass. It runs in a project beside the release's files, and writes what
it sees as JSON: python program_23fa9ac.py FILES OUTPUT
"""

import json
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import pandas as pd
import torch
from torch import nn

import samebits

FILES = Path(sys.argv[1])
HOMES = pd.read_csv(FILES / "raw/homes.csv")
X = HOMES[["area", "town", "built", "rooms"]]
EARLIER = Path(tempfile.mkdtemp())


def pickled(name, estimator):
    """Only the release itself fits it, while it is being recorded."""
    if not (path := FILES / f"{name}.pickle").exists():
        estimator.fit(X, HOMES["price" if isinstance(estimator, samebits.Regressor) else "sold"])
        path.write_bytes(pickle.dumps(estimator))
        (FILES / f"{name}.json").write_text(json.dumps(answers(estimator)))
    return pickle.loads(path.read_bytes())


def answers(estimator):
    return getattr(estimator, "predict_proba", estimator.predict)(X).tolist()


def exact_mode():
    with samebits.exact(seed=3, edition=2):
        model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.GELU(), nn.Flatten(), nn.Linear(64, 3))
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(3):
            x, y = torch.randn(8, 2, 6, 6), torch.randint(3, (8,))
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
    yield "trained", samebits.digest(model)


def stored_runs():
    for release in ("583f6a2", "b688904"):
        shutil.unpack_archive(Path(__file__).with_name(f"{release}.zip"), EARLIER / release)
    for release, files in {"23fa9ac": FILES, **{f.name: f for f in EARLIER.iterdir()}}.items():
        for run in sorted((files / "runs").iterdir()):
            model = samebits.load_model(run / "results/model", trust_code=True)
            outputs = model(samebits.load_outputs("test", project=run).x[:6])
            yield f"{release} {run.name}", outputs[:, :10].tolist()


def estimators():
    small = {"hidden": [5, 4], "epochs": 3}
    yield "ensemble", answers(pickled("ensemble", samebits.Classifier(members=2, bins=3, **small)))
    yield "single", answers(pickled("single", samebits.Regressor(members=1, bins=0, **small)))
    yield "of 0.2", answers(pickle.loads((EARLIER / "b688904/classifier.pickle").read_bytes()))


if sys.argv[2] == "edited":  # in a project whose MLP has been edited
    pickled("edited", samebits.Classifier(hidden=[5], epochs=3, members=2, bins=3))
else:
    parts = (exact_mode, stored_runs, estimators)
    Path(sys.argv[2]).write_text(json.dumps({part.__name__: dict(part()) for part in parts}))
shutil.rmtree(EARLIER)
