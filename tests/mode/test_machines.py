"""One digest on three imitated machines, on which plain torch gives several."""

import json
import platform
import sys

import pytest

from tests.mode.architectures import ARCHITECTURES
from tests.mode.table import TABLE
from tests.support.machines import MACHINES
from tests.support.projects import CHECKOUT, run


def differing(found, mode):
    return {name for name in found[0][mode] if len({one[mode][name] for one in found}) > 1}


@pytest.mark.extended
def test_every_operation_probe_and_architecture_has_one_digest():
    command = sys.executable, "-m", "tests.mode.machine"
    path = {"PYTHONPATH": str(CHECKOUT / "src")}
    found = [
        json.loads(run(CHECKOUT, *command, env=machine | path).splitlines()[-1])
        for machine in MACHINES
    ]
    assert set(found[0]["exact"]) > {*TABLE, *ARCHITECTURES}
    assert not differing(found, "exact")
    if platform.machine() not in ("x86_64", "AMD64"):
        pytest.skip("the imitations change plain torch's kernels only on x86")
    assert differing(found, "plain") >= set(ARCHITECTURES)
    assert len(differing(found, "plain")) > len(TABLE) / 3
