from tests.mode.conftest import card, emulator  # noqa: F401
