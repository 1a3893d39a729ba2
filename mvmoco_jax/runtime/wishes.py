"""What a host would like to do next, and how all hosts come to do the same."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from mvmoco_jax.runtime.devices import Devices, place


class Wishes(NamedTuple):
    """Clocks and signals differ between hosts. Of each field, the highest value wins."""

    signal_number: int = 0
    save: bool = False
    seconds_per_step: float = 0.0


class Ballot:
    def __init__(self, devices: Devices, wishes: Callable[[], Wishes]) -> None:
        self._devices, self._wishes = devices, wishes
        self._highest = devices.jit(lambda rows: rows.max(axis=0))

    def cast(self) -> Callable[[], Wishes]:
        """Gives a function that reads the outcome.

        The vote goes through the devices. Cast before a dispatch and read after it, it stalls none.
        """
        if jax.process_count() == 1:
            return self._wishes
        rows = np.tile(np.array(self._wishes(), np.float32), (self._devices.count, 1))
        highest = self._highest(place(rows, self._devices.split))

        def outcome() -> Wishes:
            signal_number, save, seconds_per_step = np.asarray(highest).tolist()
            return Wishes(int(signal_number), bool(save), seconds_per_step)

        return outcome
