import json
import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from tests.support.machines import MACHINES
from tests.support.projects import CHECKOUT


class Folder:
    """A researcher's folder, with no project."""

    def __init__(self, root):
        self.root = root

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(textwrap.dedent(text))

    def start(self, *arguments, env=None, launcher=(sys.executable,), command="run", **options):
        environment = os.environ | {"PYTHONPATH": str(CHECKOUT / "src")} | (env or {})
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = list(map(str, [*launcher, "-m", "samebits", command, *arguments]))
        return subprocess.Popen(
            command, cwd=self.root, env=environment, text=True, **pipes | options
        )

    def run(self, *arguments, status=0, feed="", **options):
        with self.start(*arguments, **options) as process:
            printed, self.said = process.communicate(feed, timeout=300)
        assert process.returncode == status, f"{printed}{self.said}"
        return printed

    def record(self, script, *arguments, **options):
        self.write("train.py", script)
        return self.run("--receipt", "receipt.json", "train.py", *arguments, **options)

    def check(self, *arguments, **options):
        """Whatever the verdict, nothing may change, here or next door."""
        before = Folder(self.root.parent).files()
        verdict = self.run("--check", "receipt.json", *arguments, **options)
        assert Folder(self.root.parent).files() == before
        return verdict

    def copy(self, target):
        return Folder(shutil.copytree(self.root, target, symlinks=True))

    def forge(self, change):
        change(receipt := self.receipt())
        self.write("receipt.json", json.dumps(receipt))

    def receipt(self):
        return json.loads((self.root / "receipt.json").read_text())

    def files(self):
        found = (path for path in self.root.rglob("*") if "__pycache__" not in path.parts)
        return {
            path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in found
        }


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "study").mkdir()
    return Folder(tmp_path / "study")


@pytest.fixture
def author(tmp_path):
    """The variables of the person who makes a receipt."""
    (home := tmp_path / "author").mkdir()
    return {"HOME": str(home), "TZ": "Asia/Kolkata"}


@pytest.fixture
def reviewer(tmp_path):
    """And those of the person who checks it, on another imitated machine."""
    (home := tmp_path / "reviewer").mkdir()
    return MACHINES[2] | {
        "GIT_CONFIG_GLOBAL": os.devnull,
        "HOME": str(home),
        "TZ": "America/Lima",
        "COLUMNS": "50",
    }
