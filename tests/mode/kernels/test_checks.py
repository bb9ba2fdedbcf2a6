"""A kernel that is wrong is refused, and the cache cannot make one wrong."""

import sys

import pytest

from tests.support.projects import CHECKOUT, run

PROGRAM = """
import samebits, torch
from samebits.mode.kernels.cpu import runtime
build = runtime._machine_code
runtime._machine_code = lambda source: print("built") or build({changed})
x = torch.linspace(0, 3, 900).view(3, 300)
try:
    with samebits.exact():
        print(samebits.digest({call}))
except samebits.SamebitsError as error:
    print(error)
"""


def printed(cache, call, changed="source"):
    code = PROGRAM.format(call=call, changed=changed)
    return run(CHECKOUT, sys.executable, "-c", code, env={"SAMEBITS_CACHE": str(cache)})


@pytest.mark.extended
@pytest.mark.parametrize(
    ("call", "changed"),
    [
        ("x @ x.T", "source.replace('fadd', 'fsub')"),
        ("x.sum(1)", "source.replace('fadd', 'fsub', 1)"),
        ("x.tanh()", "source.replace('fdiv', 'fmul')"),
        ("x.index_add(0, torch.arange(3), x)", "source.replace('fadd', 'fsub', 1)"),
    ],
)
def test_a_miscompiled_kernel_is_refused(tmp_path, call, changed):
    assert "gave other bits than its definition" in printed(tmp_path, call, changed)


@pytest.mark.extended
def test_machine_code_is_kept_and_built_again_if_it_is_damaged_or_cannot_be_kept(tmp_path):
    first = printed(tmp_path, "x.exp()")
    assert first.startswith("built\n")
    assert printed(tmp_path, "x.exp()") == first.removeprefix("built\n")
    (path,) = (tmp_path / "kernels").iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    assert printed(tmp_path, "x.exp()") == printed(path, "x.exp()") == first
