"""The emulator's exceptions."""


class UnsupportedPtxError(NotImplementedError):
    """The PTX uses something that the emulator does not model."""


class KernelFaultError(RuntimeError):
    """A running kernel did something that is an error, or undefined, on a GPU."""
