"""Runs a sweep's cells one after another, and keeps its table up to date."""

import traceback
from contextlib import suppress

from mvmoco_jax.config.fields import Fields, flatten, training_fields
from mvmoco_jax.distributed import hosts
from mvmoco_jax.errors import HostLost, Interrupted, UserError, brief
from mvmoco_jax.evaluate.command import evaluate_workdir
from mvmoco_jax.evaluate.protocols import QUICK
from mvmoco_jax.evaluate.scores import scoring_settings
from mvmoco_jax.run import run
from mvmoco_jax.sweep.plan import Sweep
from mvmoco_jax.sweep.plot import plot
from mvmoco_jax.sweep.table import Outcome, Table
from mvmoco_jax.terminal import say
from mvmoco_jax.training.prepare import prepare_and_place
from mvmoco_jax.workdir.naming import digest
from mvmoco_jax.workdir.record import RunRecord
from mvmoco_jax.workdir.workdir import Workdir


@hosts.quiet_unless_primary()
def run_sweep(name: str, sweep: Sweep, overrides: Fields, root: Workdir, train: bool) -> None:
    """Each seed goes through all cells before the next, so a table is whole early."""
    cells = sweep.cells(overrides)
    table = Table(list(sweep.grid), sweep.protocol, {cell.labels: [] for cell in cells})
    with hosts.shared_errors():
        _refuse_foreign_files(name, root)
        folders = _folders(root)
    runs = [(cell, cell.fields["seed"] + i) for i in range(sweep.seeds) for cell in cells]
    for number, (cell, seed) in enumerate(runs, start=1):
        places = [f"{axis} {label}" for axis, label in zip(sweep.grid, cell.labels, strict=True)]
        say(f"Run {number} of {len(runs)}: {', '.join([*places, f'seed {seed}'])}")
        earlier = {each.fingerprint for each in table.cells[cell.labels]} - {""}
        fields = cell.fields | {"seed": seed}
        outcome, new = _attempt(fields, sweep.protocol, root, folders, earlier, train)
        table.cells[cell.labels].append(outcome)
        if new or number == len(runs):
            with hosts.shared_errors():
                _write(name, table, root)
    say(f"\n{table.markdown()}\nWrote {root / name}.md, .csv, -runs.csv and .png")
    if failed := [each for cell in table.cells.values() for each in cell if each.failure]:
        raise UserError(
            f"{len(failed)} of {len(runs)} runs failed, and the same command tries them again. "
            f"The first: {failed[0].failure}"
        )


def _attempt(
    fields: Fields,
    protocol: str,
    root: Workdir,
    folders: dict[str, str],
    earlier: set[str],
    train: bool,
) -> tuple[Outcome, bool]:
    """Also says whether its scores are new. `earlier` has the other seeds' data's fingerprints."""
    name, seed = "", fields["seed"]

    def folder(record: RunRecord) -> str:
        return folders.get(_name(record), _name(record))

    try:
        prepared, workdir = prepare_and_place(fields, lambda record: Workdir(root / folder(record)))
        record, data = prepared.record, prepared.record.data.fingerprint
        if earlier - {data}:
            raise UserError("The data has changed since this cell's first seed.")
        name = folder(record)
        # Hosts may look at different times, and must all do the same.
        pretrained = all(hosts.gather(_is_scored(workdir, record, QUICK)))
        done = pretrained and all(hosts.gather(_is_scored(workdir, record, protocol)))
        if not done and not train:
            return Outcome(seed, name), False
        if not pretrained:
            run(prepared, workdir)
        if not done and protocol != QUICK:
            evaluate_workdir(root / name, protocol=protocol)
        results = workdir.results()
        if protocol != QUICK:
            theirs = workdir.results(protocol)
            results |= theirs | {"untrained": results["untrained"] | theirs["untrained"]}
        return Outcome(seed, name, results, _training_seconds(workdir), "", data), not done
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
        return Outcome(seed, name, failure=cause), False


def _name(record: RunRecord) -> str:
    """Depends only on what is trained, so sweeps share the runs that they have in common."""
    settings, data = record.settings, record.data.fingerprint
    trained = training_fields(flatten(settings)) | {"seed": None, "data": data}
    return f"{settings.preset}-{digest(trained)[:8]}-seed{settings.seed}"


def _folders(root: Workdir) -> dict[str, str]:
    """The folders that are there, by their runs' names today, which change with the schema."""
    found = {}
    for folder in root.storage.names():
        with suppress(UserError):
            if "-seed" in folder:
                found[_name(Workdir(root / folder).record())] = folder
    return found


def _refuse_foreign_files(name: str, root: Workdir) -> None:
    present = root.storage.names()
    theirs = [file for ending in (".md", ".csv", ".png") if (file := name + ending) in present]
    if theirs and f"{name}-runs.csv" not in present:
        raise UserError(f"The sweep would overwrite {root / theirs[0]}. Choose another --workdir.")


def _is_scored(workdir: Workdir, record: RunRecord, protocol: str) -> bool:
    """Whether it has the scores of its last step, by these settings."""
    last = record.length.total_steps
    if protocol != QUICK:
        return bool(workdir.results(protocol).get("step") == last)
    results = workdir.results()
    return (results.get("step"), results.get("eval")) == (last, scoring_settings(record.settings))


def _training_seconds(workdir: Workdir) -> float:
    """From the logged speeds, which leave out compiling, scoring and any time between starts."""
    rows, batch = workdir.metrics(), workdir.record().settings.batch_size
    steps = [0, *(row["step"] for row in rows)]
    spans = zip(steps, rows, strict=False)
    return float(
        sum((row["step"] - last) * batch / row["images_per_second"] for last, row in spans)
    )


def _write(name: str, table: Table, root: Workdir) -> None:
    # First, because this table marks the others as ours, and the plot as no part of any data.
    root.write(f"{name}-runs.csv", table.runs_csv().encode(errors="backslashreplace"))
    root.write(f"{name}.md", table.markdown().encode())
    root.write(f"{name}.csv", table.summary_csv().encode(errors="backslashreplace"))
    root.write(f"{name}.png", plot(table))
