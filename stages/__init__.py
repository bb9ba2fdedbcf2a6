"""One script a stage of dvc.yaml, run as `python -m stages.NAME`."""

import sys
from pathlib import Path

# A queued or --temp experiment runs in a copy of the project. It must import that copy's
# library, not the live one that an editable install points at.
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))
