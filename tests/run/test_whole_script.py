"""numpy and its neighbours, ties, and the processes that a script starts."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from samebits import digest, exact
from samebits.run import pins, stable_sorts
from tests.support.machines import ALL_AT_ONCE, MACHINES
from tests.support.projects import run

PROBES = Path(__file__).with_name("probes.py")
on_x86 = pytest.mark.skipif(pins.family() != pins.MODERN, reason="it imitates a lesser x86-64")

CHILDREN = """
import concurrent.futures, json, multiprocessing, os, random, subprocess, sys, time
import joblib, numpy as np, samebits, torch

def task(n):
    time.sleep(random.SystemRandom().random() / 50)
    draws = random.random(), np.random.rand(), torch.rand(1).item()
    torch.manual_seed(5)
    return samebits.digest(torch.nn.Linear(300, 9)), *draws

if sys.argv[1:]:
    print(json.dumps(task(0)))
elif __name__ == "__main__":
    found = joblib.Parallel(2)(map(joblib.delayed(task), range(6)))
    with multiprocessing.get_context("fork").Pool(2) as pool:
        found += pool.map(task, range(6), 1)
    with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        found += pool.map(task, range(6))
    found += [json.loads(subprocess.check_output([sys.executable, __file__, "child"], env={}))]
    found += [json.loads(line) for line in os.popen(f"{sys.executable} {__file__} child; " * 2)]
    print(json.dumps(found))
"""


@pytest.mark.extended
def test_pythons_processes_are_in_the_mode_and_each_task_has_its_own_draws(folder):
    folder.write("a.py", CHILDREN)
    found = json.loads(folder.run("a.py"))
    assert not folder.said
    with exact(5):
        assert {weights for weights, *_ in found} == {digest(torch.nn.Linear(300, 9))}
    assert len({draw for _, *draws in found for draw in draws}) == 3 * len(found) == 63
    assert json.loads(folder.run("--receipt", "receipt.json", "a.py", env=MACHINES[2])) == found


@pytest.mark.extended
@on_x86
def test_the_pins_overrule_a_machines_own_choices(tmp_path):
    """scripts/check-pins repeats this on an emulated processor."""

    def results(name, *launcher, env):
        (out := tmp_path / name).mkdir()
        said = run(
            tmp_path, sys.executable, *launcher, PROBES, out, "order", "numpy", "sk", env=env
        )
        assert not said
        return {path.stem: path.read_bytes() for path in out.iterdir()}

    machines = {"OMP_NUM_THREADS": "3", "OPENBLAS_NUM_THREADS": "2"}, ALL_AT_ONCE
    pinned = [results(f"a{n}", "-m", "samebits", "run", env=x) for n, x in enumerate(machines)]
    assert pinned[0] == pinned[1]
    plain = results("plain", env=ALL_AT_ONCE)
    assert all(plain[x] != pinned[0][x] for x in ("numpy_product", "numpy_exp_f4", "order_pandas"))


@pytest.mark.extended
def test_blas_gets_its_threads_in_a_check_too_and_torch_keeps_its_own(folder):
    script = """
        import scipy.linalg, threadpoolctl, torch
        pools = threadpoolctl.threadpool_info()
        print({x["num_threads"] for x in pools if "scipy_openblas" in x["filepath"]})
        print(torch.get_num_threads())
        """
    folder.write("a.py", script)
    threads = MACHINES[0]
    assert folder.run("a.py", env=threads) == "{1}\n3\n"
    printed = folder.run("--blas-threads", 5, "--receipt", "receipt.json", "a.py", env=threads)
    assert (printed, folder.receipt()["blas_threads"]) == ("{5}\n3\n", 5)
    assert folder.check().startswith("match: ")


@pytest.mark.extended
def test_a_mismatch_names_the_line_where_other_values_enter_torch(folder):
    script = """\
        import os, numpy as np, torch
        same = torch.from_numpy(np.arange(3.0))
        weight = torch.ones(3, requires_grad=True)
        optimizer = torch.optim.SGD([weight], 0.1)
        for step in range(20):
            x = np.full(3, float(os.environ["X"]) if step == 10 else 1.0)
            (weight * torch.as_tensor(x)).sum().backward()
            optimizer.step()
        """
    folder.record(script, env={"X": "1"})
    assert "other values enter torch at train.py:7." in folder.check(env={"X": "2"}, status=1)


@pytest.mark.parametrize("dtype", ["i2", "i8", "f4", "f8", "M8[s]"])
def test_ties_stay_in_their_first_order(dtype):
    x = np.random.default_rng(0).integers(5, size=(2, 700)).astype(dtype)
    expected = [sorted(range(700), key=row.__getitem__) for row in x]
    assert (
        stable_sorts.argsort(x, kind="quicksort").tolist()
        == stable_sorts.argpartition(x, 9).tolist()
        == expected
    )
    assert stable_sorts.argsort(x.T, 0).T.tolist() == expected
    stable_sorts.partition(y := x.copy(), [3, -1])
    assert (y == np.take_along_axis(x, np.array(expected), 1)).all()
    with pytest.raises(ValueError, match="out of bounds"):
        stable_sorts.argpartition(x, 700)


def test_zeros_keep_their_signs_and_their_order():
    x = np.random.default_rng(0).integers(-1, 2, 500) * 0.0
    stable_sorts.sort(y := x.copy())
    assert x.tobytes() == y.tobytes()
