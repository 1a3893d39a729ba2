"""The page's pictures, as data URLs."""

import base64
import io
from collections.abc import Mapping, Sequence

from PIL import Image

from mvmoco_jax.data.pixels import Pixels

PALETTE = (
    "#4269d0", "#e08a00", "#e0503c", "#2a9d8f", "#3ca951",
    "#e377b0", "#a463f2", "#5aa9e6", "#9c6b4e", "#777777",
)  # fmt: skip

Curve = tuple[Sequence[float], Sequence[float]]


def _url(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def image_url(pixels: Pixels) -> str:
    """Shows the first three channels, or the first alone."""
    content, channels = io.BytesIO(), [0, 1, 2] if pixels.shape[-1] >= 3 else 0
    Image.fromarray(pixels[..., channels]).save(content, "JPEG", quality=85)
    return _url("jpeg", content)


def axis_limits(values: Sequence[float], are_percent: bool) -> tuple[float, float]:
    """Wide enough that a small change looks small."""
    low, high = min(values), max(values)
    least = 20 if are_percent else max(abs(low), abs(high), 1e-6) / 2
    margin = max(1.1 * (high - low), least) / 2
    middle = (low + high) / 2
    middle = min(max(middle, margin - 1), 101 - margin) if are_percent and margin < 51 else middle
    return middle - margin, middle + margin


def chart_url(curves: Mapping[int, Curve], are_percent: bool) -> str:
    """Curves by their run's number. The page names them, so no user's text is drawn."""
    from matplotlib.figure import Figure  # slow to import

    figure, content = Figure(figsize=(3.6, 2.3), layout="constrained"), io.BytesIO()
    axes = figure.add_subplot(xlabel="epoch")
    for run, (epochs, values) in curves.items():
        marker = "o" if len(epochs) < 25 else ""
        axes.plot(epochs, values, color=PALETTE[run % len(PALETTE)], marker=marker, ms=3, lw=1.4)
    axes.set_ylim(axis_limits([y for _, ys in curves.values() for y in ys], are_percent))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.savefig(content, format="png", dpi=160)
    return _url("png", content)
