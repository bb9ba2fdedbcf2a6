"""Arithmetic and orders outside torch. `probes.py FOLDER [PREFIX ...]` writes a file for each.

Inputs are made of integers, so every machine starts from the same ones.
"""

import importlib
import math
import random
import sys
from pathlib import Path

import numpy as np

module = importlib.import_module


def values(*shape, dtype="f8"):
    whole = np.random.default_rng(sum(shape)).integers(1, 2**45, shape)
    return (whole / 2**45).astype(dtype)


def levels(count, *shape):
    return (values(*shape) * count).astype(int)


def fitted(name, *data, **options):
    package, _, kind = name.rpartition(".")
    return getattr(module(f"sklearn.{package}"), kind)(**options).fit(*data)


def trained(seed):
    import torch

    layer = torch.nn.Linear(300, 5)
    return [*torch.nn.functional.gelu(layer(torch.randn(300))).tolist(), np.random.rand(), seed]


def in_workers():
    joblib = module("joblib")
    return joblib.Parallel(2)(joblib.delayed(trained)(seed) for seed in range(5))


def squared_length(x):
    total = np.float32(0)
    for value in x:
        total += value * value
    return total


def vocabulary():
    texts = [" ".join(f"t{n}" for n in row) for row in levels(700, 80, 25)]
    found = fitted("feature_extraction.text.CountVectorizer", texts, max_features=150)
    return found.get_feature_names_out().astype(str)


def split_by_time():
    frame = module("pandas").DataFrame({"week": levels(9, 1200)})
    return frame.sort_values("week").index[:900]


PICTURE, TABLE = levels(256, 83, 120, 3).astype("u1"), values(400, 60)
PROBES = {
    "order_argsort": lambda: [levels(7, 900).astype(kind).argsort() for kind in "hilfd"],
    "order_argpartition": lambda: np.argpartition(levels(50, 900), 40),
    "order_partition": lambda: np.partition(values(900), 40),
    "order_signed_zeros": lambda: np.sort((levels(3, 900) - 1) * 0.0),
    "order_pandas": split_by_time,
    "order_vocabulary": vocabulary,
    "order_neighbours": lambda: fitted(
        "neighbors.NearestNeighbors", levels(2, 700, 18) * 1.0
    ).kneighbors()[1],
    "numpy_sums": lambda: np.r_[values(300, 50, dtype="f4").std(0), values(999).cumsum()],
    "numpy_draws": lambda: np.random.default_rng().integers(2**40, size=99),
    "numpy_normal_draws": lambda: np.random.default_rng().normal(size=99_999),
    "numpy_correlated_draws": lambda: np.random.multivariate_normal(
        np.zeros(8), np.eye(8) + 0.4, 50
    ),
    "numpy_product": lambda: values(250, 600, dtype="f4") @ values(600, 170, dtype="f4"),
    "numpy_dot": lambda: values(70_000) @ values(70_000),
    "numpy_svd": lambda: np.linalg.svd(TABLE, full_matrices=False).U,
    "numpy_fft": lambda: np.fft.fft(values(3001)),
    **{
        f"numpy_{name}_{kind}": lambda name=name, kind=kind: getattr(np, name)(
            values(9999, dtype=kind) * 7
        )
        for name in ("exp", "log", "cos", "tanh")
        for kind in ("f4", "f8")
    },
    "python_math": lambda: [math.exp(x) + math.sin(x) + x**1.3 for x in values(9999).tolist()],
    "python_gauss": lambda: [random.gauss() for _ in range(9999)],
    "pandas_rolling": lambda: module("pandas").Series(values(999)).rolling(7).mean()[7:],
    "scipy_special": lambda: module("scipy.special").gammaln(values(9999) * 9),
    "scipy_eigh": lambda: module("scipy.linalg").eigh(TABLE.T @ TABLE)[1],
    "sklearn_scaler": lambda: fitted("preprocessing.StandardScaler", TABLE).transform(TABLE),
    "sklearn_pca": lambda: fitted("decomposition.PCA", TABLE, n_components=8).components_,
    "sklearn_kmeans": lambda: (
        fitted("cluster.KMeans", values(3000, 12), max_iter=5).cluster_centers_
    ),
    "sklearn_forest": lambda: fitted(
        "ensemble.RandomForestRegressor", TABLE[:, :3], TABLE[:, 4], n_estimators=20, n_jobs=2
    ).predict(values(9000, 3)),
    "joblib_torch": in_workers,
    "pillow_resize": lambda: module("PIL.Image").fromarray(PICTURE).resize((50, 70)),
    "opencv_bytes": lambda: module("cv2").resize(PICTURE, (50, 70)),
    "opencv_floats": lambda: module("cv2").resize(PICTURE.astype("f4"), (50, 70), interpolation=2),
    "opencv_blur": lambda: module("cv2").GaussianBlur(PICTURE.astype("f4"), (9, 9), 2),
    "numba_fastmath": lambda: module("numba").njit(squared_length, fastmath=True)(
        values(999, dtype="f4")
    ),
    "numba_draws": lambda: module("numba").njit(lambda: (np.random.rand(), random.random()))(),
    "librosa_mel": lambda: module("librosa").feature.melspectrogram(y=values(9000, dtype="f4")),
}

if __name__ == "__main__":
    for name, probe in PROBES.items():
        if name.startswith(tuple(sys.argv[2:]) or ""):
            np.save(Path(sys.argv[1], name), np.asarray(probe()))
