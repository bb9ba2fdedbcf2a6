import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

import samebits
from samebits import SamebitsError
from samebits.data.decoded import SPLITS
from samebits.pipeline.split import holdout
from tests.support.datasets import CATALOG, own_dataset, run_stages, small_copy

SEEDS = st.integers(0, 2**32 - 1)


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    return small_copy("3dshapes", tmp_path_factory.mktemp("shapes"))


@pytest.fixture
def table(tmp_path):
    """Ten training rows, then test rows that would wreck anything fitted on them."""
    train = "".join(f"{k or ''},7,{'abc'[k % 3]},{k // 2},train,{'xy'[k % 2]}\n" for k in range(10))
    text = f"n,flat,kind,who,part,label\n{train}1000,8,new,7,TEST,x\n,7,,8,test,y\n5,7,a,9,test,\n"
    defaults = {"target": "label", "split": {"column": "part", "val": 0}}
    return own_dataset(tmp_path / "table", "csv", {"t.csv": text.encode()}, **defaults)


@given(st.integers(20, 3000), st.floats(0.01, 0.9), SEEDS)
def test_random_holdout_equals_scikit_learns(n, share, seed):
    found = holdout.split_at_random(np.arange(n), holdout.count_held_out(share, n, "test"), seed)
    expected = train_test_split(np.arange(n), test_size=share, random_state=seed)
    assert all(map(np.array_equal, found, expected))


@given(st.lists(st.integers(0, 5), min_size=2, max_size=200), st.floats(0, 1), SEEDS)
def test_stratified_holdout_gives_each_class_its_share(labels, share, seed):
    labels, count = np.array(labels), int(share * len(labels))
    kept, held = holdout.split_stratified(np.arange(len(labels)), labels, count, seed)
    assert sorted([*kept, *held]) == list(range(len(labels)))
    assert len(held) == count
    fair = np.bincount(labels, minlength=6) * count / len(labels)
    assert np.abs(np.bincount(labels[held], minlength=6) - fair).max() < 1


@given(st.lists(st.integers(0, 20), max_size=100), SEEDS)
def test_no_group_lies_on_both_sides(groups, seed):
    groups = np.array([0, 1, *groups])
    kept, held = holdout.split_by_group(np.arange(len(groups)), groups, 0.3, seed, "test")
    assert len(kept) + len(held) == len(groups) > len(held) > 0
    assert not set(groups[kept]) & set(groups[held])


def test_all_three_splits_are_stratified():
    shares = [samebits.load("ionosphere", s, stratify=True).y.float().mean() for s in SPLITS]
    assert shares == pytest.approx([225 / 351] * 3, abs=1 / 71)


def test_ionosphere_takes_a_fifth_then_three_tenths():
    rest, test = train_test_split(np.arange(351), test_size=0.2, random_state=42)
    expected = [*train_test_split(rest, test_size=0.3, random_state=42), test]
    assert [samebits.load("ionosphere", s).rows.tolist() for s in SPLITS] == [*map(list, expected)]


