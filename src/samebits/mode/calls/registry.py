"""The table of torch's functions that the mode replaces."""

from collections.abc import Callable
from typing import Any, TypeVar

Replacement = TypeVar("Replacement", bound=Callable[..., Any])

REPLACEMENTS: dict[Callable[..., Any], Callable[..., Any]] = {}


def replaces(*originals: Callable[..., Any]) -> Callable[[Replacement], Replacement]:
    """Register a function with the parameters of `originals`. Autograd derives its gradient."""

    def register(function: Replacement) -> Replacement:
        REPLACEMENTS.update(dict.fromkeys(originals, function))
        return function

    return register
