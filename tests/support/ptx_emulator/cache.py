"""A file cache keyed by a hash of the inputs."""

import hashlib
import tempfile
from pathlib import Path

from tests.support.paths import ROOT

CACHE_DIRECTORY = ROOT / ".cache" / "emulator"


def get_cached_file(inputs, suffix, make):
    """Return the file for the strings `inputs`, calling `make(path)` first if it is missing."""
    digest = hashlib.sha256("\0".join(inputs).encode()).hexdigest()[:32]
    path = CACHE_DIRECTORY / f"{digest}{suffix}"
    if not path.exists():
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        # Other processes may be creating the same file, so it is replaced atomically.
        with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as temporary:
            temporary_path = Path(temporary) / path.name
            make(temporary_path)
            temporary_path.replace(path)
    return path
