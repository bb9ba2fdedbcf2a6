import os
import sys
from importlib import import_module

from samebits.base.patching import when_imported

sys.modules.update(dict.fromkeys(os.environ.get("IMITATED_ABSENT", "").split()))
when_imported("torch", lambda _: import_module("tests.card.operations").install())
when_imported("samebits.mode.kernels.cuda", lambda _: import_module("tests.card.kernels").install())
