import numpy as np
import pytest
from scipy.stats import entropy, zscore
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Lasso, LinearRegression
from sklearn.metrics import balanced_accuracy_score, mutual_info_score

from samebits.pipeline.evaluate.disentanglement import (
    Labels,
    dci,
    explained_variance,
    linear_score,
    mean_gap,
    mutual_information,
)

ROWS = 6000


def drawn(seed):
    """Two factors that are numbers, and one that is names."""
    levels = np.random.default_rng(seed).integers([[8], [15], [4]], size=(3, ROWS))
    factors = {
        "size": Labels(levels[0], levels[0] / 7),
        "turn": Labels(levels[1], 24.0 * levels[1]),
    }
    return levels.T.astype(np.float32), factors | {"kind": Labels(levels[2])}


def scores(encode):
    (seen, of_seen), (true, factors) = drawn(0), drawn(1)
    seen, codes = (encode(x, np.random.default_rng(k)) for k, x in enumerate((seen, true), 5))
    found = {name: linear_score(seen, of_seen[name], codes, f) for name, f in factors.items()}
    for name, score in (("mig", mutual_information), ("sap", explained_variance)):
        found[name] = mean_gap({key: score(codes, factor) for key, factor in factors.items()})
    return found, seen, codes


def test_the_scores_are_scikit_learns():
    mixing = np.random.default_rng(2).normal(size=(3, 5))
    found, seen, codes = scores(lambda x, random: x @ mixing + random.normal(size=(ROWS, 5)))
    expected, gaps = {}, {"mig": [], "sap": []}
    bins = [np.digitize(code, np.histogram(code, 20)[1][:-1]) for code in codes.T]
    for (name, factor), of_seen in zip(drawn(1)[1].items(), drawn(0)[1].values(), strict=True):
        whole = mutual_info_score(factor.levels, factor.levels)
        shares = [mutual_info_score(factor.levels, found) / whole for found in bins]
        if factor.numbers is None:
            x, lda = np.eye(4)[factor.levels], LinearDiscriminantAnalysis(priors=[0.25] * 4)
            said = lda.fit(seen, of_seen.levels).predict(codes)
            expected[name] = balanced_accuracy_score(factor.levels, said, adjusted=True)
        else:
            x, line = factor.numbers[:, None], LinearRegression().fit(seen, of_seen.numbers)
            expected[name] = line.score(codes, factor.numbers)
        fits = [LinearRegression().fit(x, code).score(x, code) for code in codes.T]
        for key, values in (("mig", shares), ("sap", fits)):
            gaps[key].append(np.diff(np.sort(values))[-1])
    assert found == pytest.approx(expected | {k: np.mean(v) for k, v in gaps.items()}, abs=1e-7)


def test_the_factors_themselves_score_near_1_beside_dead_codes():
    found, *_ = scores(lambda x, _: np.column_stack([x, np.ones((ROWS, 2))]))
    assert all(0.98 < score < 1 + 1e-9 for score in found.values()), found


def test_noise_scores_near_0():
    found, *_ = scores(lambda _, random: random.normal(size=(ROWS, 10)))
    assert all(abs(score) < 0.03 for score in found.values()), found


def test_rows_without_a_value_do_not_count():
    codes, factors = drawn(0)
    levels = np.where(np.arange(ROWS) % 2, -1, factors["kind"].levels)
    for score in (mutual_information, explained_variance):
        assert score(codes, Labels(levels)) == score(codes[::2], Labels(levels[::2]))


def test_dci_is_that_of_scikit_learns_lasso():
    (true, factors), random = drawn(1), np.random.default_rng(2)
    mixing = np.eye(3, 5) + 0.3 * random.normal(size=(3, 5))
    codes = zscore(true) @ mixing + 0.3 * random.normal(size=(ROWS, 5))
    weights = []
    for factor in factors.values():
        y = np.eye(4)[factor.levels] if factor.numbers is None else factor.numbers[:, None]
        lasso = Lasso(0.02, tol=1e-10).fit(zscore(codes), zscore(y))
        weights.append(np.abs(np.atleast_2d(lasso.coef_)).mean(0))
    expected = [
        np.average(1 - entropy(x[x.any(1)], base=x.shape[1], axis=1), weights=x[x.any(1)].sum(1))
        for x in (np.transpose(weights), np.array(weights))
    ]
    assert dci(codes, list(factors.values())) == pytest.approx(expected, abs=1e-5)
    assert dci(true, list(factors.values())) == pytest.approx([1, 1], abs=0.03)
    assert dci(0 * true, list(factors.values())) == (0, 0)
