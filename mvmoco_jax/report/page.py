"""Gathers what the runs have so far, and fills the template."""

import base64
import hashlib
from collections.abc import Sequence
from fnmatch import filter as matching
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from mvmoco_jax.config.fields import flatten
from mvmoco_jax.distributed.sharing import sharing_accelerators
from mvmoco_jax.errors import UserError
from mvmoco_jax.evaluate import summary
from mvmoco_jax.evaluate.classifier import StoredClassifier
from mvmoco_jax.evaluate.stored import own_dataset
from mvmoco_jax.files import PathLike, atomic_write
from mvmoco_jax.inference.outputs import output_path
from mvmoco_jax.report import samples
from mvmoco_jax.report.explore import explore
from mvmoco_jax.report.pictures import PALETTE, Curve, chart_url
from mvmoco_jax.terminal import printable
from mvmoco_jax.workdir.workdir import Workdir, classifier_name

_SAMPLE_BYTES = 11 * 10**6  # of all runs together
_MATRIX_CLASSES, _CONFUSIONS = 20, 20
_CHARTS = {
    "loss": "Loss",
    "own_key_top1": "Own key picked, %",
    "knn_top1": "kNN top-1, %",
    "effective_rank": "Effective rank",
}


@sharing_accelerators()
def write_report(workdirs: Sequence[PathLike], out: PathLike | None = None) -> Path:
    """By default the page is `report.html`: in a lone workdir on a disk, or else here."""
    places = [Workdir(workdir) for workdir in workdirs]
    inside = len(places) == 1 and not places[0].in_bucket
    usual = Path(workdirs[0] if inside else ".", "report.html")
    path = output_path(out or usual, [place.record() for place in places])
    runs = [_describe(place, _SAMPLE_BYTES // len(places)) for place in places]
    charts = {}
    for key, title in _CHARTS.items():
        if curves := {i: c for i, run in enumerate(runs) if (c := _curve(run, key))}:
            charts[title] = chart_url(curves, title.endswith("%"))
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    script = Path(__file__).with_name("explore.js").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = environment.get_template("page.html").render(
        runs=runs, charts=charts, palette=PALETTE, script=Markup(script), digest=digest
    )
    with atomic_write(path) as draft:
        draft.write_text(page, "utf-8")
    return path


def _describe(workdir: Workdir, most_bytes: int) -> dict[str, Any]:
    record, results, metrics = workdir.record(), workdir.results(), workdir.metrics()
    run = {
        "name": str(workdir),
        "config": record.settings,
        "fields": flatten(record.settings),
        "data": record.data,
        "metrics": metrics,
        "step": metrics[-1]["step"] if metrics else 0,
        "steps": record.length.total_steps,
        "results": results,
        "rows": summary.rows(results) if results else [],
        "baseline": summary.baseline_name(results) if results else "",
        "verdict": summary.verdict(results) if results else "",
        "skipped": workdir.skipped(),
        "others": _other_results(workdir),
        "confusions": _confusions(workdir),
        "views": [],
        "embeddings": None,
        "lacking": "",
    }
    try:  # a run in progress has no checkpoint at first, and data may have moved
        dataset = own_dataset(workdir)
        run["views"] = samples.views(record, dataset)
        run["embeddings"] = explore(workdir, dataset, most_bytes)
    except UserError as error:
        run["lacking"] = str(error)
    return run


def _other_results(workdir: Workdir) -> list[dict[str, Any]]:
    """Of other data, steps and protocols."""
    names = matching(workdir.storage.names(), "results-*.json")
    found = (workdir.results(name.removeprefix("results-").removesuffix(".json")) for name in names)
    return [each | {"rows": summary.rows(each)} for each in found if "untrained" in each]


def _confusions(workdir: Workdir) -> dict[str, Any] | None:
    """The whole matrix of a few classes, or else the commonest mistakes."""
    try:
        stored = StoredClassifier.from_bytes(workdir.storage.read(classifier_name()) or b"")
    except ValueError:
        return None
    names, counts = stored.classes, {(a, b): count for a, b, count in stored.confusions}
    if len(names) <= _MATRIX_CLASSES:
        rows = [[counts.get((a, b), 0) for b in range(len(names))] for a in range(len(names))]
        return {"matrix": list(zip(names, rows, strict=True))}
    mistakes = sorted((pair for pair in counts if pair[0] != pair[1]), key=lambda x: -counts[x])
    return {"mistakes": [(names[a], names[b], counts[a, b]) for a, b in mistakes[:_CONFUSIONS]]}


def _curve(run: dict[str, Any], key: str) -> Curve | None:
    """Scores start at the run's first weights, and end at its final evaluation."""
    points = [(row["epoch"], row[key]) for row in run["metrics"] if key in row]
    if (results := run["results"]) and results.get(key) is not None:
        epoch = run["config"].epochs * results["step"] / max(run["steps"], 1)
        points = sorted([(0, results["untrained"][key]), *points, (epoch, results[key])])
    return ([x for x, _ in points], [y for _, y in points]) if points else None
