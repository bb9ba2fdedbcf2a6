"""The functions that a model's file may define beside `build`, and the options that each gets."""

import inspect
import symtable
from collections.abc import Callable, Iterator, Mapping
from difflib import get_close_matches
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from torch import nn

from samebits.base.errors import SamebitsError, choices
from samebits.base.spelling import either, setting
from samebits.nn.model_file import ModelFile

Hooks = dict[str, Callable[..., Any]]

# What each is always given. Its further parameters are options.
ARGUMENTS = {
    "build": ("inputs", "outputs"),
    "loss": ("outputs", "targets"),
    "optimizer": ("model",),
    "schedule": ("step", "steps"),
    "augment": ("inputs",),
    "metrics": ("outputs", "targets"),
    "encode": ("model", "inputs"),
    "decode": ("model", "codes"),
}
# A file that calls one of these itself would have it applied twice.
_OF_TRAINING = ("optimizer", "schedule", "augment")
_OTHER_WORDS = {
    "loss": ("loss", "criterion", "objective"),
    "optimizer": ("optim",),
    "schedule": ("sched",),
    "augment": ("augment", "transform"),
    "metrics": ("metric",),
    "encode": ("encode", "embed"),
}


def find_hooks(code: ModelFile, module: ModuleType) -> tuple[Hooks, list[str]]:
    """Return the functions that will be used, and a notice for each near miss."""
    names = {name: value for name, value in vars(module).items() if callable(value)}
    if "build" not in names:
        raise SamebitsError(
            f"{code.shown} has no function `build`. "
            "Add `def build(inputs, outputs)`, which returns an nn.Module."
        )
    used = set(_globals_read(symtable.symtable(code.source, str(code.path), "exec")))
    hooks, notices = {}, []
    for name, value in names.items():
        meant = name if name in ARGUMENTS else _near_miss(name)
        signature = f"`def {meant}({', '.join(ARGUMENTS.get(meant, ()))})`"
        if name in ("build", "loss"):
            hooks[name] = value
        elif name in _OF_TRAINING and name in used:
            notices.append(f"{code.shown} uses `{name}` itself, so training does not call it too.")
        elif name in ARGUMENTS and _takes(value, len(ARGUMENTS[name])):
            hooks[name] = value
        elif meant and name not in used and (name == meant or meant not in names):
            is_own = getattr(value, "__module__", "").startswith(module.__name__)
            is_own_function = is_own and not inspect.isclass(value)
            if name == meant or isinstance(value, nn.Module) or is_own_function:
                notices.append(
                    f"`{name}` in {code.shown} is not called. For that, write {signature}."
                )
    return hooks, notices


def ignored_methods(code: ModelFile, network: nn.Module) -> list[str]:
    """Return a notice for each of Lightning's methods that the network has."""
    others = {"configure_optimizers": "optimizer", "training_step": "loss"}
    return [
        f"the method `{method}` in {code.shown} is not called. Beside `build`, write "
        f"`def {name}({', '.join(ARGUMENTS[name])})`."
        for method, name in others.items()
        if hasattr(network, method)
    ]


def bind_options(code: ModelFile, hooks: Hooks, options: Mapping[str, Any]) -> Hooks:
    """Return the hooks, each bound to the options that it names, or to all with `**options`."""
    named = {name: option_names(name, function) for name, function in hooks.items()}
    known = sorted({key for keys in named.values() for key in keys} - {"model"} | {*named["build"]})
    for key in options:
        if key not in known and "**" not in known:
            raise SamebitsError(
                f"{setting('train.options')}.{key}: {code.shown} takes no such option. "
                + (choices(known, key) if known else "It takes none.")
                + either(f" Remove it with -S '~train.options.{key}'.", "")
            )
    bound: Hooks = {}
    for name, keys in named.items():
        taken = {key: value for key, value in options.items() if key in keys or "**" in keys}
        bound[name] = partial(hooks[name], **taken)
    return bound


def option_names(name: str, function: Callable[..., Any]) -> list[str]:
    """Return the parameters after the hook's own arguments, and `**` if it takes any keyword."""
    if name not in ("build", "loss") and not isinstance(function, FunctionType | partial):
        return []  # an object such as a transform has had its options
    return [
        "**" if parameter.kind is parameter.VAR_KEYWORD else key
        for key, parameter in list(_signature(function).parameters.items())[len(ARGUMENTS[name]) :]
    ]


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(function.forward if isinstance(function, nn.Module) else function)


def _takes(function: Callable[..., Any], count: int) -> bool:
    try:
        _signature(function).bind_partial(*range(count))
    except (TypeError, ValueError):
        return False
    return not inspect.isclass(function)


def _near_miss(name: str) -> str:
    for hook, words in _OTHER_WORDS.items():
        if any(word in name.lower() for word in words):
            return hook
    return next(iter(get_close_matches(name.lower(), ARGUMENTS, 1, 0.8)), "")


def _globals_read(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced())
    for child in table.get_children():
        yield from _globals_read(child)
