"""Real git and DVC projects in temporary folders."""

import hashlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from ruamel.yaml import YAML

CHECKOUT = Path(__file__).parents[2]
STAGES = ["fetch", "decode", "split", "filter", "train", "evaluate"]


def stages_run(output):
    """Those after `check`, which runs whenever any setting changes."""
    return re.findall(r"Running stage '(?!check')(\w+)'", output)


def folder_hash(folder):
    """What dvc.lock would record for a folder of files."""
    files = sorted(folder.iterdir())
    listing = [{"md5": hashlib.md5(f.read_bytes()).hexdigest(), "relpath": f.name} for f in files]
    return hashlib.md5(json.dumps(listing).encode()).hexdigest() + ".dir"


def run(folder, *command, env=None, fails=False):
    """Returns what the command printed. `fails` expects a refusal without a traceback."""
    done = subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=900,
    )
    assert bool(done.returncode) == fails, done.stdout
    assert "Traceback" not in done.stdout, done.stdout
    return done.stdout


def heed_ctrl_c():
    """A shell's background job ignores it, and its children would inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def kill(process, number):
    """Signal the group of a process from `Project.start`, and return what it printed."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, number)
    return process.communicate(timeout=60)[0]


def follow(heading, project, env=None, **placeholders):
    """Run the commands under a heading of docs/sharing.md, and return what they print."""
    page = (CHECKOUT / "docs/sharing.md").read_text(encoding="utf-8")
    commands = re.search(rf"^#+ {heading}\n.*?```sh\n(.*?)```", page, re.DOTALL | re.MULTILINE)[1]
    for name, value in placeholders.items():
        commands = re.sub(rf"\b{name}\b", shlex.quote(str(value)), commands)
    return run(project.root, "bash", "-ec", commands, env=env)


class Project:
    def __init__(self, root):
        self.root = root

    def __truediv__(self, name):
        return self.root / name

    @classmethod
    def from_checkout(cls, root):
        """What a fresh clone would hold if the working tree were committed."""
        listed = run(CHECKOUT, "git", "ls-files", "-z", "-co", "--exclude-standard").split("\0")
        for name in listed:
            if (CHECKOUT / name).is_file():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(CHECKOUT / name, root / name)
        project = cls(root)
        project.git("init", "-q", "-b", "main")
        project.commit()
        return project

    def copy(self, root):
        shutil.copytree(self.root, root, symlinks=True)
        return Project(root)

    def clone(self, root, *options):
        self.git("clone", "-q", *options, self.root, root)
        return Project(root)

    def git(self, *arguments):
        return run(self.root, "git", *arguments)

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-qm", "A step", "--allow-empty")

    def dvc(self, *arguments, **options):
        return run(self.root, sys.executable, "-m", "dvc", *arguments, **options)

    def samebits(self, *arguments, **options):
        return run(self.root, sys.executable, "-m", "samebits", *arguments, **options)

    def start(self, *arguments, env=None, stderr=subprocess.STDOUT):
        """`python -m ...` in a process group of its own."""
        return subprocess.Popen(
            [sys.executable, "-m", *arguments],
            cwd=self.root,
            env=os.environ | (env or {}),
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            start_new_session=True,
            preexec_fn=heed_ctrl_c,
        )

    def set(self, changes):
        yaml = YAML()
        params = yaml.load(self / "params.yaml")
        for path, value in changes.items():
            section, _, key = path.rpartition(".")
            (params[section] if section else params)[key] = value
        yaml.dump(params, self / "params.yaml")

    def json(self, name):
        return json.loads((self / name).read_bytes())

    def locked(self, revision=None):
        """The hash of every output, in the workspace or an experiment."""
        text = self.git("show", f"{revision}:dvc.lock") if revision else self / "dvc.lock"
        stages = YAML(typ="safe").load(text)["stages"]
        return {out["path"]: out["md5"] for stage in stages.values() for out in stage["outs"]}

    def experiments(self):
        """Commits by name."""
        refs = self.git("for-each-ref", "--format=%(refname) %(objectname)", "refs/exps/??/*/*")
        return {ref.rsplit("/", 1)[1]: commit for ref, commit in map(str.split, refs.splitlines())}
