"""Cross-validation tests every row once."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.model_selection import KFold, StratifiedGroupKFold

import samebits
from samebits import SamebitsError
from samebits.data.folds import assign_folds
from tests.support.own_data import lines, write

FOLDS, SEEDS = st.integers(2, 7), st.integers(0, 2**32 - 1)
ROWS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 30)), min_size=7, max_size=120)


@given(st.integers(7, 200), FOLDS, SEEDS)
def test_plain_folds_are_scikit_learns(rows, folds, seed):
    assigned = assign_folds(rows, folds, seed)
    for fold, (_, test) in enumerate(KFold(folds, shuffle=True, random_state=seed).split(assigned)):
        assert np.flatnonzero(assigned == fold).tolist() == test.tolist()


@given(ROWS, FOLDS, SEEDS)
def test_stratified_folds_share_out_each_class(rows, folds, seed):
    labels = np.array(rows)[:, 0]
    assigned = assign_folds(len(rows), folds, seed, labels)
    for chosen in (labels >= 0, *(labels == k for k in range(4))):
        assert np.ptp(np.bincount(assigned[chosen], minlength=folds)) <= 1


@given(ROWS, FOLDS, SEEDS, st.booleans())
def test_groups_stay_whole_and_no_fold_is_empty(rows, folds, seed, stratify):
    labels, groups = np.array(rows).T
    assume(len(set(groups)) >= folds)
    assigned = assign_folds(len(rows), folds, seed, labels if stratify else None, groups)
    assert len(set(zip(groups, assigned, strict=True))) == len(set(groups))
    assert set(assigned) == set(range(folds))
    if not stratify:
        assert np.ptp(np.bincount(assigned)) <= np.bincount(groups).max()


def test_grouped_folds_spread_a_rare_class_as_well_as_scikit_learns():
    random = np.random.default_rng(0)
    groups = random.integers(300, size=1500)
    labels = random.random(1500) < np.where(groups < 30, 0.4, 0.01)
    theirs = [test for _, test in StratifiedGroupKFold(5).split(labels, labels, groups)]
    assigned = assign_folds(1500, 5, 0, labels, groups)
    assert np.ptp(np.bincount(assigned[labels])) <= 1 + np.ptp([labels[t].sum() for t in theirs])
    assert np.ptp(np.bincount(assigned)) <= 15


@pytest.fixture
def table(tmp_path):
    rows = (
        f"{k // 3},{k * 7 % 11},{('train', 'test')[k < 9]},{'ab'[k % 4 == 0]}" for k in range(90)
    )
    return write(tmp_path, lines("who,x,part,y", rows))


@pytest.mark.parametrize("group", [None, "who"])
@pytest.mark.parametrize("stratify", [False, True])
def test_the_split_tests_each_row_once(table, group, stratify):
    def rows(split, fold):
        chosen = {"group": group, "stratify": stratify, "folds": 3, "fold": fold}
        return samebits.load(table, split, target="y", **chosen).rows.numpy()

    assert sorted(np.concatenate([rows("test", fold) for fold in range(3)])) == [*range(90)]
    parts = [rows(split, 1) for split in ("train", "val", "test")]
    assert sorted(np.concatenate(parts)) == [*range(90)]
    if group:
        assert sum(len(set(part // 3)) for part in parts) == 30


def test_a_fold_alone_is_one_of_five(table):
    assert len(samebits.load(table, "test", target="y", fold=4)) == 18


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fold": 5}, "numbered 0 to 4"),
        ({"folds": 1}, "2 or more"),
        ({"folds": 3, "test": 0.1}, "test cannot apply"),
        ({"folds": 31, "group": "who"}, "only 30 groups"),
        ({"folds": 3, "column": "part"}, "the data says which rows"),
    ],
)
def test_folds_that_cannot_be_are_refused(table, settings, message):
    with pytest.raises(SamebitsError, match=message):
        samebits.load(table, target="y", **settings)
