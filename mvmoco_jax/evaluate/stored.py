"""A stored run with its whole network and its own data, as scoring needs them."""

from mvmoco_jax.data.dataset import Dataset
from mvmoco_jax.data.holdout import for_validation
from mvmoco_jax.data.sources import load_dataset
from mvmoco_jax.distributed import hosts
from mvmoco_jax.distributed.mesh import Devices
from mvmoco_jax.errors import UserError
from mvmoco_jax.interop.sources import starting_variables
from mvmoco_jax.training.fit import Trained, frozen_weights
from mvmoco_jax.training.pretrain import Pretrainer
from mvmoco_jax.workdir.backbone import required_blend
from mvmoco_jax.workdir.checkpoints import require_same_step, restore
from mvmoco_jax.workdir.workdir import Workdir


class StoredRun:
    """It changes nothing, so a live run is undisturbed."""

    def __init__(self, workdir: Workdir, step: int | None = None) -> None:
        with hosts.shared_errors():
            self.workdir, self.record = workdir, workdir.record()
            record, self.start = self.record, starting_variables(workdir)
            mesh = Devices.for_batch(record.settings.batch_size)
            self.trainer = Pretrainer(record.settings, record.inputs, record.length, mesh)
            abstract = self.trainer.abstract(self.start)[0]
            stored = None if record.is_start(step) else restore(workdir, abstract, step)
        state, devices = stored or (self.trainer.initial(self.start)[0], 0)
        require_same_step(workdir, int(state.step))
        self.trained = Trained(state, frozen_weights(self.trainer, workdir, self.start), devices)
        with hosts.shared_errors():
            self.blend = required_blend(workdir, int(state.step))


def own_dataset(workdir: Workdir) -> Dataset:
    """The images that the run trained on."""
    record = workdir.record()
    data = record.settings.data
    dataset = load_dataset(data.path, data.name, record.read_options)
    if dataset.fingerprint != record.data.fingerprint:
        raise UserError(
            f"The data at {data.path or data.name} has changed since {workdir} trained on it. "
            "To score on it all the same, name it with eval's --data."
        )
    return for_validation(dataset, data.holdout)
