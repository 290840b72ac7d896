"""`cupy.cuda`: devices and streams."""

import threading
from dataclasses import dataclass

from .counters import counters

INVALID_DEVICE = 101


@dataclass
class Machine:
    """The hardware that the fake CuPy reports. Tests may patch it."""

    compute_capability: str = "75"
    device_count: int = 1
    memory_bytes: int = 8 * 2**30


class Selection(threading.local):
    device_id = 0


machine, selection = Machine(), Selection()


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA runtime error {status}")
        self.status = status


class OutOfMemoryError(MemoryError):
    pass


def select_device(device):
    selection.device_id = check_device_id(device)


def check_device_id(device_id):
    if not 0 <= device_id < machine.device_count:
        raise CUDARuntimeError(INVALID_DEVICE)
    return device_id


def record_synchronization():
    counters.synchronizations += 1


class Device:
    def __init__(self, device=None):
        self._id = selection.device_id if device is None else int(device)
        self._outer_ids = []

    def __int__(self):
        return self._id

    def __eq__(self, other):
        return isinstance(other, Device) and self._id == other._id

    __hash__ = None

    def __enter__(self):
        self._outer_ids.append(selection.device_id)
        return self.use()

    def __exit__(self, *_error):
        selection.device_id = self._outer_ids.pop()

    @property
    def id(self):
        return self._id

    @property
    def compute_capability(self):
        check_device_id(self._id)
        return machine.compute_capability

    @property
    def mem_info(self):
        return machine.memory_bytes - counters.live_bytes, machine.memory_bytes

    def use(self):
        select_device(self._id)
        return self

    def synchronize(self):
        record_synchronization()


class Stream:
    """All operations run synchronously, so all streams are equivalent."""

    def __init__(self, null=False, non_blocking=False):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *_error):
        pass

    def synchronize(self):
        record_synchronization()


def get_device_properties(device):
    major, minor = divmod(int(Device(device).compute_capability), 10)
    return {
        "name": b"Emulated GPU",
        "major": major,
        "minor": minor,
        "multiProcessorCount": 4,
        "totalGlobalMem": machine.memory_bytes,
    }


CUDA = {
    "Device": Device,
    "Stream": Stream,
    "get_current_stream": lambda: Stream(),  # noqa: PLW0108
    "get_device_id": lambda: selection.device_id,
    "is_available": lambda: machine.device_count > 0,
}
RUNTIME = {
    "CUDARuntimeError": CUDARuntimeError,
    "deviceSynchronize": record_synchronization,
    "driverGetVersion": lambda: 13000,
    "getDevice": lambda: selection.device_id,
    "getDeviceCount": lambda: machine.device_count,
    "getDeviceProperties": get_device_properties,
    "memGetInfo": lambda: Device().mem_info,
    "runtimeGetVersion": lambda: 13000,
    "setDevice": select_device,
}
