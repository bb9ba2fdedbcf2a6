"""The exact form of each operation that is not safe as torch runs it, one family a file."""

import pkgutil
from importlib import import_module

from samebits.mode.rules.registry import Rule, rule_for

__all__ = ["Rule", "rule_for"]

for _module in pkgutil.iter_modules(__path__):  # importing them fills the table
    import_module(f"{__name__}.{_module.name}")
