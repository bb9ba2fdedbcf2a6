"""One script a stage of dvc.yaml, run as `python -m stages.NAME`."""

import atexit
import gc
import sys
from pathlib import Path

# A queued or --temp experiment runs in a copy of the project. It must import that copy's
# library, not the live one that an editable install points at.
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))

# Importing torch makes objects that live to the end. Searching them for garbage, as they are made
# and again at exit, would take a third of a short stage's time.
gc.set_threshold(200_000)
atexit.register(gc.freeze)
