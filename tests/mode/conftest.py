import pytest

from tests.mode import emulated


@pytest.fixture(scope="session")
def emulator(tmp_path_factory):
    return emulated.Emulator(tmp_path_factory.mktemp("cuda"))


@pytest.fixture
def card(emulator, monkeypatch):
    """A card, for tensors made under `pretend.Gpu()`."""
    with emulator.installed(monkeypatch):
        yield emulator
