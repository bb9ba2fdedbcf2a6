"""Runs all that needs a card on the imitated one."""

import os
import subprocess
import sys
from argparse import Namespace

import pytest

from tests import card
from tests.card import check
from tests.support.projects import CHECKOUT

pytestmark = pytest.mark.extended


def on_card(*command, cards=1):
    variables = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
    variables |= card.environment(cards)
    return subprocess.run(command, cwd=CHECKOUT, env=variables, capture_output=True, text=True)


def test_the_tests_that_need_a_card():
    files = "tests/card", "tests/mode/kernels", "tests/replay"
    done = on_card(sys.executable, "-m", "pytest", "-q", "-m", "cuda", *files, cards=2)
    assert done.returncode == 0, done.stdout[-6000:]
    assert " passed" in done.stdout and "skipped" not in done.stdout


def test_check_gpu_passes_with_no_more_than_its_five_packages(tmp_path, monkeypatch):
    absent = "pytest pydantic yaml ruamel sklearn scipy pandas dvc psutil pyarrow typer h5py"
    monkeypatch.setenv("IMITATED_ABSENT", absent)
    done = on_card("scripts/check-gpu", "--small")
    assert done.returncode == 0, done.stdout + done.stderr[-6000:]
    rows = [line.split(" | ") for line in done.stdout.splitlines() if line.startswith("| ")][2:]
    assert [row[0] for row in rows[:2]] == ["| the MLP as a CUDA graph", "| the MLP's speed"]
    assert card.NAME in done.stdout and len(rows) == 12 and {row[1] for row in rows} == {"ok"}


FAULTY = """
import os, time
def checks(part, is_small):
    def wrong():
        raise AssertionError("a | b")
    wait = lambda: time.sleep(99)
    steps = {"wrong": wrong, "fatal": os.abort, "sound": lambda: None, "slow": wait}
    return [("all", *step) for step in steps.items()] + [("late", "", wrong)]
"""


def test_check_gpu_goes_on_after_a_failure_and_a_crash_and_keeps_to_its_time(tmp_path, monkeypatch):
    (tmp_path / "tests/card").mkdir(parents=True)
    (tmp_path / "tests/card/parts.py").write_text(FAULTY)
    (tmp_path / "tests/card/check.py").symlink_to(check.__file__)
    (tmp_path / "tests/__init__.py").touch()
    (tmp_path / "torch.py").write_text("class cuda:\n    synchronize = int")
    monkeypatch.chdir(tmp_path)
    rows = check.run_share("any", 0, 1, check.time.monotonic() + 3, Namespace(small=True))
    assert check.table(rows).splitlines()[2:] == [
        "| all | FAILED | 1 of 4 pass; out of time |",
        "| - wrong | FAILED | a / b |",
        "| - fatal | FAILED | its process ended with -6 |",
        "| late | NOT RUN | out of time |",
    ]
