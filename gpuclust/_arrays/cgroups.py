"""The memory limits of this process's Linux control groups, in cgroup v1 and v2."""

import contextlib
import functools
import math
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

PROC_DIRECTORY = Path("/proc/self")
# cgroup v1 reports "no limit" as a number near 2**63.
_UNLIMITED_BYTES = 2**60
#: By file system type: the limit files, and the entries of `memory.stat` that cannot be reclaimed.
_LAYOUTS = {
    "cgroup": (("memory.limit_in_bytes",), ("total_rss", "total_shmem")),
    "cgroup2": (("memory.max", "memory.high"), ("anon", "shmem")),
}


class MemoryLimit(NamedTuple):
    """A cgroup's limit in bytes, and where to read its usage."""

    size: int
    stat_path: Path
    usage_keys: tuple[str, ...]

    def read_usage(self) -> int:
        """Return the bytes in use, without the page cache, which the kernel evicts on demand."""
        entries = (line.partition(" ") for line in _read_lines(self.stat_path))
        return sum(int(value) for key, _, value in entries if key in self.usage_keys)


def _read_lines(path: Path) -> list[str]:
    with contextlib.suppress(OSError):
        return path.read_text(errors="surrogateescape").splitlines()
    return []


def _unescape_path(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _find_directories() -> Iterator[tuple[str, Path]]:
    """Yield the file system type and directory of the process's memory cgroup and its ancestors."""
    memberships = {}
    for line in _read_lines(PROC_DIRECTORY / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            memberships["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _read_lines(PROC_DIRECTORY / "mountinfo"):
        mount, _, source = line.partition(" - ")
        if (file_system := source.partition(" ")[0]) not in memberships:
            continue
        root, mount_point = map(_unescape_path, mount.split()[3:5])
        membership = memberships[file_system]
        # A container's mount starts at its own cgroup, which its membership need not name.
        is_below_root = membership.is_relative_to(root) and ".." not in membership.parts
        relative = membership.relative_to(root) if is_below_root else PurePosixPath()
        for ancestor in relative, *relative.parents:
            yield file_system, Path(mount_point, ancestor)


@functools.cache
def find_memory_limits() -> tuple[MemoryLimit, ...]:
    """Return every finite memory limit that applies to this process."""
    limits = []
    for file_system, directory in _find_directories():
        names, usage_keys = _LAYOUTS[file_system]
        values = [line for name in names for line in _read_lines(directory / name)]
        size = min((int(value) for value in values if value.isdigit()), default=_UNLIMITED_BYTES)
        if size < _UNLIMITED_BYTES:
            limits.append(MemoryLimit(size, directory / "memory.stat", usage_keys))
    return tuple(limits)


def get_available_bytes(requested_bytes: float = math.inf) -> float:
    """Return the bytes that the cgroups still allow. Small requests skip reading the usage."""
    available: float = math.inf
    for limit in find_memory_limits():
        usage = limit.read_usage() if requested_bytes > limit.size / 64 else 0
        available = min(available, max(limit.size - usage, 0))
    return available
