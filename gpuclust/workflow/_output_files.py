"""Validates output paths, and writes files atomically."""

import contextlib
import os
import secrets
import shutil
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO


def _build_exists_error(path: Path) -> FileExistsError:
    return FileExistsError(f"{path} exists. To replace it, pass --overwrite (overwrite=True).")


def check_output_path(
    path: Path, suffixes: Collection[str], input_paths: Collection[Path], overwrite: bool
) -> None:
    """Raise an error unless `path` can be written without changing any of `input_paths`."""
    target = path.resolve()
    for input_path in input_paths:
        if target.exists() and target.samefile(input_path):
            raise ValueError(f"{path} is the input, which is never replaced. Choose another path.")
        if target.is_relative_to(input_path.resolve()):
            raise ValueError(f"{path} is inside the input {input_path}. Choose another directory.")
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot write {path}: it exists and is not a regular file.")
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"Cannot write {path}: its suffix must be one of {', '.join(suffixes)}.")
    if target.exists() and not overwrite:
        raise _build_exists_error(path)
    try:
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise type(error)(f"Cannot write {path}: {error.strerror}: {target.parent}") from None


def _move_exclusively(source: Path, target: Path) -> None:
    """Give `source` the name `target`, unless a file with that name has been created meanwhile."""
    try:
        target.hardlink_to(source)
    except OSError:  # `target` exists, or the file system has no hard links
        if target.exists():
            raise _build_exists_error(target) from None
        source.replace(target)


@contextlib.contextmanager
def open_atomically(path: Path, overwrite: bool) -> Iterator[BinaryIO]:
    """Yield a temporary file that becomes `path` on success, and is deleted on failure."""
    target = path.resolve()
    temporary_path = target.with_name(f".gpuclust-{secrets.token_hex(8)}.tmp")
    try:
        with temporary_path.open("xb") as file:
            if overwrite and target.exists():
                shutil.copymode(target, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        if overwrite:
            temporary_path.replace(target)
        else:
            _move_exclusively(temporary_path, target)
    finally:
        temporary_path.unlink(missing_ok=True)
