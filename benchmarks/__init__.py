"""Speed and memory, as ratios measured in one run. docs/performance.md has the figures."""

import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(REPOSITORY / "src"))  # a bare GPU host has not installed samebits
