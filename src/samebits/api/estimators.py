"""scikit-learn estimators over the pipeline's own stages."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from samebits.api.arguments import to_plain
from samebits.api.fitting import fit_cells
from samebits.api.frames import frame_cells, require_aligned
from samebits.api.model import TrainedModel
from samebits.api.sample_weight import check_sample_weight, refuse_weights_as_groups
from samebits.base.errors import SamebitsError
from samebits.base.spelling import in_python_terms
from samebits.data.tasks import CLASSIFY, REGRESS
from samebits.ingest.infer import Roles
from samebits.nn.saved import FILES
from samebits.readers.schema.categories import categorise
from samebits.readers.schema.cells import Cells, RawColumn, TableError, name_key
from samebits.readers.schema.column_reader import ColumnReader
from samebits.readers.schema.typed import typed_cells
from samebits.readers.settings import TABLE_OPTIONS, TableSettings

_SECTIONS = {"val": "split", "normalize": "filter"}  # any other setting is one of train


class InputError(SamebitsError, ValueError):
    """scikit-learn's tools expect a ValueError."""


@contextmanager
def _raise_value_errors() -> Iterator[None]:
    try:
        with in_python_terms():
            yield
    except SamebitsError as error:
        raise InputError(*error.args) from None


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """A parameter left as None takes the value that `samebits add` would write for the table.

    Args:
        seed: Decides the folds, the initial weights, the shuffles and the dropout.
        model: The name of a file in `src/models`: the current project's, or else samebits's.
        options: That file's own options, by name.
        hidden: The widths of the MLP's hidden layers.
        dropout: The MLP's: one rate, or one before each layer.
        members: The size of the ensemble. Each member holds out another fold.
        bins: The size of each number's piecewise-linear embedding.
        blend: Whether to train with and without the embedding, and blend the two.
        optimizer: "sgd" or "adamw".
        lr: The learning rate.
        momentum: SGD's momentum, or AdamW's beta1.
        weight_decay: L2 for SGD, decoupled for AdamW.
        label_smoothing: The share of a label that is spread over all classes.
        class_weight: "none", "balanced", or a weight by class.
        schedule: "constant", "cosine" or "linear".
        batch_size: The rows in a step.
        epochs: The most passes over the rows.
        patience: The epochs without a lower validation loss after which to stop; 0 for never.
        arithmetic: "exact", or "native" for ordinary float32.
        device: "auto", "cpu", "cuda" or "mps".
        val: The share, or the number, of rows to validate on.
        normalize: "none", "standard" or "robust".
        types: Types by column, where the inferred one is wrong: `{"zip": "category"}`.
        missing: Further spellings of a missing value.
        replacements: Numbers for cells that hold text: `{"<0.02": 0.01}`.
        decimal: The decimal mark of numbers that are given as text.
        dates: The format of dates that are given as text, such as "dmy".
        formats: The decimal mark or date format of single columns: `{"born": "mdy"}`.
    """

    model_: TrainedModel
    _task: ClassVar[str]

    def __init__(
        self,
        seed: int = 0,
        *,
        model: str | None = None,
        options: Mapping[str, Any] | None = None,
        hidden: Sequence[int] | None = None,
        dropout: float | Sequence[float] | None = None,
        members: int | None = None,
        bins: int | None = None,
        blend: bool | None = None,
        optimizer: str | None = None,
        lr: float | None = None,
        momentum: float | None = None,
        weight_decay: float | None = None,
        label_smoothing: float | None = None,
        class_weight: str | Mapping[Any, float] | None = None,
        schedule: str | None = None,
        batch_size: int | None = None,
        epochs: int | None = None,
        patience: int | None = None,
        arithmetic: str | None = None,
        device: str | None = None,
        val: float | None = None,
        normalize: str | None = None,
        types: Mapping[str, str] | None = None,
        missing: Sequence[str | float] | None = None,
        replacements: Mapping[str, float] | None = None,
        decimal: str | None = None,
        dates: str | None = None,
        formats: Mapping[str, str] | None = None,
    ) -> None:
        given = locals()
        for name in self._get_param_names():
            setattr(self, name, given[name])

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle of an earlier release lacks the newer parameters.
        super().__setstate__(dict.fromkeys(self._get_param_names()) | state)

    @_raise_value_errors()
    @refuse_weights_as_groups
    def fit(self, X: Any, y: Any, groups: Any = None, *, sample_weight: Any = None) -> Self:  # noqa: N803
        """Train on all of these rows.

        Args:
            X: An array, or a DataFrame with numbers, text, dates and gaps.
            y: Each row's label, or for a regressor its number.
            groups: A value for each row. Rows that share one are held out together.
            sample_weight: What each row's loss counts for. A row with 0 is left out.
        """
        if hasattr(self, "model_"):  # a fit that fails leaves no model beside other classes
            del self.model_
        require_aligned([X, y, groups, sample_weight])
        name = getattr(y, "name", None)
        x = validate_data(self, _check_x(X), y, skip_check_array=True)[0]
        y = column_or_1d(y, warn=True)
        y = check_array(y, ensure_2d=False, ensure_min_samples=2, dtype=None, input_name="y")
        check_consistent_length(x, y)
        self._is_named = hasattr(x, "columns")
        if groups is not None:
            check_consistent_length(y, groups)
            groups = np.asarray(groups).ravel()
        cells, weights = frame_cells(x, []), None
        if sample_weight is not None:
            kept, weights = check_sample_weight(sample_weight, len(y))
            cells, y = cells.drop_rows(np.flatnonzero(~kept).tolist()), y[kept]
            groups = None if groups is None else groups[kept]
        target, class_weight = self._prepare_target(name, y)
        self._train(cells, target, groups, weights, class_weight)
        return self

    def save(self, folder: str | Path) -> None:
        """Write a folder that `samebits.load_model`, `predict` and `export` open.

        Args:
            folder: A new folder, or one that holds only a model, which is replaced.
        """
        check_is_fitted(self)
        folder = Path(folder)
        held = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
        if folder.is_file() or (held and not ("weights.npz" in held and held <= FILES)):
            raise InputError(f"{folder} exists, and is not a model alone. Name a new folder.")
        self.model_.saved.save(folder.resolve())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _prepare_target(self, name: object, y: np.ndarray) -> tuple[RawColumn, Any]:
        """Return `y` as a column, and `class_weight` as the pipeline takes it."""
        raise NotImplementedError

    def _train(
        self, cells: Cells, target: RawColumn, groups: Any, weights: Any, class_weight: Any
    ) -> None:
        given = to_plain(self.get_params() | {"class_weight": class_weight})
        reading = {key: given.pop(key) for key in TABLE_OPTIONS if key in given}
        params: dict[str, dict[str, Any]] = {"split": {}, "filter": {}, "train": {}}
        for key, value in given.items():
            params[_SECTIONS.get(key, "train")][key] = value
        width, cells = len(cells.columns), _append_column(cells, target)
        if groups is not None:
            cells = _append_column(cells, typed_cells("groups", [("group", groups)]).columns[0])
        roles = Roles(*cells.names[width:])
        reading["types"] = (reading["types"] or {}) | {roles.target: target.kind or "number"}
        table = TableSettings.from_options(reading)
        saved = fit_cells(cells, roles, table, self._task, params, weights)
        self.model_ = TrainedModel(saved).eval()

    def _predict_with(self, method: Callable[..., np.ndarray], x: Any) -> np.ndarray:
        rows = self._match_columns(x)
        try:
            return method(self.model_, rows)
        except TableError as error:
            where = f"Such arguments go to `model_.{method.__name__}`, or to a new fit."
            raise SamebitsError(f"{error}\n{where}") from None

    def _match_columns(self, x: Any) -> Any:
        """Return the model's input: matched by column name if `fit` had names, else by position."""
        check_is_fitted(self)
        if self._is_named and (hasattr(x, "columns") or isinstance(x, Mapping | str | Path)):
            return x
        x = np.asarray(_check_x(x))
        if x.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {x.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return dict(zip(self.model_.preprocessing.reading["order"], x.T, strict=False))


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """An ensemble of MLPs for a table, with the same bytes on every machine."""

    __doc__ = f"{__doc__}\n\n{inspect.getdoc(_Estimator)}"
    _task = CLASSIFY.name

    def _prepare_target(self, name: object, y: np.ndarray) -> tuple[RawColumn, Any]:
        target = _target_column(name, y)
        if target.values.null_count:
            raise InputError(f"y has no label in {target.values.null_count} rows. Drop those rows.")
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("y has only one class, and a classifier needs two.")
        missing = TableSettings.from_options({"missing": to_plain(self.missing)}).missing
        reader = ColumnReader(Cells("y", [target]), missing)
        names, places = categorise(reader.levels(0, cased=True), cased=True)
        # The network's outputs are in the pipeline's order of classes, which is not numpy's.
        self._outputs = places[np.unique(codes, return_index=True)[1]]
        if sorted(self._outputs) != [*range(len(self.classes_))]:
            raise InputError(
                "y has a label that is blank or means missing, or two that differ only in spaces. "
                "Drop those rows, or rename the labels."
            )
        weights = self.class_weight
        if isinstance(weights, Mapping):
            named = dict(zip(self.classes_.tolist(), np.take(names, self._outputs), strict=True))
            weights = {str(named.get(label, label)): w for label, w in weights.items()}
        return replace(target, kind="cased_category"), weights

    @_raise_value_errors()
    def predict_proba(self, X: Any) -> np.ndarray:  # noqa: N803
        """Return each row's probabilities, in the order of `classes_`.

        Args:
            X: Rows like those of `fit`. A DataFrame's columns go by name, and an array's by
                position.
        """
        return self._predict_with(TrainedModel.predict_proba, X)[:, self._outputs]

    def predict(self, X: Any) -> np.ndarray:  # noqa: N803
        """Return each row's likeliest label.

        Args:
            X: Rows like those of `fit`. A DataFrame's columns go by name, and an array's by
                position.
        """
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """An ensemble of MLPs for a table, with the same bytes on every machine."""

    __doc__ = f"{__doc__}\n\n{inspect.getdoc(_Estimator)}"
    _task = REGRESS.name

    def _prepare_target(self, name: object, y: np.ndarray) -> tuple[RawColumn, Any]:
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        return _target_column(name, y), self.class_weight

    @_raise_value_errors()
    def predict(self, X: Any) -> np.ndarray:  # noqa: N803
        """Return each row's value, in the target's own units.

        Args:
            X: Rows like those of `fit`. A DataFrame's columns go by name, and an array's by
                position.
        """
        return self._predict_with(TrainedModel.predict, X)


def _check_x(x: Any) -> Any:
    """Return a DataFrame unchanged, or else a checked array. A list may mix numbers and text."""
    if hasattr(x, "columns"):
        return x
    kind = object if isinstance(x, list | tuple) else None
    return check_array(x, dtype=kind, ensure_all_finite="allow-nan", input_name="X")


def _target_column(name: object, values: np.ndarray) -> RawColumn:
    if not (name and isinstance(name, str)):
        name = "target"
    return typed_cells("y", [(name, values)]).columns[0]


def _append_column(cells: Cells, column: RawColumn) -> Cells:
    """Return `cells` with `column` last. Its name gains underscores until it is unique."""
    name, taken = column.name, set(map(name_key, cells.names))
    while name_key(name) in taken:
        name += "_"
    return replace(cells, columns=[*cells.columns, replace(column, name=name)])
