"""Constants whose best value depends on the device."""

from typing import NamedTuple

from gpuclust._arrays.transfers import is_on_gpu


class Tuning[ValueT](NamedTuple):
    """A block size, threshold or split count for each device. It must not affect results."""

    cpu: ValueT
    gpu: ValueT

    def get_for(self, array: object) -> ValueT:
        """Return the value for the device that holds `array`."""
        return self.gpu if is_on_gpu(array) else self.cpu
