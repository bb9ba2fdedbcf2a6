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


class Change(NamedTuple):
    call: str
    number: int  # among the calls of its kind
    line: str


def changes(project, command, log):
    """Run `command` to its end, and return the system calls by which it changed files."""
    _strace(project, command, "-y", "-s0", "-o", log, "-e", f"trace={_CALLS}").check_returncode()
    counts, found = Counter(), []
    for line in log.read_text().splitlines():
        if call := re.match(r"(\w+)\(", line):
            counts[call[1]] += 1
            if not re.search(f"{_IDLE}|{_UNFINISHED}", line):
                found.append(Change(call[1], counts[call[1]], line))
    return found


def kill_at(change, project, command, name="KILL"):
    """SIGKILL comes before the change is made, and SIGINT just after."""
    inject = f"inject={change.call}:signal={name}:when={change.number}"
    done = _strace(project, command, "-o", "/dev/null", "-e", f"trace={change.call}", "-e", inject)
    assert done.returncode, (change, done.stdout)


def _strace(project, command, *options):
    return subprocess.run(
        ["strace", *options, *command],
        cwd=project.root,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=120,
        preexec_fn=heed_ctrl_c,
    )
