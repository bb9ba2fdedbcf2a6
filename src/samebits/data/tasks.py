"""The tasks. Other code asks a task about itself, and never tests its name."""

import numpy as np

from samebits.base.errors import SamebitsError, choices
from samebits.base.spelling import setting
from samebits.data.decoded import Decoded, Level, level_codes


class Task:
    name: str
    has_target = False  # it predicts `target`; otherwise its output has the shape of its input
    has_classes = False
    rebuilds_input = False
    may_see_target = False  # a table's `target` column stays among the inputs

    def check(self, decoded: Decoded, target: str | None) -> None:
        """Raise unless the data suits the task."""
        if self.has_target and target is None:
            names = choices([*decoded.factors, *decoded.columns])
            raise SamebitsError(
                f"{setting('train.task', self.name)} needs a target: set `target`. {names}"
            )

    def targets(
        self, decoded: Decoded, rows: np.ndarray, target: str | None, classes: list[Level]
    ) -> np.ndarray | None:
        """Return class numbers, a float64 matrix in the target's units, or None for the input."""
        return None


class Classify(Task):
    name, has_target, has_classes = "classify", True, True

    def targets(
        self, decoded: Decoded, rows: np.ndarray, target: str | None, classes: list[Level]
    ) -> np.ndarray:
        factor, indices = decoded.levels(str(target))
        return np.asarray(level_codes(factor.values, classes)[indices[rows]], np.int64)


class Regress(Task):
    name, has_target = "regress", True

    def targets(
        self, decoded: Decoded, rows: np.ndarray, target: str | None, classes: list[Level]
    ) -> np.ndarray:
        return decoded.numbers(str(target))[rows, None]


class Denoise(Task):
    name, may_see_target = "denoise", True

    def check(self, decoded: Decoded, target: str | None) -> None:
        if decoded.optional("clean") is None:
            others = choices(name for name in TASKS if name != self.name)
            raise SamebitsError(
                f"{setting('train.task', self.name)} cannot apply: only the generated shapes have "
                f"clean points. {others}"
            )

    def targets(
        self, decoded: Decoded, rows: np.ndarray, target: str | None, classes: list[Level]
    ) -> np.ndarray:
        return np.asarray(np.asarray(decoded.optional("clean"))[rows], np.float64)


class Reconstruct(Task):
    name, rebuilds_input = "reconstruct", True


CLASSIFY, REGRESS, RECONSTRUCT = Classify(), Regress(), Reconstruct()
TASKS = {task.name: task for task in (CLASSIFY, REGRESS, Denoise(), RECONSTRUCT)}


def task_named(name: object) -> Task:
    if not isinstance(name, str) or name not in TASKS:
        *others, last = TASKS
        raise SamebitsError(
            f"{setting('train.task')} is {name!r}. It must be {', '.join(others)} or {last}."
        )
    return TASKS[name]


def usual_task(decoded: Decoded, target: str | None) -> Task:
    """Return the task of a target for which none is set."""
    return CLASSIFY if target is None or target in decoded.factors else REGRESS
