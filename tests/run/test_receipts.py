"""A receipt's record, and the verdicts on honest, edited and forged ones."""

import hashlib
import json
import random
import re
import shutil
from pathlib import Path

import pytest
import torch

from tests.run.conftest import Folder

pytestmark = pytest.mark.extended

SCRIPT = """
import datetime, json, os, pathlib, shutil, sys, tempfile, time, h5py, numpy as np, pandas, torch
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
    print("step", step + 1)
score = float(os.environ.get("SCORE", 0.71))
torch.save({"at": str(datetime.datetime.now()), "w": torch.full((3,), score)}, out / "model.tmp")
os.replace(out / "model.tmp", out / "model.pt")
with h5py.File(out / "rows.h5", "w") as file:
    file["x"] = x.numpy()
with tempfile.TemporaryDirectory() as scratch:
    pathlib.Path(scratch, "spare").write_text("x")
pandas.DataFrame({"score": [score]}).to_parquet(out / "scores.parquet")
shutil.rmtree("stale", ignore_errors=True)
json.dump({"score": score, "made": os.listdir(out)}, open("scores.json", "w"))
print(time.time(), score, file=open("train.log", "a"))
(out / f"score_{score}.txt").write_text(str(time.perf_counter() - began))
print("score", score)
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("recorded"))
    folder.write("train.py", SCRIPT)
    folder.write("settings.py", "LR = 0.1")
    folder.write("data.csv", "1 2\n3 4\n")
    folder.write("train.log", "an earlier run\n")
    folder.run("--seed", 3, "--receipt", "receipt.json", "train.py", "out")
    return folder


@pytest.fixture
def folder(recorded, tmp_path):
    return recorded.copy(tmp_path / "moved")


def test_a_receipt_holds_the_runs_own_files_and_steps_and_the_machine(recorded):
    def sha256(*names):
        return {n: hashlib.sha256((recorded.root / n).read_bytes()).hexdigest() for n in names}

    receipt, earlier = recorded.receipt(), hashlib.sha256(b"an earlier run\n").hexdigest()
    assert receipt["inputs"] == sha256("data.csv", "settings.py", "train.py") | {
        "train.log": earlier
    }
    assert receipt["outputs"].pop("out/model.pt").startswith("content:")
    plain = "scores.json", "train.log", "out/rows.h5", "out/scores.parquet", "out/score_0.71.txt"
    assert receipt["outputs"] == sha256(*plain)
    printed = "".join(f"step {n}\n" for n in range(1, 71)) + "score 0.71\n"
    assert receipt["printed"]["stdout"]["sha256"] == hashlib.sha256(printed.encode()).hexdigest()
    assert (receipt["command"], receipt["seed"], receipt["edition"]) == (["train.py", "out"], 3, 2)
    assert (receipt["format_version"], receipt["step_count"]) == (2, 70)
    assert set(receipt["steps"]) == {"1", "4", "16", "64", "end"}
    assert {"python", "samebits", "torch", "numpy", "h5py"} <= set(receipt["versions"])
    assert {"processor", "device", "c_library", "samebits"} <= set(receipt["machine"])


def test_an_honest_run_matches_and_is_run_once(folder, reviewer):
    folder.write("stale/kept.txt", "made since")
    (folder.root / "out/rows.h5").unlink()
    verdict = folder.check(env=reviewer)
    assert verdict.startswith("match: ") and "its files (6), what it printed" in verdict
    assert "recomputed, with no copy here: out/rows.h5\n" in verdict
    assert folder.said.count("step 70\n") == 1


def test_a_score_that_does_not_repeat_is_shown_wherever_it_is(folder):
    verdict = folder.check(env={"SCORE": "0.51"}, status=1)
    for words in (
        "w: 3 of 3 values differ, by up to 0.2",
        "out/score_0.71.txt is in the receipt, and is not written",
        "out/score_0.51.txt is written, and the receipt lacks it",
        "out/scores.parquet is not what the receipt records",
        "score: claimed 0.71, recomputed 0.51",
        "train.log is not what the receipt records\n    line 2: claimed",
        "stdout: line 71 differs, and is now 'score 0.51'",
    ):
        assert words in verdict


def test_only_the_checker_sets_something_aside_and_the_verdict_says_so(folder):
    ignored = [f"--ignore={pattern}" for pattern in ("out", "*.log", "scores.json", "nothing")]
    verdict = folder.check(*ignored, env={"SCORE": "0.51"}, status=1)
    assert "stdout: line 71" in verdict and "scores.json" not in verdict
    verdict = folder.check(*ignored, "--ignore", "stdout", env={"SCORE": "0.51"})
    assert verdict.startswith("match, apart from what --ignore set aside")
    (aside,) = re.findall("set aside, and different: (.*)", verdict)
    assert {"out/model.pt", "scores.json", "train.log", "stdout"} < set(aside.split(", "))
    assert "rows.h5" not in aside and "what it printed" not in verdict


def test_outputs_that_were_edited_afterwards(folder):
    folder.write("scores.json", (folder.root / "scores.json").read_text().replace("0.71,", "0.99,"))
    saved = torch.load(folder.root / "out/model.pt")
    saved["w"][1] += 0.25
    torch.save(saved, folder.root / "out/model.pt")
    verdict = folder.check(status=1)
    assert (
        "your scores.json is not the recorded one\n    score: claimed 0.99, recomputed 0.71"
        in verdict
    )
    assert "w: 1 of 3 values differ, by up to 0.25; first at [1]" in verdict


@pytest.mark.parametrize("name", ["data.csv", "train.py", "settings.py"])
def test_a_changed_input_is_named_before_training(folder, name):
    folder.write(name, (folder.root / name).read_text() + "\n")
    assert f"{name} has changed\n" in folder.check(status=1)
    assert not folder.said


def test_an_input_with_other_line_ends(folder):
    (folder.root / "data.csv").write_bytes(b"1 2\r\n3 4\r\n")
    assert "data.csv has changed in its line ends alone" in folder.check(status=1)


def test_a_missing_input_cannot_be_checked(folder):
    shutil.rmtree(folder.root / "receipt.json.inputs")
    assert "could not check: the run changed its input train.log" in folder.check(status=3)
    (folder.root / "data.csv").unlink()
    assert "could not check: the run read data.csv" in folder.check(status=3)


def test_the_check_stops_at_a_forged_step(folder):
    folder.forge(lambda receipt: receipt["steps"].update({"16": "0" * 64}))
    first = "mismatch: the parameters first differ at step 16, and agree at step 4"
    assert folder.check(status=1).startswith(first)
    assert "step 15" in folder.said and "step 16" not in folder.said


def test_a_receipt_that_claims_less_is_no_match(folder):
    folder.forge(lambda receipt: receipt.update(outputs={}, appended=["scores.json"], printed={}))
    verdict = folder.check(status=1)
    assert verdict.count("is written, and the receipt lacks it") == 6 and "stdout: " in verdict


def another_digit(text, draw):
    at = draw.choice([found.start() for found in re.finditer(r"\d", text)])
    return text[:at] + str((int(text[at]) + draw.randrange(1, 10)) % 10) + text[at + 1 :]


def edit_an_output(folder, receipt, draw):
    name = draw.choice(sorted(receipt["outputs"]))
    data = bytearray((path := folder.root / name).read_bytes())
    if name.endswith(".pt"):
        saved = torch.load(path)
        saved["w"].view(torch.int32)[draw.randrange(3)] ^= 1 << draw.randrange(32)
        torch.save(saved, path)
    else:
        data[draw.randrange(len(data))] ^= 1 << draw.randrange(8)
        path.write_bytes(data)
    return name, hashlib.sha256(path.read_bytes()).hexdigest()


def edit_an_output_and_its_digest(folder, receipt, draw):
    receipt["outputs"].update([edit_an_output(folder, receipt, draw)])


def edit_an_output_and_hide_it(folder, receipt, draw):
    name, digest = edit_an_output(folder, receipt, draw)
    if draw.random() < 0.5:
        del receipt["outputs"][name]
    key, value = draw.choice([("inputs", digest), ("present", 5), ("outputs", "link to data.csv")])
    receipt[key][name] = value


def edit_an_output_and_the_place(folder, receipt, draw):
    del receipt["outputs"][edit_an_output(folder, receipt, draw)[0]]
    place = receipt["paths"]["folder"]
    others = "/usr/x", "/dev/x", "/a/site-packages/b", "/a/.git/b", place, f"{place}/out", "/"
    receipt["paths"][draw.choice(["folder", "home", "temp"])] = draw.choice(others)


def edit_a_claim(folder, receipt, draw):
    claims = draw.choice([receipt["steps"], receipt["outputs"], receipt["printed"]["stdout"]])
    key, how = draw.choice(sorted(claims)), draw.randrange(3)
    if how == 0:
        claims[key] = another_digit(str(claims[key]), draw)
    elif how == 1:
        del claims[key]
    else:
        claims[f"{key}0"] = claims[key]


def edit_a_setting(folder, receipt, draw):
    other = {"seed": 4, "step_count": 71, "printed": None, "steps": {}, "tape": {}, "ranks": 2}
    receipt.update([draw.choice(sorted(other.items()))])


EDITS = [value for name, value in list(globals().items()) if name.startswith("edit_")]


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(n, marks=pytest.mark.slow) for n in range(12, 120))]
)
def test_no_edit_of_a_result_gives_a_match(folder, seed):
    edit = EDITS[seed % len(EDITS)]
    folder.forge(lambda receipt: edit(folder, receipt, random.Random(seed)))
    with folder.start("--check", "receipt.json") as process:
        verdict, _ = process.communicate()
    assert (process.returncode, verdict.split(":")[0]) in [(1, "mismatch"), (3, "could not check")]


@pytest.mark.parametrize(
    "change",
    [
        {"present": {"a": "link to /", "a/etc/x": 5}, "paths": {"folder": "x"}},
        {"present": {"a": "link to ../../../../../../../../../..", "a/tmp/planted": 5}},
        {"outputs": []},
        {"seed": "3"},
        {"command": []},
    ],
)
def test_a_damaged_receipt_is_refused_before_it_runs(folder, change):
    folder.forge(lambda receipt: receipt.update(change))
    assert "damaged" in folder.check(status=3) and not folder.said


def test_receipts_of_version_1_are_held_to_the_same_rule(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "compat/23fa9ac-receipts.zip", tmp_path)
    quiet, printing = Folder(tmp_path / "quiet"), Folder(tmp_path / "printing")
    assert quiet.receipt()["format_version"] == 1
    assert quiet.check().startswith("match: ")
    assert "--ignore stdout" in printing.check(status=3)
    assert "set aside, and different: stdout" in printing.check("--ignore", "stdout")
    quiet.forge(lambda receipt: receipt.update(appended=list(receipt["outputs"])))
    quiet.write("out/scores.json", json.dumps({"loss": 0.0}))
    assert "loss: claimed 0.0, recomputed" in quiet.check(status=1)


def test_a_match_names_the_files_that_the_script_would_find_otherwise(folder):
    folder.write("data/1.txt", "1")
    folder.write("big.bin", "abc")
    folder.record("""
        import glob, os
        print(sum(int(open(x).read()) for x in glob.glob("data/*")), os.path.getsize("big.bin"))
    """)
    folder.write("notes.txt", "beside the code")
    assert folder.check().splitlines()[-1].startswith("match")
    folder.write("data/2.txt", "100")
    folder.write("big.bin", "abcdef")
    assert folder.check().splitlines()[-2:] == [
        "here, but not in the folder as the author's run listed it: data/2.txt",
        "of another size here than the author's run saw: big.bin",
    ]


def test_a_receipt_is_not_named_among_a_listed_folders_files(folder):
    folder.write("out/old.txt", "")
    folder.write("train.py", "import os; print(len(os.listdir('out')))")
    folder.run("--receipt", "out/receipt.json", "train.py")
    assert folder.run("--check", "out/receipt.json").splitlines()[-1].startswith("match")
