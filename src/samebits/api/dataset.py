"""A split as a torch Dataset, and fast loaders."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset, default_collate

from samebits.api.frames import as_labels, as_tensor, require_aligned
from samebits.base import streams
from samebits.base.errors import SamebitsError
from samebits.data.decoded import Decoded
from samebits.data.model_inputs import Examples
from samebits.data.preprocessing import Preprocessing
from samebits.nn.batches import Batch, Device, Loader, PixelScaler, example_loader
from samebits.nn.seeding import seeded

Transform = Callable[[Any], Any]


class Split(Dataset[tuple[Any, Any]]):
    """The `(x, y)` pairs of one split, as `load` and `load_outputs` make them.

    `x` is float32 and preprocessed. `y` is an index into `classes`, a float32 vector in the
    target's own units, or `x` itself for reconstruction. `factors` has the indices of each row's
    factors, in the order of `factor_values`.

    Args:
        decoded: The whole dataset.
        preprocessing: What was fitted on its training rows.
        rows: The numbers of this split's rows.
        transform: Changes each input as it is read. It gets an image as a tensor in [0, 1], or as a
            PIL image if it refuses a tensor.
        target_transform: Changes each target as it is read. It gets a class as an int.
        seed: Seeds random transforms.
    """

    def __init__(
        self,
        decoded: Decoded,
        preprocessing: Preprocessing,
        rows: np.ndarray,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        seed: int = 0,
    ) -> None:
        self.preprocessing, self.classes = preprocessing, preprocessing.classes
        self.transform, self.target_transform = transform, target_transform
        self.rows = torch.from_numpy(rows)
        self.factors = torch.from_numpy(np.asarray(decoded.indices[rows], np.int64))
        self.factor_values = {name: factor.values for name, factor in decoded.factors.items()}
        y = preprocessing.targets(decoded, rows)
        if y is not None and not preprocessing.kind.has_classes:
            y = y.astype(np.float32)
        self._examples = Examples(
            preprocessing.streamed_inputs(decoded, rows), y, preprocessing.pixels
        )
        self._scaler = PixelScaler(preprocessing.pixels) if preprocessing.pixels else None
        self._seed = seed
        # A row's nth visit has its own seed. The counts are shared with DataLoader workers, so
        # the draws do not depend on which worker takes the row.
        self._visits = torch.zeros(len(rows), dtype=torch.int32).share_memory_()
        self._probed: tuple[Transform | None, bool] = (None, False)

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        index = range(len(self))[index]  # -1 and the last index must get the same seed
        if self.transform is None and self.target_transform is None:
            return self._read_item(index)
        self._visits[index] += 1
        with seeded(streams.key(self._seed, "transform", index, int(self._visits[index]))):
            return self._read_item(index)

    @cached_property
    def x(self) -> Tensor:
        """Every input, without `transform`."""
        return self.tensors()[0]

    @property
    def y(self) -> Tensor:
        """Every target, without `target_transform`."""
        return self.x if self._examples.y is None else torch.from_numpy(self._examples.y)

    def tensors(self, device: Device = "cpu") -> tuple[Tensor, Tensor]:
        """Return `x` and `y`, without transforms.

        Args:
            device: Where to put them. Images travel as uint8.
        """
        x = torch.from_numpy(self._examples.x[:]).to(device)
        if self._examples.pixels:
            x = PixelScaler(self._examples.pixels, device)(x)
        return x, (x if self._examples.y is None else self.y.to(device))

    def loader(
        self,
        batch_size: int,
        shuffle: bool = False,
        seed: int = 0,
        device: Device = "cpu",
        drop_last: bool = False,
    ) -> Loader:
        """Return batches of `(x, y)`. Transforms run a row at a time, which is slower.

        Args:
            batch_size: The rows in a batch.
            shuffle: Whether each epoch has a new order.
            seed: Decides those orders.
            device: Where the batches are made.
            drop_last: Whether to leave out a short last batch.
        """

        def read_batch(batch: Batch) -> Batch:
            parts = default_collate([self[index] for index in batch[0].tolist()])
            return tuple(part.to(device) for part in parts)

        if self.transform is None and self.target_transform is None:
            made = example_loader(
                self._examples, batch_size, shuffle=shuffle, seed=seed, device=device
            )
        else:
            indices = [torch.arange(len(self))]
            made = Loader(indices, batch_size, shuffle=shuffle, seed=seed, finish=read_batch)
        made.dataset, made.classes, made.drop_last = self, self.classes, drop_last
        return made

    def _read_item(self, index: int) -> tuple[Any, Any]:
        stored = torch.tensor(self._examples.x[index])
        plain = self._scaler(stored) if self._scaler else stored
        y = plain.clone() if self._examples.y is None else torch.tensor(self._examples.y[index])
        x = self._apply_transform(stored, self.transform) if self.transform is not None else plain
        if self.target_transform is None:
            return x, y
        # torchvision's datasets hand a target transform the class as an int.
        return x, self.target_transform(int(y) if self._examples.classifies else y)

    def _apply_transform(self, stored: Tensor, transform: Transform) -> Any:
        """Return an input after `transform`, which sees 0 to 1 or a PIL image, and `normalize`."""
        if self._scaler is None or self._examples.pixels is None:
            return transform(stored)
        if self._probed[0] is not transform:
            self._probed = transform, _wants_pil(transform, self._scaler.to_unit(stored))
        if self._probed[1]:
            x = transform(_to_pil(stored.numpy(), self._examples.pixels.maximum))
        else:
            x = transform(self._scaler.to_unit(stored))
        is_image = isinstance(x, Tensor) and x.is_floating_point() and x.ndim == 3
        if not is_image and self._scaler.normalises:
            raise SamebitsError(
                "`normalize` applies after the transform, which must then give a float image "
                "tensor. Pass normalize='none', and normalise inside the transform."
            )
        return self._scaler.normalise(x)


def _wants_pil(transform: Transform, image: Tensor) -> bool:
    """Return whether a transform refuses a tensor, as any does that has `ToTensor` in it."""
    try:
        with seeded(0):
            transform(image)
    except (TypeError, AttributeError):
        return True
    return False


def _to_pil(pixels: np.ndarray, maximum: int) -> Image.Image:
    """Return a PIL image of uint8 (C, H, W), stretched so that `maximum` is white."""
    stretched = ((pixels.astype(np.int32) * 255 + maximum // 2) // maximum).astype(np.uint8)
    return Image.fromarray(stretched[0] if len(pixels) == 1 else stretched.transpose(1, 2, 0))


def loader(
    x: Any,
    y: Any = None,
    batch_size: int = 128,
    shuffle: bool = False,
    seed: int = 0,
    device: Device = "cpu",
    drop_last: bool = False,
) -> Loader:
    """Return batches of `(x, y)` or `(x,)` from arrays, tensors or pandas, keeping their types.

    Args:
        x: The inputs, a row each. A missing number is NaN, and text is an error.
        y: The targets, if any. Text or categories become indices into the loader's `classes`.
        batch_size: The rows in a batch.
        shuffle: Whether each epoch has a new order.
        seed: Decides those orders.
        device: Where the batches are made.
        drop_last: Whether to leave out a short last batch.
    """
    require_aligned([x, y])
    labels, classes = (None, []) if y is None else as_labels(y)
    tensors = [tensor for tensor in (as_tensor(x, "x"), labels) if tensor is not None]
    made = Loader(
        tensors, batch_size, shuffle=shuffle, seed=seed, device=device, drop_last=drop_last
    )
    made.classes = classes
    return made
