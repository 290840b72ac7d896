"""Directories that tests read."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
STORED_MODELS = ROOT / "tests" / "common" / "stored_models"
#: Public data sets and R's results. They are outside the repository, so tests skip without them.
DATA = ROOT.parent / "shared" / "data"
REFERENCE = DATA / "reference"
