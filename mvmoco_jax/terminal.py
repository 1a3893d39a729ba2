"""Lines and bars for a person to read."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from rich.console import Console
from rich.progress import track

SECONDS_BETWEEN_LINES = 15
_LISTED = 5

T = TypeVar("T")


def printable(text: str) -> str:
    """A file's name may hold bytes that are no text, or codes that a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(text: str) -> None:
    """Prints above a live bar, and at once when the output is a file."""
    print(printable(text), flush=True)


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} s"


def tracked(images: Iterable[T], total: int, verb: str) -> Iterator[T]:
    """Shows a bar on a terminal, and a plain line now and then anywhere else."""
    console = Console()
    if total and console.is_interactive:
        yield from track(images, f"{verb} {total:,} images", total, console=console, transient=True)
        return
    next_line = time.monotonic() + SECONDS_BETWEEN_LINES
    for done, image in enumerate(images, start=1):
        if time.monotonic() >= next_line:
            say(f"{verb} images: {done:,}/{total:,}")
            next_line = time.monotonic() + SECONDS_BETWEEN_LINES
        yield image


def describe_skipped(skipped: Mapping[str, str], most: int | None = _LISTED) -> str:
    lines = [f"  {name}: {cause}" for name, cause in list(skipped.items())[:most]]
    rest = [f"  and {len(skipped) - len(lines):,} more"] * (len(lines) < len(skipped))
    return "\n".join([f"Skipped {len(skipped):,} unreadable:", *lines, *rest])
