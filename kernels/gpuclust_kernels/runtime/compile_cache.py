"""Compiled code on disk, keyed by a hash of all inputs to the compilation."""

import contextlib
import functools
import hashlib
import os
import sys
import uuid
from collections.abc import Callable
from pathlib import Path

from gpuclust_kernels.runtime.forking import delay_forks

_DIGEST_BYTES = 32


def get_directory() -> Path:
    """Return the cache directory, which need not exist or be writable."""
    if configured := os.environ.get("GPUCLUST_CACHE_DIR"):
        return Path(configured)
    # Path.expanduser raises for a user with no home, as in many containers.
    default = os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(os.environ.get("XDG_CACHE_HOME") or default, "gpuclust")


@functools.cache
def _hash_backend_source(target: str) -> str:
    runtime = Path(__file__).parent
    # `iterdir` raises an error if the directory has moved; `glob` would match nothing.
    sources = sorted((runtime.parent / "backends" / target).iterdir())
    # Tiles are excluded: like any kernel, they are identified by their fingerprints.
    files = [path for path in sources if path.suffix == ".py" and path.stem != "tile"]
    files += [runtime / "function_cloner.py", runtime / "single_thread.py"]
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def make_key(target: str, name: str, *inputs: object) -> str:
    """Return an entry's key, which also covers the backend's source and the Python version."""
    text = repr((_hash_backend_source(target), sys.implementation.cache_tag, inputs))
    return f"{target}_{name}_{hashlib.sha256(text.encode()).hexdigest()[:32]}"


def get_or_build(cache_key: str, build: Callable[[], bytes]) -> bytes:
    """Return an entry, building and storing it if it is missing or corrupt."""
    path = get_directory() / cache_key
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        if hashlib.sha256(content).digest() == digest:
            return content
    with delay_forks():
        content = build()
        with contextlib.suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            temporary_path = path.with_suffix(f".{uuid.uuid4().hex}")
            temporary_path.write_bytes(hashlib.sha256(content).digest() + content)
            temporary_path.replace(path)
    return content
