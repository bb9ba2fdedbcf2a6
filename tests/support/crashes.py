"""Kill a command at a chosen change to the disk. strace sees those of libgit2 too."""

import re
import subprocess
from collections import Counter
from typing import NamedTuple

from tests.support.projects import heed_ctrl_c

_CALLS = "/^(write|ioctl|(rename|link|unlink|mkdir|f?chmod)(at2?)?)$"
# Not changes, or ones that no later run reads.
_IDLE = r"= -1 E(NOENT|EXIST)|pipe:|__pycache__|dvc-site|standalone/tmp|\.git/objects|tmp/lock"
_UNFINISHED = r"^write\(\d+<[^>]*(?<!dvc)\.lock>|^ioctl(?!.*FICLONE)|^(mkdir|f?chmod)(?!.*/cache/)"
_NAMED_ANEW = r"\.tmp$|/temp/|exps/.*(tmp|[0-9a-f]{40}\.)"


class Change(NamedTuple):
    call: str
    path: str | None  # within the project, if every run uses the same
    number: int  # among the calls of its kind on that path, or else among all, which can drift
    line: str


def changes(project, command, log):
    """Run `command` to its end, and return the system calls by which it changed files."""
    _strace(project, command, "-y", "-s0", "-o", log, "-e", f"trace={_CALLS}").check_returncode()
    counts, found = Counter(), []
    for line in log.read_text().splitlines():
        if not (call := re.match(r"\w+(?=\()", line)):
            continue
        paths = re.findall(rf'{re.escape(str(project.root))}/([^">]+)', line)
        counts.update((call[0], path) for path in {None, *paths})
        path = next((path for path in paths if not re.search(_NAMED_ANEW, path)), None)
        if not re.search(f"{_IDLE}|{_UNFINISHED}", line):
            found.append(Change(call[0], path, counts[call[0], path], line))
    return found


def kill_at(change, project, command, name="KILL"):
    """Whether the command was stopped. SIGKILL comes before the change, and SIGINT just after."""
    only = ["-e", f"trace={change.call}", *(["-P", project / change.path] if change.path else [])]
    inject = f"inject={change.call}:signal={name}:when={change.number}"
    return _strace(project, command, "-o", "/dev/null", *only, "-e", inject).returncode != 0


def _strace(project, command, *options):
    return subprocess.run(
        ["strace", *options, *command],
        cwd=project.root,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=120,
        preexec_fn=heed_ctrl_c,
    )