@pytest.mark.parametrize("split", SPLITS)
def test_factor_terms_select_within_the_split(shapes, split):
    whole = samebits.load(shapes, split)
    kept = samebits.load(shapes, split, factors=["shape:cube", "shape:2", "scale:2..7"])
    wanted = torch.isin(whole.factors[:, 4], torch.tensor([0, 2])) & (whole.factors[:, 3] >= 2)
    assert kept.rows.tolist() == whole.rows[wanted].tolist() != []
    assert kept.classes == ["cube", "sphere"]
    assert torch.equal(kept.y, kept.factors[:, 4] // 2)


def test_subsets_are_seeded_nested_and_repeat_only_on_request():
    def rows(**settings):
        return samebits.load("digits", classes=(3, 5), **settings).rows.tolist()

    assert set(rows(n_train=20)) < set(rows(n_train=50)) < set(rows())
    assert len(set(rows(n_train=50))) == 50
    assert rows(n_train=20) == rows(n_train=20) != rows(n_train=20, seed=1)
    repeated = rows(n_train=900, replace=True)
    assert len(repeated) == 900
    assert set(repeated) <= set(rows())


def test_tables_are_encoded_from_training_rows_alone(table, caplog):
    train, test = samebits.load(table, group="who"), samebits.load(table, "test", group="who")
    scaler = StandardScaler().fit(np.arange(1, 10)[:, None])
    # n, its flag, flat, then kind as a, b, c. Neither `who` nor `part` is an input.
    # `flat` is constant in training, so the other value that it has here has no effect.
    expected = [[scaler.transform([[1000]]).item(), 0, 0, 0, 0, 0], [0, 1, 0, 0, 0, 0]]
    np.testing.assert_allclose(test.x, expected, rtol=1e-6)
    assert train.x[:3, 1:].tolist() == [[1, 0, 1, 0, 0], [0, 0, 0, 1, 0], [0, 0, 0, 0, 1]]
    assert samebits.load(table, normalize="none").x[0, 0] == 5  # the mean, not zero
    assert "1 rows have no label" in caplog.text


def test_images_are_standardised_by_channel(shapes):
    x = samebits.load(shapes, normalize="standard").x.double()
    np.testing.assert_allclose(x.mean((0, 2, 3)), 0, atol=1e-5)
    np.testing.assert_allclose(x.std((0, 2, 3), correction=0), 1, atol=1e-5)
    plain = samebits.load(shapes).x
    assert torch.equal(samebits.load(shapes, normalize=(0.5, 0.25)).x, (plain - 0.5) / 0.25)


def test_very_many_levels_are_bounded_and_duplicates_reported(tmp_path, caplog):
    text = "town,y\n" + "".join(f"t{k % 300},{k % 300}\n" for k in range(3000))
    dataset = own_dataset(tmp_path / "d", "csv", {"t.csv": text.encode()}, target="y")
    assert run_stages(dataset, tmp_path, train={"epochs": 1})["test_duplicates"] == 600
    assert samebits.load(dataset).x.shape[1] == 100
    assert "600 of 600 test rows duplicate" in caplog.text


def test_factors_are_never_matched_as_floats(shapes):
    with pytest.raises(SamebitsError, match=r"no level '0.82'.*1 \(0.8214\)"):
        samebits.load(shapes, factors=["scale:0.82"])
    with pytest.raises(SamebitsError, match="no train rows are left"):
        samebits.load(shapes, factors=["floor_hue:0", "wall_hue:0", "object_hue:9"])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"trian": {}}, "unknown key trian.*Did you mean train"),
        ({"train": {"lrr": None}}, r"unknown key train\.lrr\. Did you mean lr"),
        ({"train": 3}, "is a section"),
        ({"train": {"lr": "fast"}}, r"train\.lr is 'fast'. It must be a number"),
        ({"train": {"epochs": True}}, r"train\.epochs is True"),
        ({"train": {"optimizer": "adam"}}, "sgd or adamw"),
        ({"train": {"dropout": [0.1] * 5}}, "5 rates"),
        ({"train": {"hidden": [10**6, 10**6]}}, "needs about .* GB of memory"),
        ({"train": {"task": "denoise"}}, "denoise cannot apply"),
        ({"train": {"task": "regress"}}, "holds names, not numbers"),
        ({"train": {"shift": 1}}, r"train\.shift cannot apply"),
        ({"train": {"patience": 3, "members": 1}, "split": {"val": 0}}, "needs validation rows"),
        ({"decode": {"size": 8}}, r"decode\.size cannot apply to ionosphere"),
        ({"split": {"test": 351}}, "leaves none to train on"),
        ({"split": {"column": "class"}}, "must say train, val or test"),
        ({"target": "clas"}, "Did you mean class"),
        ({"filter": {"classes": ["x"]}}, "no level 'x'"),
        ({"filter": {"classes": ["g"]}}, "needs two classes"),
        ({"filter": {"factors": ["colour:1"]}}, "Choices: class"),
        ({"filter": {"n_train": 197}}, r"there are 196 train rows.*filter\.replace"),
        ({"filter": {"normalize": [0, 0]}}, "std above 0"),
    ],
)
def test_a_wrong_setting_names_the_key_and_the_fix(tmp_path, params, message):
    with pytest.raises(SamebitsError, match=message):
        run_stages(CATALOG / "ionosphere", tmp_path, **params)
