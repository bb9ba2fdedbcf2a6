"""Python imports this as it starts, in each process that a script under `samebits run` starts."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec

_own = sys.modules.pop(__name__)
sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
if find_spec(__name__):  # the one that this hides
    import_module(__name__)
sys.modules.setdefault(__name__, _own)

if (_entry := os.environ.pop("SAMEBITS_RUN", None)) and find_spec("torch"):
    try:
        import_module("samebits.run.process").enter_child(_entry)
    except Exception as error:  # Python would print it, and run on outside the mode
        print(f"error: {sys.executable} cannot enter the exact mode: {error}", file=sys.stderr)
        os._exit(1)
