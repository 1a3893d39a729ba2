"""The trainer for momentum contrast."""

from functools import partial

from mvmoco_jax.augment.recipes import InputFormat
from mvmoco_jax.config.build import build_backbone, build_method, build_views
from mvmoco_jax.config.schema import Settings
from mvmoco_jax.data.dataset import Images
from mvmoco_jax.distributed.mesh import Devices
from mvmoco_jax.method.randomness import Stream
from mvmoco_jax.method.state import Frozen
from mvmoco_jax.method.step import initial_state, train_step
from mvmoco_jax.models.backbone import Variables
from mvmoco_jax.optim.schedules import RunLength
from mvmoco_jax.training.kept_views import kept_views_loader
from mvmoco_jax.training.teacher import teacher_keys
from mvmoco_jax.training.trainer import Loader, Trainer
from mvmoco_jax.workdir.workdir import Workdir


class Pretrainer(Trainer):
    def __init__(
        self, settings: Settings, inputs: InputFormat, length: RunLength, devices: Devices
    ) -> None:
        on_cpus_too = build_backbone(settings).has_cpu_bfloat16
        precision = devices.precision(settings.precision, on_cpus_too)
        self.method, views = build_method(settings, length, precision), build_views(settings)
        step = partial(train_step, self.method, views, inputs, devices.shard)
        initialise = partial(initial_state, self.method, inputs.channels)
        stream = Stream.INITIAL_STATE
        super().__init__(
            settings, inputs, views, length, devices, step, initialise, stream, precision
        )

    def loader(self, images: Images, backbone: Variables, steps: range) -> Loader:
        if self.settings.data.kept_views:
            return kept_views_loader(self, images, backbone)
        return super().loader(images, backbone, steps)

    def further_frozen(self, workdir: Workdir, images: Images) -> Frozen:
        return teacher_keys(self, workdir, images) if self.settings.method.teacher else {}
