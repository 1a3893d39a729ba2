"""Lines and bars for a person to read. When nobody reads any more, the work goes on."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import Progress

SECONDS_BETWEEN_LINES = 15
_LISTED = 5

T = TypeVar("T")


class _Lenient:
    """Drops what cannot be written, as to a closed pipe or a terminal that has hung up."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> None:
        self._call("write", text)

    def flush(self) -> None:
        self._call("flush")

    def isatty(self) -> bool:
        return bool(self._call("isatty"))

    @property
    def encoding(self) -> str:
        return getattr(self._stream, "encoding", None) or "utf-8"

    def _call(self, method: str, *arguments: str) -> Any:
        with suppress(OSError, ValueError):
            return self._stream and getattr(self._stream, method)(*arguments)
        return None


def console() -> Console:
    # While a bar is shown, `sys.stdout` is rich's proxy for the real one.
    stream: Any = _Lenient(getattr(sys.stdout, "rich_proxied_file", sys.stdout))
    return Console(file=stream)


def printable(text: str) -> str:
    """A file's name may hold bytes that are no text, or codes that a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(text: str, *, error: bool = False) -> None:
    """Prints above a live bar, and at once when the output is a file."""
    stream = _Lenient(sys.stderr if error else sys.stdout)
    line = printable(text).encode(stream.encoding, "backslashreplace").decode(stream.encoding)
    stream.write(f"{line}\n")
    stream.flush()


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} s"


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Gives a function that takes how much is done.

    A terminal shows a bar, and any other output gets a plain line now and then.
    """
    if total and (screen := console()).is_interactive:
        with Progress(console=screen, transient=True) as bar:
            task = bar.add_task(title, total=total)
            yield lambda done: bar.update(task, completed=done)
        return
    next_line = time.monotonic() + SECONDS_BETWEEN_LINES

    def report(done: int) -> None:
        nonlocal next_line
        if time.monotonic() >= next_line:
            say(f"{title}: {done / total:.0%}")
            next_line = time.monotonic() + SECONDS_BETWEEN_LINES

    yield report


def tracked(images: Iterable[T], total: int, verb: str) -> Iterator[T]:
    with progress(f"{verb} {total:,} images", total) as report:
        for done, image in enumerate(images, start=1):
            report(done)
            yield image


def first_few(names: Sequence[str]) -> str:
    rest = len(names) - _LISTED
    return ", ".join(names[:_LISTED]) + f" and {rest:,} more" * (rest > 0)


def describe_skipped(skipped: Mapping[str, str], most: int | None = _LISTED) -> str:
    lines = [f"  {name}: {cause}" for name, cause in list(skipped.items())[:most]]
    rest = [f"  and {len(skipped) - len(lines):,} more"] * (len(lines) < len(skipped))
    return "\n".join([f"Skipped {len(skipped):,} unreadable:", *lines, *rest])
