"""The default recipe for tables beside a random forest, CatBoost and RealMLP, on one thread.

Usage: python -m benchmarks.tables FOLDER [--only MODEL] [--seed N]
The peers come with `pip install -e '.[peers]'`. docs/tables.md describes the folder's CSV files.
"""

import argparse
import statistics
import time
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn import compose, ensemble, impute, pipeline, preprocessing
from tabulate import tabulate
from threadpoolctl import threadpool_limits

import samebits
from benchmarks.measuring import hardware
from samebits.base.errors import SamebitsError, report_errors

Make = Callable[[bool, list[str], int], Any]  # from: does it classify, its categories, a seed


def ours(classifies: bool, categories: list[str], seed: int) -> Any:
    return (samebits.Classifier if classifies else samebits.Regressor)(seed, device="cpu")


def forest(classifies: bool, categories: list[str], seed: int) -> Any:
    one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    kind = ensemble.RandomForestClassifier if classifies else ensemble.RandomForestRegressor
    columns = compose.make_column_transformer((one_hot, categories), remainder="passthrough")
    return pipeline.make_pipeline(columns, kind(random_state=seed))


def catboost(classifies: bool, categories: list[str], seed: int) -> Any:
    from catboost import CatBoostClassifier, CatBoostRegressor

    quiet = {"verbose": False, "allow_writing_files": False}
    kind = CatBoostClassifier if classifies else CatBoostRegressor
    return kind(cat_features=categories, random_seed=seed, thread_count=1, **quiet)


def realmlp(classifies: bool, categories: list[str], seed: int) -> Any:
    """It takes no missing number."""
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    filling = compose.make_column_transformer(
        (
            impute.SimpleImputer(strategy="median"),
            compose.make_column_selector(dtype_include="number"),
        ),
        remainder="passthrough",
        verbose_feature_names_out=False,
    ).set_output(transform="pandas")
    kind = RealMLP_TD_Classifier if classifies else RealMLP_TD_Regressor
    return pipeline.make_pipeline(filling, kind(random_state=seed, device="cpu", n_threads=1))


MODELS: dict[str, Make] = {
    "samebits": ours,
    "forest": forest,
    "catboost": catboost,
    "realmlp": realmlp,
}


def measure(name: str, table: Any, seed: int) -> tuple[float, float]:
    """The test error, and the processor seconds to fit and predict."""
    x, y, is_test = (
        table.drop(columns=["target", "split"]),
        table["target"],
        table["split"] == "test",
    )
    classifies = not pd.api.types.is_numeric_dtype(y)
    categories = list(x.select_dtypes(exclude="number"))
    if name != "samebits":
        x[categories] = x[categories].fillna("missing").astype("category")
    model, started = MODELS[name](classifies, categories, seed), time.process_time()
    with warnings.catch_warnings(action="ignore"):
        predicted = np.ravel(model.fit(x[~is_test], y[~is_test].to_numpy()).predict(x[is_test]))
    seconds, true = time.process_time() - started, y[is_test].to_numpy()
    if classifies:
        return float((predicted != true).mean()), seconds
    return float(np.sqrt(np.square(predicted - true).mean()) / true.std()), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=MODELS, action="append")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    names, files = options.only or list(MODELS), sorted(options.folder.glob("*.csv"))
    if not files:
        raise SamebitsError(f"{options.folder} has no CSV file. docs/tables.md describes them.")
    if {"catboost", "realmlp"} & {*names} and not (find_spec("catboost") and find_spec("pytabkit")):
        raise SamebitsError("the peers are missing. Run: pip install -e '.[peers]'")
    torch.set_num_threads(1)
    with threadpool_limits(1):
        tables = {file.stem: pd.read_csv(file) for file in files}
        found = [
            [measure(name, table, options.seed) for name in names] for table in tables.values()
        ]
    errors, seconds = np.array(found).transpose(2, 0, 1)
    rows = [[name, *row] for name, row in zip(tables, errors, strict=True)]
    rows.append(["mean", *(statistics.geometric_mean(column + 0.01) for column in errors.T)])
    print(hardware())
    print(tabulate(rows, ["", *names], "github", floatfmt=".4f"))
    print(
        "processor seconds:", *(f"{n} {s:.0f}" for n, s in zip(names, seconds.sum(0), strict=True))
    )


if __name__ == "__main__":
    with report_errors():
        main()
