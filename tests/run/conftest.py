import json
import os
import subprocess
import sys
import textwrap

import pytest

from tests.support.projects import CHECKOUT


class Folder:
    """A researcher's folder, with no project."""

    def __init__(self, root):
        self.root = root

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(textwrap.dedent(text))

    def start(self, *arguments, env=None, **options):
        environment = os.environ | {"PYTHONPATH": str(CHECKOUT / "src")} | (env or {})
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-m", "samebits", "run", *map(str, arguments)]
        return subprocess.Popen(
            command, cwd=self.root, env=environment, text=True, **pipes, **options
        )

    def run(self, *arguments, status=0, feed="", **options):
        with self.start(*arguments, **options) as process:
            printed, self.said = process.communicate(feed, timeout=300)
        assert process.returncode == status, printed + self.said
        return printed

    def receipt(self):
        return json.loads((self.root / "receipt.json").read_text())

    def files(self):
        found = (path for path in self.root.rglob("*") if "__pycache__" not in path.parts)
        return {
            path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in found
        }


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)
