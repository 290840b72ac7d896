"""Packs dependencies and data for a GPU machine without a network, and unpacks them there."""

import lzma
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BUNDLE = Path("gpu-bundle").resolve()
UNPACKED = Path(".cache/gpu").resolve()
PACKAGES, DATA, CACHES = UNPACKED / "packages", UNPACKED / "data", UNPACKED / "caches"
LOCKED_PACKAGES = "numba-cuda-mlir", "cuda-pathfinder"
PEER_PACKAGES = "flashlib", "torchdr"
# Most of the compiler's wheel is one x86 library, which this filter shrinks by a third.
X86_FILTERS = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "dict_size": 2**26}]
FAST_FILTERS = [{"id": lzma.FILTER_LZMA2, "preset": 2}]


def pack_directory(directory, archive_path, filters=None):
    with (
        lzma.open(archive_path, "w", filters=filters) as stream,
        tarfile.open(fileobj=stream, mode="w") as archive,
    ):
        archive.add(directory, directory.name)


def pack_packages(python_version):
    pins = [line.split()[0] for line in Path("requirements.lock").read_text().splitlines()]
    pins = [pin for pin in pins if pin.partition("==")[0] in LOCKED_PACKAGES]
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary, PACKAGES.name)
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
        platform = ["--python-version", python_version, "--platform", "manylinux_2_28_x86_64"]
        subprocess.check_call([*install, *platform, "--target", directory, *pins, *PEER_PACKAGES])
        pack_directory(directory, BUNDLE / "packages.tar.xz", X86_FILTERS)


def pack_images(images):
    import numpy as np

    from bench.data import load_dataset

    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary, DATA.name)
        directory.mkdir()
        for suffix, array in zip(("", "-labels"), load_dataset(f"{images}784"), strict=True):
            np.save(directory / f"{images}784{suffix}.npy", array.astype(np.uint8))
        pack_directory(directory, BUNDLE / f"{images}.tar.xz")


def make_bundle(python_version):
    """Write an archive of packages, and one of each image set. Any of the latter may be omitted."""
    from bench.data import IMAGE_SETS

    BUNDLE.mkdir(exist_ok=True)
    pack_packages(python_version)
    for images in IMAGE_SETS:
        pack_images(images)
    for path in sorted(BUNDLE.iterdir()):
        print(f"{path.name}: {path.stat().st_size / 2**20:.1f} MiB")


def unpack_archive(path):
    marker = UNPACKED / f"{path.name}-{path.stat().st_size}"
    if not marker.exists():
        with tarfile.open(path) as archive:
            archive.extractall(UNPACKED, filter="data")
        marker.touch()


def unpack_bundle():
    """Unpack every archive that is new, and return the environment variables that point to them."""
    for directory in PACKAGES, DATA, CACHES:
        directory.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor() as executor:
        list(executor.map(unpack_archive, BUNDLE.glob("*.tar.xz")))
    return {
        "GPUCLUST_BENCH_DATA": str(DATA),
        "GPUCLUST_CACHE_DIR": str(CACHES / "gpuclust"),
        "CUPY_CACHE_DIR": str(CACHES / "cupy"),
    }


def list_unpacked_images():
    return sorted(path.name.removesuffix("784.npy") for path in DATA.glob("*784.npy"))
