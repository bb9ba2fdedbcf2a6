"""`samebits run` in place of `python`."""

import json
import signal

import pytest
import torch

from samebits import digest, exact
from tests.support.machines import MACHINES
from tests.support.projects import CHECKOUT


def test_the_script_meets_what_python_would_give_it(folder):
    folder.write("code/beside.py", "import torch\nlayer = torch.nn.Linear(300, 9)")
    folder.write(
        "code/my script.py",
        """
        import json, sys, beside, samebits
        print(json.dumps([__name__, sys.argv, input(), samebits.digest(beside.layer)]))
        sys.exit(7)
        """,
    )
    arguments = ["code/my script.py", "--seed", "$HOME", "--", "-m"]
    printed = folder.run("--seed", 5, *arguments, status=7, feed="typed\n")
    with exact(5):
        assert json.loads(printed) == [
            "__main__",
            arguments,
            "typed",
            digest(torch.nn.Linear(300, 9)),
        ]
    assert not folder.said


@pytest.mark.extended
def test_a_module_with_its_edition_named(folder):
    folder.write(
        "tool/__main__.py", "import sys, torch\nprint(sys.argv[1:], torch.randn(1).item())"
    )
    printed = folder.run("--edition", 2, "-m", "tool", "--edition", "x")
    with exact():
        assert printed == f"['--edition', 'x'] {torch.randn(1).item()}\n"


@pytest.mark.extended
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_the_script_and_no_receipt_is_written(folder, number):
    folder.write("a.py", "import time\nprint('ready', flush=True)\ntime.sleep(99)")
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with folder.start("--receipt", "receipt.json", "a.py", preexec_fn=restore) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(60) == -number
    assert not (folder.root / "receipt.json").exists()


@pytest.mark.extended
def test_a_refusal_is_one_message_and_an_error_is_the_scripts_own_traceback(folder):
    folder.write("a.py", "import torch\ntorch.linalg.eig(torch.eye(2))")
    folder.run("a.py", status=1)
    assert "error: samebits.exact refuses aten.linalg_eig" in folder.said
    assert "a.py:2" in folder.said and "Traceback" not in folder.said
    folder.write("a.py", "1 / 0")
    folder.run("a.py", status=1)
    assert folder.said.count("File ") == 1 and "ZeroDivisionError" in folder.said


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([], 2, "name a script"),
        (["missing.py"], 1, "missing.py is not a file"),
        (["--edition", 3, "a.py"], 1, "computes edition 2 alone"),
        (["--edition", 1, "a.py"], 1, "install samebits 0.3"),
        (["--seed", 2**64, "a.py"], 1, "fits in 64 bits"),
        (["--receipt", "a.py", "a.py"], 1, "is not a receipt"),
        (["--receipt", "a.py/r.json", "a.py"], 1, "cannot be written"),
        (["--check", "r.json", "a.py"], 2, "from the receipt"),
        (["--check", "a.py"], 3, "is not JSON"),
        (["--check", "other.json"], 3, "is not a receipt"),
    ],
)
def test_a_mistake_gets_one_message(folder, arguments, status, words):
    folder.write("a.py", "pass")
    folder.write("other.json", '{"format_version": 1, "steps": 3}')
    said = folder.run(*arguments, status=status) + folder.said
    assert words in said and "Traceback" not in said
    assert (folder.root / "a.py").read_text() == "pass"


@pytest.mark.extended
def test_every_unseeded_source_follows_the_seed_and_listings_are_sorted(folder):
    names = [f"{n * 37 % 50:02}" for n in range(50)]
    for name in names:
        folder.write(f"data/{name}", "")
    folder.write(
        "a.py",
        """
        import glob, json, os, pathlib, pickle, random, numpy as np, torch
        random.seed()
        drawn = [random.random(), random.Random().random(), np.random.rand(), torch.seed()]
        drawn += [np.random.default_rng().random() for _ in range(2)]
        drawn += [np.random.RandomState().rand(), torch.Generator().seed()]
        assert isinstance(torch.default_generator, torch.Generator)
        assert b"samebits" not in pickle.dumps(torch.Generator())
        data = pathlib.Path("data")
        listed = [os.listdir(data), next(os.walk(data))[2], glob.glob("*", root_dir=data)]
        for found in os.scandir(data), data.iterdir(), data.rglob("*"):
            listed.append([x.name for x in found])
        print(json.dumps([drawn, list(set("abcdefghijklm")), listed]))
        """,
    )
    first, again = (json.loads(folder.run("a.py", env={"PYTHONHASHSEED": n})) for n in "12")
    other = json.loads(folder.run("--seed", 1, "a.py"))
    assert first == again
    assert len({*first[0], *other[0]}) == 16
    assert first[2] == [sorted(names)] * 6


@pytest.mark.extended
def test_workers_of_any_number_and_kind_draw_alike_and_threads_are_covered(folder):
    folder.write(
        "a.py",
        """
        import multiprocessing, random, numpy as np, torch
        from concurrent.futures import ThreadPoolExecutor
        from torch.utils.data import DataLoader

        class Rows:
            def __len__(self): return 6
            def __getitem__(self, row):
                unseeded = np.random.default_rng().random()
                return torch.tensor([random.random(), np.random.rand(), unseeded, torch.randn(())])

        def total(n): return torch.linspace(0, 9, n).sin().sum().item()

        if __name__ == "__main__":
            found = []
            for workers, context in (0, None), (2, "fork"), (1, "spawn"), (2, "forkserver"):
                torch.manual_seed(0), random.seed(0)
                options = {"num_workers": workers, "multiprocessing_context": context}
                loader = DataLoader(Rows(), 2, True, **options)
                rows = torch.cat([*loader, *loader])
                assert len(rows.unique()) == 48
                found.append((rows.tolist(), random.random()))
            assert found == found[:1] * 4
            threads = ThreadPoolExecutor()
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(total, [9999]), threads.submit(total, 9999).result())
        """,
    )
    with exact():
        expected = str(torch.linspace(0, 9, 9999).sin().sum().item())
    assert folder.run("a.py").split() == [expected] * 2


@pytest.mark.extended
@pytest.mark.parametrize(
    "name", ["small_gpt", pytest.param("spectrograms", marks=pytest.mark.slow)]
)
def test_an_example_passes_its_check_on_another_machine(folder, name):
    script = CHECKOUT / f"examples/{name}.py"
    assert "samebits" not in script.read_text()
    folder.run("--receipt", "receipt.json", script)
    assert "its files (1)" in folder.run("--check", "receipt.json", env=MACHINES[2])
