"""TensorBoard's event records.

Its writers append from a thread, which a bucket refuses and whose death on a full disk hangs a
run, and importing tensorboardX loads PyTorch. The numbers are those of `event.proto`.
"""

import struct
import time
from collections.abc import Mapping

import google_crc32c

_VARINT, _DOUBLE, _BYTES, _FLOAT = 0, 1, 2, 5


def header(first_step: int) -> bytes:
    """Opens a file, whose steps replace those that earlier files hold from `first_step` on."""
    version, restart = _field(3, _BYTES, b"brain.Event:2"), _field(1, _VARINT, _varint(1))
    return _event(0, version) + _event(first_step, _field(7, _BYTES, restart))


def scalars(step: int, values: Mapping[str, float]) -> bytes:
    tagged = (
        _field(1, _BYTES, name.encode()) + _field(2, _FLOAT, struct.pack("<f", value))
        for name, value in values.items()
    )
    return _event(step, _field(5, _BYTES, b"".join(_field(1, _BYTES, each) for each in tagged)))


def _event(step: int, content: bytes) -> bytes:
    clock = _field(1, _DOUBLE, struct.pack("<d", time.time()))
    event = clock + _field(2, _VARINT, _varint(step)) + content
    return _checked(struct.pack("<Q", len(event))) + _checked(event)


def _field(number: int, kind: int, value: bytes) -> bytes:
    return _varint(number << 3 | kind) + (_varint(len(value)) if kind == _BYTES else b"") + value


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _checked(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
