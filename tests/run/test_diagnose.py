"""`samebits diagnose` names the marked line of each script, and changes no file."""

import re
import sys

import pytest

from samebits.run import pins
from tests.run.conftest import Folder
from tests.support.projects import CHECKOUT

pytestmark = [
    pytest.mark.extended,
    pytest.mark.skipif(pins.family() != pins.MODERN, reason="it imitates a lesser x86-64"),
]

START = "import math, os, numpy as np, torch\nx = np.random.rand(300, 200)\n"
MARK = "  # here"
SCRIPTS = {
    "a PCA in a function": (
        """
from sklearn import decomposition, preprocessing
def features(x):
    x = preprocessing.StandardScaler().fit_transform(x)
    pca = decomposition.PCA(9, svd_solver="full")
    return pca.fit_transform(x)  # here
torch.tensor(features(x))
""",
        "torch.linalg.svd",
    ),
    "a frame": (
        """
import pandas as pd
frame = pd.DataFrame({"day": (x[:, 0] * 9).astype(int), "price": x[:, 1].astype("f4"), "town": "a"})
frame = frame.sort_values("day").assign(double=frame.price * 2)
frame = frame.assign(cheap=lambda rows: rows.price < 0.5)
frame = frame.eval("scaled = exp(price)")  # here
""",
        "['scaled']",
    ),
    "a sparse matrix": (
        """
from scipy import sparse
counts = sparse.csr_array(x.astype("f4") * (x > 0.5))
links = counts @ counts.T
weights = counts.tanh()  # here
""",
        ".data",
    ),
    "a change in place": (
        """
class Data:
    rows = np.empty((300, 200), "f4")
Data.rows[:] = x
Data.rows *= 3
Data.rows @= np.random.rand(200, 200).astype("f4")  # here
""",
        "the product in torch",
    ),
    "a float, late in a long loop": (
        """
total = 0.0
for step in range(400_000):
    total += math.sqrt(step)
    rate = math.exp(step / 1e5 if step > 300_000 else 0)  # here
""",
        "there, by ",
    ),
    "an array, in one pass of many": (
        """
kept = []
for step in range(700):
    z = x if step == 600 else x.round()
    y = z @ z.T.copy()  # here
    kept.append(y[:9].copy())
np.stack(kept)
""",
        "the product in torch",
    ),
    "a tensor that a library makes": (
        """
rows = map(np.exp, x.astype("f4"))
kept = torch.randn(3) @ torch.randn(3)
batch = torch.stack([*map(torch.from_numpy, rows)])  # here
""",
        "what enters torch",
    ),
    "a loader's worker": (
        """
class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 300
    def __getitem__(self, n):
        row = x[n] + np.random.rand()
        return np.log(row.astype("f4"))  # here
for batch in torch.utils.data.DataLoader(Rows(), 8, num_workers=2):
    batch.sum()
""",
        "on a torch tensor",
    ),
    "joblib's worker": (
        """
import joblib
def score(n):
    own = x + n
    return np.linalg.inv(own[:200]).sum()  # here
print(joblib.Parallel(2)(map(joblib.delayed(score), range(4))))
""",
        "torch.linalg",
    ),
    "draws": (
        """
generator = np.random.default_rng()
shift = generator.normal(size=10)
rows = generator.multivariate_normal(shift, np.eye(10) + 0.3, 50)  # here
""",
        "MultivariateNormal",
    ),
    "a fitted object": (
        """
from sklearn.linear_model import Ridge
model = Ridge()
model.fit(x, x[:, 0] > 0.5)  # here
print(model.predict(x))
""",
        ".coef_",
    ),
    "a seed from the system": (
        """
seed = int.from_bytes(os.urandom(4))
noise = np.random.default_rng(seed).random(3)  # here
""",
        "may be the cause: train.py:4",
    ),
}

HARMLESS = """
import datetime, json, pathlib, shutil, subprocess, sys, time, polars, psutil, settings
used = psutil.Process().memory_info().rss / 1e6
began, here = time.time(), pathlib.Path(__file__).resolve().parent
assert [*map(str, pathlib.Path("data").rglob("*.csv"))] == ["data/a/b/rows.csv"]
frame = polars.read_csv("data/a/b/rows.csv")
shutil.rmtree("out")
os.rename("old", "out")
frame.write_parquet("data/a/b/rows.parquet")
for name in ("out/log", "linked", sys.argv[1], here / "beside"):
    print(datetime.datetime.now(), os.getpid(), os.getcwd(), file=open(name, "a"))
assert open("out/log").read().startswith("kept") and open("linked").read().startswith("kept")
subprocess.run("rm -r data/a && echo 1 > data/new", shell=True, check=True)
while time.time() < began + 0.3:
    x = x * settings.RATE
print(id(x) > 0, time.time() - began, x.sum(), torch.randn(9, 300) @ torch.randn(300))
"""


def diagnosed(folder, *arguments, status):
    before = Folder(folder.root.parent).files()
    verdict = folder.run(*arguments, command="diagnose", status=status)
    assert Folder(folder.root.parent).files() == before
    return verdict


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_first_line_that_differs_is_named(folder, name):
    script, words = SCRIPTS[name]
    folder.write("train.py", START + script)
    line = (START + script).partition(MARK)[0].count("\n") + 1
    verdict = diagnosed(folder, "train.py", status=1)
    assert verdict.startswith(f"train.py:{line} is the first line that differs"), verdict
    assert words in verdict


def test_the_size_of_the_difference_in_an_imported_module(folder):
    folder.write("code/prepare.py", START + "y = np.exp(x.astype('f4').ravel()[:9999])")
    folder.write("code/train.py", "import prepare")
    verdict = diagnosed(folder, "code/train.py", status=1)
    count, gap = re.search(r"([\d,]+) of 9,999 values differ, by up to (.*?);", verdict).groups()
    assert verdict.startswith("code/prepare.py:3 ") and count != "0"
    assert 2**-24 < float(gap) < 2**-20  # a few units in the last place, between 1 and e


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what other code writes")
def test_a_script_that_differs_nowhere_and_writes_everywhere(folder, tmp_path):
    folder.write("train.py", START + HARMLESS)
    folder.write("settings.py", "RATE = 0.999")
    for name in ("data/a/b/rows.csv", "out/a/model", "old/log", "../store", "../far"):
        folder.write(name, "kept\n1\n")
    (folder.root / "linked").symlink_to(tmp_path / "store")
    assert diagnosed(folder, "train.py", tmp_path / "far", status=0).startswith("no difference")


def test_results_that_differ_with_no_such_line_and_a_script_that_fails(folder):
    folder.write("a.py", "import os\nopen('score', 'w').write(os.urandom(9).hex())")
    assert "  score: line 1: here " in diagnosed(folder, "a.py", status=1)
    folder.write("a.py", "raise KeyError('mine')")
    assert "could not diagnose: the script ended" in diagnosed(folder, "a.py", status=3)
    assert folder.said.count("KeyError: 'mine'") == 1


def test_an_example_has_no_difference(folder):
    assert "no difference" in diagnosed(folder, CHECKOUT / "examples/spectrograms.py", status=0)
