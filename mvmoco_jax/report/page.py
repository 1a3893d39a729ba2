"""Gathers what the runs have so far, and fills the template."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from mvmoco_jax.config.fields import flatten
from mvmoco_jax.distributed.sharing import sharing_accelerators
from mvmoco_jax.errors import UserError
from mvmoco_jax.evaluate import summary
from mvmoco_jax.evaluate.stored import own_dataset
from mvmoco_jax.files import PathLike, atomic_write
from mvmoco_jax.inference.outputs import output_path
from mvmoco_jax.report import samples
from mvmoco_jax.report.pictures import PALETTE, Curve, chart_url
from mvmoco_jax.terminal import printable
from mvmoco_jax.workdir.workdir import Workdir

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
    runs = list(map(_describe, places))
    charts = {}
    for key, title in _CHARTS.items():
        if curves := {i: c for i, run in enumerate(runs) if (c := _curve(run, key))}:
            charts[title] = chart_url(curves)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    page = environment.get_template("page.html").render(runs=runs, charts=charts, palette=PALETTE)
    with atomic_write(path) as draft:
        draft.write_text(page, "utf-8")
    return path


def _describe(workdir: Workdir) -> dict[str, Any]:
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
        "views": [],
        "embeddings": None,
        "lacking": "",
    }
    try:  # a run in progress has no checkpoint at first, and data may have moved
        dataset = own_dataset(workdir)
        run["views"] = samples.views(record, dataset)
        run["embeddings"] = samples.embeddings(workdir, dataset)
    except UserError as error:
        run["lacking"] = str(error)
    return run


def _curve(run: dict[str, Any], key: str) -> Curve | None:
    """Scores start at the run's first weights, and end at its final evaluation."""
    points = [(row["epoch"], row[key]) for row in run["metrics"] if key in row]
    if (results := run["results"]) and results.get(key) is not None:
        epoch = run["config"].epochs * results["step"] / max(run["steps"], 1)
        points = sorted([(0, results["untrained"][key]), *points, (epoch, results[key])])
    return ([x for x, _ in points], [y for _, y in points]) if points else None
