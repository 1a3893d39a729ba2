"""Runs a sweep's cells one after another, and keeps its table up to date."""

import traceback

from ml_collections import ConfigDict

from mvmoco_jax.config.defaults import defaults
from mvmoco_jax.config.fields import Fields, flatten, from_fields, training_differences
from mvmoco_jax.errors import HostLost, Interrupted, UserError, brief
from mvmoco_jax.evaluate.command import evaluate_workdir
from mvmoco_jax.evaluate.protocols import QUICK
from mvmoco_jax.evaluate.scores import scoring_settings
from mvmoco_jax.prepare import prepare
from mvmoco_jax.runtime import hosts
from mvmoco_jax.runtime.naming import digest
from mvmoco_jax.runtime.record import RunRecord
from mvmoco_jax.runtime.workdir import Workdir
from mvmoco_jax.sweep.plan import Sweep
from mvmoco_jax.sweep.plot import plot
from mvmoco_jax.sweep.table import Outcome, Table
from mvmoco_jax.terminal import say
from mvmoco_jax.train import run


@hosts.one_voice()
def run_sweep(name: str, sweep: Sweep, overrides: Fields, root: Workdir, train: bool) -> None:
    """Each seed goes through all cells before the next, so a table is whole early."""
    cells = sweep.cells(overrides)
    table = Table(list(sweep.grid), sweep.protocol, {cell.labels: [] for cell in cells})
    runs = [(cell, cell.config.seed + i) for i in range(sweep.seeds) for cell in cells]
    for number, (cell, seed) in enumerate(runs, start=1):
        places = [f"{axis} {label}" for axis, label in zip(sweep.grid, cell.labels, strict=True)]
        say(f"Run {number} of {len(runs)}: {', '.join([*places, f'seed {seed}'])}")
        config = from_fields(flatten(cell.config) | {"seed": seed})
        outcome, new = _attempt(config, sweep.protocol, root, train)
        table.cells[cell.labels].append(outcome)
        if new or number == len(runs):
            with hosts.together():
                _write(name, table, root)
    say(f"\n{table.markdown()}\nWrote {root / name}.md, .csv, -runs.csv and .png")
    if failed := [each for cell in table.cells.values() for each in cell if each.failure]:
        raise UserError(
            f"{len(failed)} of {len(runs)} runs failed, and the same command tries them again. "
            f"The first: {failed[0].failure}"
        )


def _attempt(config: ConfigDict, protocol: str, root: Workdir, train: bool) -> tuple[Outcome, bool]:
    """Also says whether its scores are new."""
    name = ""
    try:
        prepared = prepare(config)
        record, name = prepared.record, _name(prepared.record)
        workdir = Workdir(root / name)
        # Hosts may look at different times, and must all do the same.
        pretrained = all(hosts.gather(_is_scored(workdir, record, QUICK)))
        done = pretrained and all(hosts.gather(_is_scored(workdir, record, protocol)))
        if not done and not train:
            return Outcome(config.seed, name), False
        if not pretrained:
            run(prepared, workdir)
        if not done and protocol != QUICK:
            evaluate_workdir(root / name, protocol=protocol)
        results = workdir.results()
        if protocol != QUICK:
            theirs = workdir.results(protocol)
            results |= theirs | {"untrained": results["untrained"] | theirs["untrained"]}
        return Outcome(config.seed, name, results, _training_seconds(workdir)), not done
    except Interrupted as stop:
        raise Interrupted("Saved. To continue, run the same sweep.", stop.signal_number) from None
    except Exception as error:
        expected = isinstance(error, UserError) and not isinstance(error, HostLost)
        if not expected and hosts.count() > 1:  # the others may not have met it
            raise
        cause = (
            " ".join(str(error).split()) if expected else f"{type(error).__name__}: {brief(error)}"
        )
        say(f"Failed: {cause if expected else traceback.format_exc()}")
        return Outcome(config.seed, name, failure=cause), False


def _name(record: RunRecord) -> str:
    """Depends only on what is trained, so sweeps share the runs that they have in common."""
    config = record.config
    changes = {field: new for field, (_, new) in training_differences(defaults(), config).items()}
    changes |= {"seed": None, "data": record.data.fingerprint}
    return f"{config.preset}-{digest(changes)[:8]}-seed{config.seed}"


def _is_scored(workdir: Workdir, record: RunRecord, protocol: str) -> bool:
    """Whether it has the scores of its last step, by these settings."""
    config = record.config
    last = config.epochs * (record.data.images // config.batch_size)
    if protocol != QUICK:
        return bool(workdir.results(protocol).get("step") == last)
    results = workdir.results()
    return (results.get("step"), results.get("eval")) == (last, scoring_settings(config))


def _training_seconds(workdir: Workdir) -> float:
    """From the logged speeds, which leave out compiling, scoring and any time between starts."""
    rows, batch = workdir.metrics(), workdir.record().config.batch_size
    steps = [0, *(row["step"] for row in rows)]
    spans = zip(steps, rows, strict=False)
    return float(
        sum((row["step"] - last) * batch / row["images_per_second"] for last, row in spans)
    )


def _write(name: str, table: Table, root: Workdir) -> None:
    root.write(f"{name}.md", table.markdown().encode())
    root.write(f"{name}.csv", table.summary_csv().encode())
    root.write(f"{name}-runs.csv", table.runs_csv().encode())
    root.write(f"{name}.png", plot(table))
