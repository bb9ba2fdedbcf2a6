"""A pinned model reads its pinned files, whatever a library has noted of the user's caches."""

import sys

import pytest

from samebits import SamebitsError
from samebits.nn import pretrained

# As in transformers 4.57.
HUB = """
from huggingface_hub import constants
TRANSFORMERS_CACHE, _is_offline_mode = constants.HF_HUB_CACHE, constants.HF_HUB_OFFLINE
def load():
    return open(f"{TRANSFORMERS_CACHE}/models--a--b/snapshots/0/config.json").read()
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def caches(tmp_path, monkeypatch):
    for name in ("users", "pinned/huggingface"):
        write(tmp_path / name / "models--a--b/snapshots/0/config.json", name)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "users"))
    write(tmp_path / "transformers/__init__.py", "")
    write(tmp_path / "transformers/utils/hub.py", HUB)
    write(
        tmp_path / "transformers-4.57.6.dist-info/METADATA", "Name: transformers\nVersion: 4.57.6"
    )
    monkeypatch.syspath_prepend(tmp_path)
    pretrained._settings_of_transformers_4.cache_clear()
    yield tmp_path
    pretrained._settings_of_transformers_4.cache_clear()
    for name in ("transformers", "transformers.utils", "transformers.utils.hub"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("is_imported", [True, False])
def test_transformers_4_reads_the_pinned_files_and_afterwards_the_users(caches, is_imported):
    if is_imported:
        from transformers.utils import hub
    with pretrained.only_from(caches / "pinned"):
        from transformers.utils import hub

        assert (hub.load(), hub._is_offline_mode) == ("pinned/huggingface", True)
    assert (hub.load(), hub._is_offline_mode) == ("users", False)


def test_any_other_way_to_the_users_cache_is_refused(caches):
    with pretrained.only_from(caches / "pinned"), pytest.raises(SamebitsError, match="not among"):
        (caches / "users/models--a--b/snapshots/0/config.json").read_text()
