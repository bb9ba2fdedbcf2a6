"""A trained model with its preprocessing."""

import re
import tempfile
import weakref
from copy import deepcopy
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch import Tensor, nn
from torch.fx import Proxy

from samebits.api.raw_inputs import prepare_inputs
from samebits.base.errors import SamebitsError
from samebits.base.spelling import in_python_terms
from samebits.base.storage import write_files
from samebits.data.preprocessing import Preprocessing
from samebits.nn import migration
from samebits.nn.losses import probabilities
from samebits.nn.saved import SavedModel
from samebits.readers.schema.categories import BOOLEANS


class TrainedModel(nn.Module):
    """Call it on preprocessed tensors, as `samebits.load` gives them, or `predict` on raw data.

    Args:
        saved: The network and its preprocessing, as `load_model` reads them.
    """

    def __init__(self, saved: SavedModel) -> None:
        super().__init__()
        self.saved, self.network = saved, saved.network
        self.preprocessing, self.classes = saved.preprocessing, saved.preprocessing.classes

    def forward(self, x: Tensor) -> Tensor:
        """Return logits, or standardised values that `preprocessing.own_units` converts.

        Args:
            x: A batch of preprocessed inputs.
        """
        architecture = self.saved.architecture
        if self.training:  # it is being tuned, so its random draws are the caller's
            outputs = architecture.prediction(self.network(x), len(x))
            return outputs.reshape(len(x), architecture.outputs)
        return architecture.predict(self.network, x)

    @in_python_terms()
    def predict(self, raw: Any, **reading: Any) -> np.ndarray:
        """Return a label, a value or a vector for each row, in the data's own terms.

        Args:
            raw: For a table: a file, a DataFrame, a Series, a dict, a list of dicts, or a matrix.
                For images: a file, a folder, PIL images, or an array of pixels.
            **reading: `decimal`, `dates`, `missing`, `replacements`, `encoding`, `quotes`, `sheet`
                or `header_rows`, where a table is written otherwise than the training file was.
        """
        inputs = prepare_inputs(self.preprocessing, raw, reading)
        return self.predictions(self.saved.outputs(inputs.x))

    @in_python_terms()
    def predict_proba(self, raw: Any, **reading: Any) -> np.ndarray:
        """Return each row's probabilities, in the order of `classes`.

        Args:
            raw: As for `predict`.
            **reading: As for `predict`.
        """
        if not self.preprocessing.kind.has_classes:
            raise SamebitsError("only a classifier has probabilities. Use predict.")
        inputs = prepare_inputs(self.preprocessing, raw, reading)
        return probabilities(self.saved.outputs(inputs.x))

    @in_python_terms()
    def encode(self, x: Any, **reading: Any) -> Any:
        """Return each row's codes, the same on every machine, if the model defines `encode`.

        Args:
            x: A batch of preprocessed inputs as a tensor, which gives a tensor. Or raw data as for
                `predict`, which gives an array.
            **reading: As for `predict`.
        """
        if not isinstance(x, Tensor):
            return self.saved.codes(prepare_inputs(self.preprocessing, x, reading).x).numpy()
        return self.saved.encode(x)

    def predictions(self, outputs: Tensor) -> np.ndarray:
        """Return the network's outputs as `predict` gives them.

        Args:
            outputs: What calling the model gave.
        """
        fitted = self.preprocessing
        values = fitted.interpret(outputs.detach().cpu().numpy())
        if fitted.kind.has_classes:
            return np.asarray(_typed_classes(fitted)[values])
        return values[:, 0] if fitted.kind.has_target else values.reshape(-1, *fitted.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the model's folder, since pickle cannot import the classes of a model's file."""
        with tempfile.TemporaryDirectory() as scratch:
            self.saved.save(folder := Path(scratch, "model"))
            paths = filter(Path.is_file, sorted(folder.rglob("*")))
            files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        return unpickle_model, (files, self.training)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        copy = memo[id(self)] = object.__new__(type(self))
        vars(copy).update(deepcopy(vars(self), memo))
        return copy

    def __new__(cls, saved: SavedModel | None = None) -> Self:
        if saved is None:  # a pickle of 0.2 or 0.3 is being opened
            migration.provide_former_names()
        return super().__new__(cls)

    def __setstate__(self, state: dict[str, Any]) -> None:
        old = state["saved"]
        architecture, network = migration.from_pickle(old.architecture, old.network)
        TrainedModel.__init__(
            self, SavedModel(network, old.preprocessing, old.about, architecture, old.held_out)
        )
        self.train(state["training"])

    def __call__(self, x: Any) -> Tensor:
        """Take only a tensor, since a DataFrame or an array could be raw or preprocessed."""
        if not isinstance(x, Tensor | Proxy):
            raise SamebitsError(
                f"the model is called on preprocessed tensors, and this is a {type(x).__name__}. "
                "For raw data, use model.predict."
            )
        return super().__call__(x)


def unpickle_model(files: dict[str, bytes], is_training: bool) -> TrainedModel:
    """Return the model whose folder `files` holds. Pickles name this function: keep its path."""
    scratch = tempfile.TemporaryDirectory(prefix="samebits-model-")
    write_files(Path(scratch.name), files)
    model = load_model(scratch.name, trust_code=True).train(is_training)
    if model.saved.architecture.code.pinned:  # it reads those files whenever it is built
        weakref.finalize(model, scratch.cleanup)
    else:
        scratch.cleanup()
    return model


def _typed_classes(fitted: Preprocessing) -> np.ndarray:
    """Return the classes in the type of the user's own labels: text, booleans or numbers."""
    classes, schema = fitted.classes, fitted.reading
    stated = schema.get("formats", {}).get(fitted.target)
    names = [name for name in classes if isinstance(name, str)]
    if stated == "text" or names != classes:
        return np.array(classes)
    if stated == "boolean" and {name.lower() for name in names} <= set(BOOLEANS):
        return np.array([BOOLEANS[name.lower()] for name in names])
    if all(re.fullmatch("0|-?[1-9][0-9]*", name) for name in names):
        return np.array([int(name) for name in names])
    were_numbers = "formats" in schema and schema["columns"].get(fitted.target) == "number"
    return np.array(names, float if were_numbers else str)


def load_model(path: str | Path, *, trust_code: bool = False) -> TrainedModel:
    """Return a saved model in evaluation mode, built by the code that it was trained with.

    Args:
        path: A folder such as `results/model`, or a file in it.
        trust_code: Run the folder's `model.py` though neither the current project nor samebits has
            that same code. It can do all that Python can, so read it first.
    """
    folder = Path(path).parent if Path(path).is_file() else Path(path)
    return TrainedModel(SavedModel.load(folder, trust_code is True)).eval()
