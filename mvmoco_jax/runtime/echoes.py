"""Orbax raises a failure once, and also prints a traceback for each array then in flight."""

import logging
import sys
from functools import cache


@cache
def hush_echoes() -> None:
    """They come from other threads and from the collector, at any later time, so this stays."""
    usual = sys.unraisablehook
    sys.unraisablehook = lambda event: (
        None if str(event.exc_value) == "Event loop is closed" else usual(event)
    )
    for name in ("absl", "asyncio"):
        logging.getLogger(name).addFilter(_is_news)


def _is_news(line: logging.LogRecord) -> bool:
    text = f"{line.getMessage()} {line.exc_info}"
    is_echo = any(word in text for word in ("orbax", "tensorstore", "OCDBT", "_SignalingThread"))
    return line.levelno < logging.ERROR or not is_echo
