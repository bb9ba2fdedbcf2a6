"""How an audit describes two files that differ."""

import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from samebits.audit.finding import Difference, Finding
from samebits.data.history import read_history, write_history
from samebits.run import differences

VALUES = arrays.arrays(np.float32, (3, 5), elements=st.sampled_from([0, 1.5, -8, np.nan]))


def described(folder, name, claimed, made):
    paths = folder / "claimed", folder / "made"
    for path, content in zip(paths, (claimed, made), strict=True):
        with path.open("wb") as file:
            file.write(content) if isinstance(content, bytes) else np.save(file, content)
    return differences.describe(name, *paths)


@given(VALUES, VALUES)
def test_differing_values_are_counted_across_blocks(tmp_path, monkeypatch, claimed, made):
    monkeypatch.setattr(differences, "_BLOCK", 4)
    places = np.argwhere(~np.isclose(claimed, made, equal_nan=True))
    if len(places):
        (line,) = described(tmp_path, "x.npy", claimed, made)
        assert line.startswith(f"{len(places)} of 15 values differ")
        assert line.endswith(f"first at {places[0].tolist()}")


@given(st.binary(max_size=20), st.binary(max_size=3))
def test_the_first_byte_and_its_line(tmp_path, monkeypatch, start, rest):
    monkeypatch.setattr(differences, "_BLOCK", 4)
    line = start.count(b"\n") + 1
    assert described(tmp_path, "a.svg", start, start + b"x" + rest) == [
        f"byte {len(start) + 1} is the first that differs (line {line})"
    ]


def test_a_claimed_file_can_be_anything(tmp_path):
    assert "cannot be read" in described(tmp_path, "w.npz", b"junk", b"PK")[0]
    assert "values are equal" in described(tmp_path, "m.json", b'{"a":1}', b'{"a": 1}')[0]
    forged = json.dumps({"\nmatch: \x1b[2J": 1}).encode()
    found = Difference("m.json", described(tmp_path, "m.json", forged, b'{"a": 1}'))
    machine = dict.fromkeys(("processor", "system", "python", "torch"), "")
    text = Finding(machine, "mismatch", differences=[found]).as_text()
    assert "\nmatch" not in text and "\x1b" not in text


@given(st.integers(0, 10**15 - 1))
def test_a_digest_survives_being_read_as_a_float(tmp_path, digest):
    write_history(tmp_path / "h.csv", [{"epoch": 1, "train_loss": 0.5, "weights_digest": digest}])
    assert np.genfromtxt(tmp_path / "h.csv", delimiter=",", names=True)["weights_digest"] == digest
    assert read_history(tmp_path / "h.csv") == [
        {"epoch": 1, "train_loss": 0.5, "weights_digest": digest}
    ]
