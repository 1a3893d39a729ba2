"""A ViT's positions, for any number of tokens."""

from typing import Any

import numpy as np


def sines(rows: int, columns: int, side: int, features: int) -> np.ndarray:
    """Sines and cosines of each token's row and column, `[rows, columns, features]`.

    A crop of another size than `side` tokens is stretched over the same range.
    """
    frequencies = 10_000.0 ** -np.linspace(0, 1, features // 4, endpoint=False)
    places = ((np.arange(count) + 0.5) * side / count - 0.5 for count in (rows, columns))
    angles = (place[..., None] * frequencies for place in np.meshgrid(*places, indexing="ij"))
    waves = [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
    return np.concatenate(waves, axis=-1, dtype=np.float32)


def sine_table(side: int, features: int) -> np.ndarray:
    """The same as timm stores it: `[1, 1 + side², features]`, with zeros for the class token."""
    table = sines(side, side, side, features).reshape(1, -1, features)
    return np.pad(table, [(0, 0), (1, 0), (0, 0)])


def resampled(grid: Any, rows: int, columns: int, antialias: bool) -> Any:
    """Learned positions `[side, side, features]` as PyTorch's bicubic resize gives them."""
    side, _, features = grid.shape
    tall = _bicubic(side, rows, antialias) @ grid.reshape(side, -1)
    return _bicubic(side, columns, antialias) @ tall.reshape(rows, side, features)


def _bicubic(source: int, size: int, antialias: bool) -> np.ndarray:
    """The `[size, source]` matrix. PyTorch has another kernel and border when it antialiases."""
    stride, reach = source / size, 0 if antialias else 2
    entries = np.arange(-reach, source + reach)
    distance = np.abs((np.arange(size)[:, None] + 0.5) * stride - 0.5 - entries)
    x, a = (distance / max(stride, 1), -0.5) if antialias else (distance, -0.75)
    near, far = ((a + 2) * x - a - 3) * x**2 + 1, a * (((x - 5) * x + 8) * x - 4)
    weights = np.select([x < 1, x < 2], [near, far]) @ np.eye(source)[entries.clip(0, source - 1)]
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)
