"""A CUDA array of a library other than CuPy."""


class ForeignArray:
    """Another library's CUDA array."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()
