"""A receipt's record, and what `--check` makes of it."""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing

import pyarrow.parquet
import pytest

from tests.run.conftest import Folder

pytestmark = pytest.mark.extended

SCRIPT = """
import datetime, json, os, pathlib, shutil, sys, tempfile, time, h5py, numpy as np, torch
import settings
began, out = time.perf_counter(), pathlib.Path(sys.argv[1])
x = torch.tensor(np.loadtxt("data.csv", dtype="f4"))
model = torch.nn.Linear(2, 1)
if (out / "model.pt").exists():
    sys.exit("there is a model already")
out.mkdir()
optimizer = torch.optim.Adam(model.parameters(), settings.LR)
for step in range(70):
    model(x).square().mean().backward()
    optimizer.step()
    print("step", step + 1, flush=True)
torch.save(model.state_dict(), out / "model.tmp")
os.replace(out / "model.tmp", out / "model.pt")
model.load_state_dict(torch.load(out / "model.pt"))
with h5py.File(out / "rows.h5", "w") as file:
    file["x"] = x.numpy()
with tempfile.TemporaryDirectory() as scratch:
    pathlib.Path(scratch, "spare").write_text("x")
with tempfile.NamedTemporaryFile(), tempfile.TemporaryFile():
    np.savetxt(out / "rows.txt", x)
shutil.rmtree("stale", ignore_errors=True)
json.dump({"loss": model(x).sum().item(), "made": os.listdir(out)}, open("scores.json", "w"))
print(time.time(), file=open("train.log", "a"))
(out / f"{time.time_ns()}.txt").write_text(f"{datetime.date.today()} done")
(out / "clock").write_text(str(time.perf_counter() - began))
"""


OTHERS = """
import os, sqlite3, pyarrow.feather, pyarrow.parquet, torch
sqlite3.connect("file:u.db?mode=ro", uri=True).execute("select * from t")
os.mkdir("staged")
pyarrow.feather.write_feather(pyarrow.parquet.read_table("parts"), "staged/x.feather")
os.rename("staged", "done")
pyarrow.feather.read_table("done/x.feather")
torch.jit.trace(torch.nn.Linear(1, 1), torch.ones(1)).save("traced.pt")
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("recorded"))
    folder.write("train.py", SCRIPT)
    folder.write("settings.py", "LR = 0.1")
    folder.write("data.csv", "1 2\n3 4\n")
    folder.run("--seed", 3, "--receipt", "receipt.json", "train.py", "out")
    return folder


@pytest.fixture
def folder(recorded, tmp_path):
    return Folder(shutil.copytree(recorded.root, tmp_path / "moved"))


def forge(folder, change):
    change(receipt := folder.receipt())
    folder.write("receipt.json", json.dumps(receipt))


def test_a_receipt_holds_the_runs_own_files_and_steps(recorded):
    def sha256(*names):
        return {n: hashlib.sha256((recorded.root / n).read_bytes()).hexdigest() for n in names}

    receipt = recorded.receipt()
    assert receipt["inputs"] == sha256("data.csv", "settings.py", "train.py")
    written = (path.relative_to(recorded.root) for path in recorded.root.glob("out/*"))
    assert receipt["outputs"] == sha256("scores.json", "train.log", *map(str, written))
    assert (receipt["command"], receipt["seed"], receipt["edition"]) == (["train.py", "out"], 3, 2)
    assert (receipt["format_version"], receipt["step_count"]) == (1, 70)
    assert set(receipt["steps"]) == {"1", "4", "16", "64", "end"}
    assert {"python", "samebits", "torch", "numpy", "h5py"} <= set(receipt["versions"])


def test_an_honest_run_matches_and_no_file_is_touched(folder):
    folder.write("stale/kept.txt", "made since")
    folder.write("scores.json", "edited since")
    before = folder.files()
    verdict = folder.run("--check", "receipt.json")
    assert verdict.startswith("match: ") and "and 5 of its 7 outputs" in verdict
    assert "train.log differs" in verdict and "your scores.json is not the receipt's" in verdict
    assert folder.files() == before


@pytest.mark.slow
def test_outputs_given_by_an_absolute_path_are_left_alone_too(folder, tmp_path):
    folder.run("--receipt", "receipt.json", "train.py", tmp_path / "elsewhere")
    before = Folder(tmp_path).files()
    assert Folder(tmp_path).run("--check", "moved/receipt.json").startswith("match: ")
    assert Folder(tmp_path).files() == before


@pytest.mark.parametrize("name", ["data.csv", "train.py", "settings.py"])
def test_a_changed_input_is_named_before_training(folder, name):
    folder.write(name, (folder.root / name).read_text() + "\n")
    assert f"{name} has changed" in folder.run("--check", "receipt.json", status=1)
    assert not folder.said


def test_a_write_that_cannot_be_sent_elsewhere_stops_the_check(folder):
    folder.write("raw.py", "import io\nio.FileIO('raw.bin', 'w').write(b'1')")
    folder.run("--receipt", "receipt.json", "raw.py")
    assert list(folder.receipt()["outputs"]) == ["raw.bin"]
    before = folder.files()
    folder.run("--check", "receipt.json", status=3)
    assert "writes raw.bin in a way" in folder.said and folder.files() == before


def test_files_that_libraries_open_themselves_and_renamed_folders(tmp_path):
    folder = Folder(tmp_path)
    (tmp_path / "parts").mkdir()
    pyarrow.parquet.write_table(pyarrow.table({"x": [1]}), tmp_path / "parts/0.parquet")
    with closing(sqlite3.connect(tmp_path / "u.db")) as database:
        database.execute("create table t (x)")
    folder.write("others.py", OTHERS)
    folder.run("--receipt", "receipt.json", "others.py")
    assert set(folder.receipt()["inputs"]) == {"others.py", "parts/0.parquet", "u.db"}
    assert set(folder.receipt()["outputs"]) == {"traced.pt", "done/x.feather"}
    folder.write("traced.pt", "mine")
    before = folder.files()
    assert "2 of its 2 outputs" in folder.run("--check", "receipt.json")
    assert folder.files() == before


def test_a_missing_input_cannot_be_checked(folder):
    (folder.root / "data.csv").unlink()
    assert "could not check: the run read data.csv" in folder.run(
        "--check", "receipt.json", status=3
    )


def test_the_check_stops_at_a_forged_step(folder):
    forge(folder, lambda receipt: receipt["steps"].update({"16": "0" * 64}))
    verdict = folder.run("--check", "receipt.json", status=1)
    assert verdict.startswith(
        "mismatch: the parameters first differ at step 16, and agree at step 4"
    )
    assert "step 15" in folder.said and "step 16" not in folder.said


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda receipt: receipt["steps"].pop("4"), "leaves out step 4"),
        (lambda receipt: receipt.update(step_count=71), "has 71 steps"),
        (lambda receipt: receipt["outputs"].update({"scores.json": "0"}), "scores.json has other"),
        (lambda receipt: receipt["outputs"].update({"out/model.pt": "0"}), "model.pt has other"),
        (lambda receipt: receipt["outputs"].update({"more.csv": "0"}), "more.csv is not written"),
    ],
)
def test_other_forgeries(folder, change, words):
    forge(folder, change)
    assert words in folder.run("--check", "receipt.json", status=1)
