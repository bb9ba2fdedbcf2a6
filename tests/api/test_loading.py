"""`load` on a user's own data, `load_outputs`, and `loader` on pandas."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import samebits
from samebits import SamebitsError
from samebits.pipeline.filter.stage import filter_rows
from samebits.pipeline.split.stage import split
from samebits.project.settings import Settings
from tests.support.datasets import CATALOG, decoded
from tests.support.own_data import lines, write
from tests.support.server import answer, drop


def test_a_file_is_loaded_by_its_path_and_again_when_it_changes(tmp_path):
    for first in (1, 2):
        path = write(tmp_path, lines("v;y", (f"{first + k}.000;{'ab'[k % 2]}" for k in range(20))))
        found = samebits.load(path, "all", target="y", decimal=",", normalize="none")
        assert found.x.flatten().tolist() == [1000 * (first + k) for k in range(20)]
    one = samebits.load(str(path), "all", target="Y", decimal=",", classes=["b"])
    assert (one.classes, one.rows.tolist()) == (["b"], list(range(1, 20, 2)))


def test_messages_name_arguments(tmp_path):
    path = write(tmp_path, "v;y\n1.250;a\n2.500;b\n", "train.csv")
    for name, arguments, message in [
        (path, {}, "with `target`"),
        (path, {"target": "y"}, "^train.csv, .* decimal='.' or decimal=','$"),
        (tmp_path / "absent.csv", {}, "does not exist"),
        ("digits", {"decimal": ","}, "`decimal` cannot apply"),
        ("digits", {"n_train": 9999}, "^n_train is 9999.* replace=True"),
        ("digits", {"std": 1}, "^std cannot apply to digits. Put it back to None."),
        ("digits", {"split_seed": -1}, "^split_seed is -1"),
        ("ionosphere", {"task": "regress"}, "task='classify'"),
    ]:
        with pytest.raises(SamebitsError, match=message):
            samebits.load(name, **arguments)


@pytest.mark.parametrize(
    "given", [{"group": "no"}, {"val": 10**6}, {"classes": [77]}, {"factors": ["digit:77"]}]
)
def test_a_stages_errors_name_arguments_too(given):
    with pytest.raises(SamebitsError, match=next(iter(given))) as raised:
        samebits.load("digits", **given)
    assert not re.search(r"(split|filter)\.\w", str(raised.value))


def test_data_with_no_target_is_loaded_to_reconstruct(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n" + "".join(f"{n % 7}.5,{n % 5}.25\n" for n in range(40)))
    table = samebits.load(tmp_path / "t.csv", "all", task="reconstruct", normalize="none")
    assert table.x.tolist() == table.y.tolist() == [[n % 7 + 0.5, n % 5 + 0.25] for n in range(40)]

    for name, shades in {"train": range(10), "test": range(200, 204)}.items():
        (folder := tmp_path / "pictures" / name).mkdir(parents=True)
        for shade in shades:
            Image.new("L", (8, 8), shade).save(folder / f"{shade}.png")
    test = samebits.load(tmp_path / "pictures", "test", task="reconstruct")
    assert (test.x[:, 0, 0, 0] * 255).round().tolist() == [200, 201, 202, 203]


def openml_error(code, message):
    fields = f"<oml:code>{code}</oml:code><oml:message>{message}</oml:message>"
    return answer(
        412, f'<oml:error xmlns:oml="http://openml.org/openml">{fields}</oml:error>'.encode()
    )


def test_openml_with_several_targets_on_a_bad_day(server, monkeypatch):
    monkeypatch.setattr("samebits.pipeline.fetch.download.backoff", lambda failures: 0)
    header = "@relation r\n@attribute v real\n@attribute sad {0,1}\n@attribute calm {0,1}\n@data"
    content = lines(header, (f"{k},{k % 2},{k // 10}" for k in range(20))).encode()
    description, file = server.add_openml(7, content, "sad,calm")
    busy = openml_error(107, "Database connection error")
    server.faults[description] += [busy, lambda request: None, drop]
    server.faults[file] += [busy]
    for target, expected in ((None, [0, 1] * 10), ("calm", [0] * 10 + [1] * 10)):
        found = samebits.load("openml:7", "all", target=target)
        assert (found.x.shape, found.y.tolist()) == ((20, 1), expected)
    monkeypatch.setenv("SAMEBITS_OFFLINE", "1")
    assert len(samebits.load("openml:7", "all")) == 20


def test_a_private_dataset(server):
    server.faults["/api/v1/xml/data/8"] += [openml_error(112, "No access granted")]
    with pytest.raises(SamebitsError, match="is private"):
        samebits.load("openml:8")


def test_outputs_of_different_runs_are_refused(tmp_path):
    data, dataset = tmp_path / "data", CATALOG / "circle"
    (data / "catalog").mkdir(parents=True)
    (tmp_path / "dvc.yaml").touch()
    settings = Settings.read(dataset, {})
    decoded(dataset, data, n=50)
    split(data / "decoded", settings, data / "split")
    filter_rows(data / "decoded", data / "split", settings, data / "filtered")
    assert samebits.load_outputs("all", project=tmp_path).rows.tolist() == list(range(50))

    decoded(dataset, data, n=50, seed=1)
    with pytest.raises(SamebitsError, match=r"filtered and .*decoded come from different runs"):
        samebits.load_outputs(project=tmp_path)
    decoded(dataset, data, n=50)
    split(data / "decoded", Settings.read(dataset, {"split": {"seed": 1}}), data / "split")
    with pytest.raises(SamebitsError, match=r"filtered and .*split come from different runs"):
        samebits.load_outputs(project=tmp_path)


FRAME = pd.DataFrame(
    {"n": pd.array([1, None, 3], "Int64"), "b": [True, False, True], "f": pd.array([0.5, 1, 2])}
)


@pytest.mark.parametrize(
    ("y", "expected", "classes"),
    [
        (pd.Series(["dog", "cat", "dog"]), [1, 0, 1], ["cat", "dog"]),
        (np.array(["dog", "cat", "dog"]), [1, 0, 1], ["cat", "dog"]),
        (pd.Series(pd.Categorical(["lo", "hi", "lo"], ["lo", "hi"])), [0, 1, 0], ["lo", "hi"]),
        (pd.Series([True, False, True], dtype="boolean"), [True, False, True], []),
        (pd.Series([7, 8, 9], dtype="Int64"), [7, 8, 9], []),
    ],
)
def test_loaders_take_pandas(y, expected, classes):
    batches = samebits.loader(FRAME, y)
    ((x, labels),) = batches
    np.testing.assert_equal(x.numpy(), [[1, 1, 0.5], [np.nan, 0, 1], [3, 1, 2]])
    assert (labels.tolist(), batches.classes) == (expected, classes)
    assert labels.dtype == torch.tensor(expected).dtype


def test_loaders_refuse_what_is_no_number():
    with pytest.raises(SamebitsError, match=r"x is not .*see town, day"):
        samebits.loader(FRAME.assign(town=["a", None, "b"], day=pd.Timestamp(0)))
    with pytest.raises(SamebitsError, match="y has no label in 1 rows"):
        samebits.loader(FRAME, pd.Series(["a", None, "b"]))


def test_drop_last_and_dataset():
    batches = samebits.loader(np.arange(10), batch_size=4, drop_last=True)
    assert ([len(x) for (x,) in batches], len(batches), len(batches.dataset)) == ([4, 4], 2, 10)
    digits = samebits.load("digits", n_train=10)
    batches = digits.loader(4, shuffle=True, drop_last=True)
    assert [len(y) for _, y in batches] == [4, 4]
    assert batches.dataset is digits
