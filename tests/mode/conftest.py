from functools import partial

import pytest

from samebits import exact
from tests.mode import emulated


@pytest.fixture(params=[1, 2], ids="edition {}".format)
def edition(request, monkeypatch):
    """The test runs in each edition, which its module's `exact` then opens."""
    monkeypatch.setattr(request.module, "exact", partial(exact, edition=request.param))
    return request.param


@pytest.fixture(scope="session")
def emulator(tmp_path_factory):
    return emulated.Emulator(tmp_path_factory.mktemp("cuda"))


@pytest.fixture
def card(emulator, monkeypatch):
    """A card, for tensors made under `pretend.Gpu()`."""
    with emulator.installed(monkeypatch):
        yield emulator
