"""Prints a contest as a Markdown table."""

from collections.abc import Mapping, Sequence

from benchmarks.contest import Result


def show(title: str, results: Sequence[Result], **columns: Sequence[str]) -> None:
    """Times are of one step. The ratio is to the first row: above 1, that row is faster."""
    table: Mapping[str, Sequence[str]] = {
        "": [result.entry.name for result in results],
        "median ms": [f"{1e3 * result.median:,.1f}" for result in results],
        "spread": [f"{1e3 * min(r.seconds):,.1f} to {1e3 * max(r.seconds):,.1f}" for r in results],
        "ratio": [f"{result.median / results[0].median:.3f}" for result in results],
        "peak GB": [f"{result.peak_bytes / 1e9:.1f}" for result in results],
        **{name.replace("_", " "): cells for name, cells in columns.items()},
    }
    widths = [max(map(len, [name, *cells])) for name, cells in table.items()]
    print(f"\n{title}\n")
    for row in [list(table), ["-" * width for width in widths], *zip(*table.values(), strict=True)]:
        print("|", " | ".join(map(str.ljust, row, widths)), "|", flush=True)
