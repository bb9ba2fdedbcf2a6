"""What a digest of content overlooks and what it does not, the clock's record, and credentials."""

import gzip
import io
import json
import pickle
import random
import sqlite3
import tarfile
import zipfile
from contextlib import closing

import joblib
import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from samebits.base.credentials import find_credential, without_credentials
from samebits.run import tape
from samebits.run.content import Content


def write_zip(value, path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a.json", json.dumps(value))


def write_tar(value, path):
    with tarfile.open(path, "w:gz") as archive:
        (member := tarfile.TarInfo("a.json")).size = len(data := json.dumps(value).encode())
        member.mtime = random.getrandbits(30)
        archive.addfile(member, io.BytesIO(data))


def write_database(value, path):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("create table t (x)")
        database.execute("insert into t values (?)", [json.dumps(value)])


def write_events(value, path):
    with path.open("wb") as file:
        RecordWriter(file).write(Event(step=3, file_version=json.dumps(value)).SerializeToString())


def write_safetensors(value, path):
    safetensors.torch.save_file(
        {"w": torch.ones(2)}, path, {"a": json.dumps(value), "b": "", "c": ""}
    )


WRITERS = {
    "plain.json": lambda value, path: path.write_text(json.dumps(value)),
    "a.gz": lambda value, path: path.write_bytes(gzip.compress(json.dumps(value).encode())),
    "a.pkl": lambda value, path: path.write_bytes(pickle.dumps(value)),
    "a.joblib": lambda value, path: joblib.dump([np.arange(3), value], path, compress=1),
    "a.pt": lambda value, path: torch.save([torch.ones(2), value], path),
    "old.pt": lambda value, path: torch.save(
        [torch.ones(2), value], path, _use_new_zipfile_serialization=False
    ),
    "a.zip": write_zip,
    "a.tgz": write_tar,
    "a.db": write_database,
    "events.out.tfevents.1": write_events,
    "a.safetensors": write_safetensors,
}
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 2)
    | st.sampled_from([0.0, -0.0, 1.0, "", "1", "a.b"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["a", "b", "a.b", "", "0"]), inner, max_size=3)
    ),
    max_leaves=4,
)


def digest(folder, name, value, root=""):
    (path := folder / name).unlink(missing_ok=True)
    WRITERS[name](value, path)
    return Content(root).digest(path)


@pytest.mark.parametrize("name", WRITERS)
@given(VALUES, VALUES)
def test_two_values_have_one_digest_only_if_they_are_the_same(tmp_path, name, first, second):
    first, second = (json.loads(json.dumps(value)) for value in (first, second))  # nothing shared
    is_same = repr(first) == repr(second)
    assert (digest(tmp_path, name, first) == digest(tmp_path, name, second)) == is_same


@pytest.mark.parametrize("name", WRITERS)
def test_the_scratch_folder_is_left_off_paths(tmp_path, name):
    found = digest(tmp_path, name, {"in": "/tmp/sb-1234/home/ada"}, "/tmp/sb-1234")
    assert found == digest(tmp_path, name, {"in": "/home/ada"})
    assert found != digest(tmp_path, name, {"in": "/home/bob"})


@pytest.mark.parametrize("save", [torch.save, joblib.dump])
def test_each_bit_of_a_tensor_or_an_array_counts(tmp_path, save):
    def saved(values):
        save({"w": values if save is torch.save else values.numpy()}, tmp_path / "a")
        return Content().digest(tmp_path / "a")

    values = torch.arange(6.0).view(2, 3)
    others = [values, values.view(3, 2), values.T, values.view(torch.int32), values.double()]
    for bit in range(6 * 32):
        others.append(values.clone())
        others[-1].view(torch.int32).view(-1)[bit // 32] ^= torch.tensor(1 << bit % 32).int()
    assert len(set(map(saved, others))) == len(others)


def test_a_pickles_code_is_not_run(tmp_path):
    class Planting:
        def __reduce__(self):
            return open, (str(tmp_path / "planted"), "w")

    (path := tmp_path / "a.pkl").write_bytes(pickle.dumps(Planting()))
    assert Content().digest(path).startswith("content:")
    assert not (tmp_path / "planted").exists()


@given(st.lists(st.integers(0, 2**62)))
def test_the_clocks_readings_come_back(readings):
    assert list(tape.unpack(tape.pack(readings))) == readings


@pytest.mark.parametrize(
    "words",
    [
        "--hf-token=abcdef123",
        "--token abcdef123",
        "--api_key k",
        "--db-password p",
        "+logger.wandb.apiKey=abc",
        "--data https://ada:pw@example.invalid/a.csv",
        "https://example.invalid/a.csv?X-Amz-Signature=abc",
        "--extra hf_" + "a" * 34,
        '--config {"secret":"abc"}',
    ],
)
def test_a_credential_is_found(words):
    assert find_credential(["train.py", *words.split()])


@pytest.mark.parametrize(
    "words",
    [
        "--max-tokens 50",
        "--tokenizer distilgpt2 --pad-token endoftext",
        "--use-auth-token --lr 0.1",
        "--use_auth_token True",
        "--key accuracy --sort-key loss --num-passes 3",
        "--data https://example.invalid/a.csv?raw=1",
        "token=${oc.env:HF_TOKEN}",
    ],
)
def test_other_arguments_are_not(words):
    assert not find_credential(["train.py", *words.split()])


@given(st.text("ab1:/@%", min_size=1), st.sampled_from(["u:Z{}Z@h/a.csv", "h/a.csv?sig=Z{}Z"]))
def test_an_address_loses_its_credential(secret, form):
    assert without_credentials("https://" + form.format(secret)) == "https://h/a.csv"
