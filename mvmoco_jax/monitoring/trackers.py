"""Weights & Biases and MLflow. They work in the background, and their failure never ends a run."""

import hashlib
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from queue import SimpleQueue
from threading import Thread

from mvmoco_jax.config.fields import Fields, flatten, training_fields
from mvmoco_jax.config.schema import Settings
from mvmoco_jax.distributed import hosts
from mvmoco_jax.errors import UserError, brief
from mvmoco_jax.terminal import say
from mvmoco_jax.workdir.workdir import Workdir

Line = Mapping[str, float]
_SECONDS_TO_FINISH = 30


def _wandb(project: str, run: str, name: str, fields: Fields, lines: Iterator[Line]) -> None:
    options = {"id": run, "name": name, "config": fields, "resume": "allow"}
    wandb = import_module("wandb")
    quiet = wandb.Settings(console="off", silent=True)
    with wandb.init(project=project, settings=quiet, **options) as tracked:
        # Its own step may never go back, as ours does after a crash.
        tracked.define_metric("*", step_metric="step")
        for line in lines:
            tracked.log(dict(line))


def _mlflow(experiment: str, run: str, name: str, fields: Fields, lines: Iterator[Line]) -> None:
    mlflow = import_module("mlflow")
    client, entities = mlflow.MlflowClient(), mlflow.entities
    known = client.get_experiment_by_name(experiment)
    place = known.experiment_id if known else client.create_experiment(experiment)
    earlier = client.search_runs([place], f"tags.mvmoco = '{run}'")
    own = earlier[0] if earlier else client.create_run(place, tags={"mvmoco": run}, run_name=name)
    identity = own.info.run_id
    client.log_batch(identity, params=[entities.Param(k, str(v)) for k, v in fields.items()])
    for line in lines:
        at = round(1000 * time.time()), int(line["step"])
        client.log_batch(identity, [entities.Metric(k, v, *at) for k, v in line.items()])
    client.set_terminated(identity)


_TRACKERS = {"wandb": _wandb, "mlflow": _mlflow}


def require_trackers(fields: Fields) -> None:
    for name in _TRACKERS:
        if fields[f"log.{name}"] and not find_spec(name):
            raise UserError(f"log.{name} needs its extra. Run: pip install -e '.[{name}]'")


@contextmanager
def tracking(settings: Settings, workdir: Workdir) -> Iterator[Callable[[Line], None]]:
    """Gives a function that takes a line of metrics. A resumed run goes on in the same entry."""
    fields, place = training_fields(flatten(settings)), str(workdir)
    place = place if workdir.in_bucket else os.path.realpath(os.path.expanduser(place))  # noqa: PTH111
    run = hashlib.sha256(ascii((place, fields)).encode()).hexdigest()[:16]
    title = place.rstrip("/").rpartition("/")[2]
    wanted = [name for name in _TRACKERS if getattr(settings.log, name) and hosts.is_primary()]
    queues = {name: SimpleQueue[Line | None]() for name in wanted}

    def send(name: str) -> None:
        lines = iter(queues[name].get, None)
        try:
            _TRACKERS[name](getattr(settings.log, name), run, title, fields, lines)
        except Exception as error:  # their errors have no common type
            say(f"{name} has failed ({brief(error)}). The run goes on without it.", error=True)

    def log(line: Line) -> None:
        for name, queue in queues.items():
            if threads[name].is_alive():
                queue.put(line)

    threads = {name: Thread(target=send, args=[name], daemon=True) for name in wanted}
    for thread in threads.values():
        thread.start()
    try:
        yield log
    finally:
        for name, thread in threads.items():
            queues[name].put(None)
            thread.join(_SECONDS_TO_FINISH)
