"""Hosts must take the same steps and save the same ones, though their clocks and signals differ."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from mvmoco_jax.distributed.mesh import Devices, place


class HostStatus(NamedTuple):
    """All hosts act on each field's highest value."""

    signal_number: int = 0
    save: bool = False
    seconds_per_step: float = 0.0


class StatusExchange:
    def __init__(self, devices: Devices, own_status: Callable[[], HostStatus]) -> None:
        self._devices, self._own_status = devices, own_status
        self._highest = devices.jit(lambda rows: rows.max(axis=0))

    def start(self) -> Callable[[], HostStatus]:
        """Gives a function that reads the result.

        It goes through the devices. Started before a dispatch and read after it, it stalls none.
        """
        if jax.process_count() == 1:
            return self._own_status
        rows = np.tile(np.array(self._own_status(), np.float32), (self._devices.count, 1))
        highest = self._highest(place(rows, self._devices.split))

        def result() -> HostStatus:
            signal_number, save, seconds_per_step = np.asarray(highest).tolist()
            return HostStatus(int(signal_number), bool(save), seconds_per_step)

        return result
