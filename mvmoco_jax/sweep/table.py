"""A sweep's scores, as Markdown and as CSV."""

import io
import re
import statistics
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from mvmoco_jax.evaluate.protocols import QUICK
from mvmoco_jax.evaluate.scores import Results
from mvmoco_jax.evaluate.summary import SCORE_NAMES
from mvmoco_jax.tables import write_rows
from mvmoco_jax.terminal import duration, printable


class Outcome(NamedTuple):
    seed: int
    workdir: str
    results: Results | None = None  # None until it is finished
    seconds: float | None = None  # of training
    failure: str = ""
    fingerprint: str = ""  # of its data


def values(cell: Sequence[Outcome], score: str, untrained: bool = False) -> list[float]:
    finished = (each.results for each in cell if each.results)
    found = ((results["untrained"] if untrained else results)[score] for results in finished)
    return [value for value in found if value is not None]


def mean(numbers: Sequence[float]) -> float | None:
    return statistics.fmean(numbers) if numbers else None


def deviation(numbers: Sequence[float]) -> float | None:
    return statistics.stdev(numbers) if len(numbers) > 1 else None


class Table(NamedTuple):
    axes: list[str]
    protocol: str
    cells: dict[tuple[str, ...], list[Outcome]]  # by their labels

    @property
    def scores(self) -> list[str]:
        """Without labels, only the effective rank."""
        outcomes = [each for cell in self.cells.values() for each in cell]
        if values(outcomes, "effective_rank") and not values(outcomes, "knn_top1"):
            return ["effective_rank"]
        return ["knn_top1", "linear_top1"] + ([] if self.protocol == QUICK else ["top1", "top5"])

    def _seeds(self, cell: Sequence[Outcome]) -> int:
        """How many stand behind every score."""
        return min(len(values(cell, score)) for score in self.scores)

    def markdown(self) -> str:
        titles = [*self.axes, *(SCORE_NAMES[score] for score in self.scores)]
        rows = [[*titles, "at the start", "seeds", "training time", "note"]]
        for labels, cell in self.cells.items():
            scores = [_spread(values(cell, score)) for score in self.scores]
            start = [mean(values(cell, score, untrained=True)) for score in self.scores]
            seconds = _seconds(cell)
            rows.append(
                [
                    *labels,
                    *scores,
                    " / ".join(f"{value:.1f}" for value in start if value is not None),
                    str(self._seeds(cell)),
                    duration(statistics.fmean(seconds)) if seconds else "",
                    _note(cell),
                ]
            )
        header, *lines = (f"| {' | '.join(map(_plain, row))} |" for row in rows)
        data = {
            each.results["data"] for cell in self.cells.values() for each in cell if each.results
        }
        caption = f"Mean ± standard deviation over seeds; protocol {self.protocol}"
        caption += "".join(f"; {name}" for name in sorted(data))
        return "\n".join(
            [f"{_plain(caption)}.", "", header, "|---" * len(rows[0]) + "|", *lines, ""]
        )

    def summary_csv(self) -> str:
        titles = [f"{s}_{kind}" for s in self.scores for kind in ("mean", "deviation", "at_start")]
        rows: list[list[Any]] = [[*self.axes, *titles, "seeds", "training_seconds", "note"]]
        for labels, cell in self.cells.items():
            row: list[Any] = [*labels]
            for score in self.scores:
                found = values(cell, score)
                row += [mean(found), deviation(found), mean(values(cell, score, untrained=True))]
            rows.append([*row, self._seeds(cell), mean(_seconds(cell)), _note(cell)])
        return _csv(rows)

    def runs_csv(self) -> str:
        titles = [*self.axes, "seed", *self.scores, "training_seconds", "workdir", "note"]
        rows: list[list[Any]] = [titles]
        for labels, cell in self.cells.items():
            for each in cell:
                scores = (mean(values([each], score)) for score in self.scores)
                note = each.failure or _note([each])
                rows.append([*labels, each.seed, *scores, each.seconds, each.workdir, note])
        return _csv(rows)


def _seconds(cell: Sequence[Outcome]) -> list[float]:
    return [each.seconds for each in cell if each.seconds is not None]


def _spread(numbers: Sequence[float]) -> str:
    parts = (mean(numbers), deviation(numbers))
    return " ± ".join(f"{part:.1f}" for part in parts if part is not None)


def _note(cell: Sequence[Outcome]) -> str:
    """A collapsed run counts in the mean, and the others cannot."""
    counts = {
        "collapsed": sum(bool(each.results and each.results["collapsed"]) for each in cell),
        "failed": sum(bool(each.failure) for each in cell),
        "unfinished": sum(not each.results and not each.failure for each in cell),
    }
    return ", ".join(f"{count} {name}" for name, count in counts.items() if count)


def _plain(text: str) -> str:
    """An underscore inside a word means nothing to Markdown, and stays as it is."""
    return re.sub(r"[\\`*\[\]<>|&$~]|\b_|_\b", r"\\\g<0>", printable(" ".join(text.split())))


def _csv(rows: Iterable[Iterable[Any]]) -> str:
    rounded = ([round(x, 3) if isinstance(x, float) else x for x in row] for row in rows)
    write_rows(text := io.StringIO(), rounded)
    return text.getvalue()
