"""One digest on three imitated machines, on which plain torch gives several."""

import json
import platform
import sys

import pytest

from tests.mode.architectures import ARCHITECTURES
from tests.mode.table import TABLE
from tests.support.projects import CHECKOUT, OTHER_MACHINES, run


def lesser(processor):
    """Edition 2's kernels, compiled with AVX2 at most, or without even a fused multiply-add."""
    return {"SAMEBITS_CPU": processor} if platform.machine() == "x86_64" else {}


MACHINES = [
    {"OMP_NUM_THREADS": "3", "MKL_DYNAMIC": "FALSE", "OMP_WAIT_POLICY": "PASSIVE"},
    OTHER_MACHINES["one thread"] | OTHER_MACHINES["scalar kernels"] | lesser("x86-64"),
    OTHER_MACHINES["one thread"]
    | OTHER_MACHINES["another BLAS path"]
    | {"ONEDNN_MAX_CPU_ISA": "SSE41"}
    | lesser("haswell"),
]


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
