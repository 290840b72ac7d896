"""The primitives for an item that one thread runs, on either target."""

from gpuclust_kernels.runtime.primitives import Scalar


def get_item_thread() -> Scalar:
    return 0


def get_item_thread_count() -> Scalar:
    return 1


def sum_item_threads(value: Scalar) -> Scalar:
    return value


def sync_item_threads() -> None:
    pass
