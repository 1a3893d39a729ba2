"""Every setting, with its type, default, limits and meaning.

The defaults are `cifar10` with the default preset. A field that is added here needs the value that
older runs trained with in `migrations.py`.
"""

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mvmoco_jax.augment.geometry import INTERPOLATIONS
from mvmoco_jax.augment.recipes import CROPS, RECIPES
from mvmoco_jax.config.presets import BN_PREDICTOR, BN_PROJECTOR, DEFAULT_PRESET, PRESETS
from mvmoco_jax.config.setting import (
    AUTO,
    POSITIVE,
    SHARE,
    Auto,
    Rule,
    at_least,
    between,
    interval,
    one_of,
    setting,
)
from mvmoco_jax.method.objectives import OBJECTIVES
from mvmoco_jax.method.queries import VARIANTS
from mvmoco_jax.models.backbone import STEMS
from mvmoco_jax.models.families import BACKBONES
from mvmoco_jax.optim.optimizers import OPTIMIZERS
from mvmoco_jax.optim.schedules import MOMENTUM_SCHEDULES, RATE_SCHEDULES

MAX_STEPS = 2**31 - 1  # the state counts them in int32
MAX_EPOCHS, MAX_BATCH_SIZE, MAX_IMAGE_SIZE = 1_000_000, 65_536, 2048
MAX_KEPT_BYTES = 2 * 2**30  # of kept views, which any accelerator can spare
LABEL_SOURCES = (AUTO, "folders", "leaves", "none")  # any other `data.labels` is a file
PRECISIONS = (AUTO, "float32", "bfloat16")
_STEPS = between(0, MAX_STEPS)


@dataclass(frozen=True)
class DataSettings:
    path: str = setting("", "where the images are", resumable=True)
    name: str = setting(
        "cifar10",
        "the set to use without a path: `cifar10`, `cifar100` or `digits`. Empty demands a path",
        resumable=True,
    )
    image_size: int = setting(
        32, "the side of a view, in pixels", between(2, MAX_IMAGE_SIZE), auto=True
    )
    labels: str = setting(
        AUTO,
        "a file of labels, or `folders` for the first level of folders, or `leaves` for the last. "
        "`none` gives no scores",
    )
    image_column: str = setting(
        "", "of a label file or a parquet file, by its heading or its number from 1"
    )
    label_column: str = setting("", "the same, for the labels")
    bands: tuple[int, ...] = setting(
        (),
        "those to use, in this order; empty for all",
        Rule("band numbers from 1, such as 4,3,2", lambda bands: min(bands, default=1) >= 1),
    )
    range: tuple[float, ...] = setting(
        (),
        "the values that become black and white in images of more than 8 bits; empty measures them",
        Rule(
            "low,high with low < high, or such a pair for each band",
            lambda ends: len(ends) % 2 == 0 and all(map(operator.lt, ends[::2], ends[1::2])),
        ),
    )
    holdout: float = setting(
        0.0,
        "the share of each class's training images that is left out of training, and scored in "
        "place of the test split",
        between(0, 0.5),
    )
    stored_size: int = setting(
        AUTO, "the shorter side of the cached copy of a larger picture", between(2, 8192), auto=True
    )
    loader: str = setting(
        AUTO,
        "whether the set lives on the device, or is read batch by batch",
        one_of(("resident", "streaming")),
        auto=True,
    )
    kept_views: int = setting(
        0,
        "with frozen blocks, so many views of each image are drawn once, and the blocks' output "
        "for them is kept, in at most 2 GiB. 0 draws new views at every step",
        between(0, 256),
        auto=True,
    )
    workers: int = setting(
        0,
        "threads that decode for training; 0 for one a core. From 8 on, each four have a process",
        between(0, 1024),
        resumable=True,
    )


@dataclass(frozen=True)
class ModelSettings:
    weights: str = setting("", "pretrained weights to start from")
    trained_blocks: int = setting(
        0,
        "only so many last blocks of a pretrained backbone learn; 0 for all of it",
        between(0, 1024),
    )
    freeze_pretrained_statistics: bool = setting(
        True, "a pretrained backbone keeps its batch-norm statistics"
    )
    backbone: str = setting("resnet18", "the encoder's network", one_of(BACKBONES), auto=True)
    width: int = setting(
        64,
        "channels of a ResNet's first stage. `vit_small` has 6 times as many features and "
        "`vit_base` 12 times, so 64 is the standard network. For `vit` and `dinov2`, the features",
        between(1, 1024),
        auto=True,
    )
    stem: str = setting(
        "cifar",
        "a ResNet's first layer: 3 x 3, or 7 x 7 with stride 2 and a max-pool. A ViT's tokens "
        "have 4 or 16 pixels a side",
        one_of(STEMS),
        auto=True,
    )
    options: str = setting(
        AUTO, "how the backbone differs from the standard one, as in `depth=24 heads=16`", auto=True
    )
    bn_groups: int = setting(
        1,
        "the backbone's batch-norm groups, each of two images or more. Above 1, keys are shuffled",
        between(1, MAX_BATCH_SIZE // 2),
        auto=True,
    )
    zero_last_scale: bool = setting(False, "start each block's last batch-norm scale at zero")
    remat: bool = setting(
        False,
        "compute each block's activations again for the gradient, which takes less memory and "
        "more time",
        resumable=True,
    )
    projector: str = setting(BN_PROJECTOR, "the head that follows the backbone")
    predictor: str = setting(
        BN_PREDICTOR, "the online network's further head; empty for none. It keeps the width"
    )
    teacher_head: str = setting(
        "1024 bn relu", "the layers between the backbone and a last one that predicts a teacher"
    )


@dataclass(frozen=True)
class EncoderSettings:
    """The trained backbone as it is used, for scores, embeddings and exports."""

    size: int = setting(
        AUTO,
        "the side of an encoded image. `auto` is a view's, or a pretrained model's own if larger",
        between(2, MAX_IMAGE_SIZE),
        auto=True,
        resumable=True,
    )
    crop: str = setting(
        AUTO,
        "a picture is cropped to its centre, or squeezed whole into the square",
        one_of(CROPS),
        auto=True,
        resumable=True,
    )
    blend: float | Auto = setting(
        1.0,
        "the share of training's change to pretrained weights that the encoder keeps. `auto` "
        "chooses it after training, and needs frozen blocks",
        SHARE,
        resumable=True,
    )


@dataclass(frozen=True)
class MethodSettings:
    objective: str = setting("info_nce", "the loss of each term", one_of(OBJECTIVES))
    targets: int = setting(
        2, "EMA encoders, each with its own view; 0 needs a teacher", between(0, 16), auto=True
    )
    teacher: str = setting("", "a frozen model or an earlier run, as one more target")
    teacher_size: int = setting(
        AUTO,
        "the side at which the teacher sees each image. `auto` is its own, up to 3 times a view's",
        between(0, MAX_IMAGE_SIZE),
        auto=True,
    )
    teacher_features: int = setting(
        AUTO,
        "the principal components of its features that make a key. `auto` is all, up to 512",
        between(0, 65_536),
        auto=True,
    )
    teacher_weight: float = setting(1.0, "of its terms, where an EMA target's have 1", POSITIVE)
    topology: str = setting(
        "chain",
        "each target follows the one before it, or all follow the online network",
        one_of(("chain", "star")),
    )
    momentum: float = setting(AUTO, "the share of a target that survives a step", SHARE, auto=True)
    momentum_schedule: str = setting("constant", "`cosine` rises to 1", one_of(MOMENTUM_SCHEDULES))
    shuffle: str = setting(
        "random",
        "how keys get other batch-norm groups than their queries: as in the papers, or by dealing "
        "out each group evenly, which sends far less between devices",
        one_of(("random", "even")),
    )
    negatives: str = setting(
        "both", "where the negatives come from", one_of(("queue", "batch", "both"))
    )
    queue_size: int = setting(
        4096, "keys in each queue; at least `batch_size`", between(0, 2**22), auto=True
    )
    mask_own_image: bool = setting(True, "an image's earlier keys are not its negatives")
    queries: str = setting("divide_encode_combine", "how queries are made", one_of(VARIANTS))
    grid: int = setting(
        2,
        "patches along a side. It must divide `data.image_size`, and a ViT's tokens along a side",
        between(1, 32),
        auto=True,
    )
    subset: int = setting(
        2,
        "patches in a query. An image has at most 20,000 such subsets",
        between(1, 1024),
        auto=True,
    )
    combine_stage: int = setting(
        0,
        "for `divide_combine_encode`, the stage after which patches are stitched; 0 is the input",
        between(0, 3),
    )
    local_crops: int = setting(0, "multi-crop's small crops", between(0, 64))
    same_view: bool = setting(False, "the ablation in which a view is its own key")
    symmetric: bool = setting(False, "the second view makes queries too")
    every_view: bool = setting(
        True, "each target's view makes queries, whatever `method.symmetric` is"
    )
    temperature: float = setting(0.2, "InfoNCE's τ", POSITIVE, auto=True)
    feature_steps: int = setting(
        AUTO,
        "a further loss, on the backbone's own features, fades over so many steps; 0 for none",
        _STEPS,
        auto=True,
    )
    loss_scale: str = setting(
        "mean", "the terms' mean, their sum, or 2τ times that", one_of(("mean", "sum", "two_tau"))
    )


@dataclass(frozen=True)
class AugmentSettings:
    """A field that is "auto" takes the recipe's value, view by view."""

    recipe: str = setting("photo", "the kind of images", one_of(RECIPES))
    # A quarter of a small crop shows too little, so patches need larger crops than MoCo's.
    crop_area: tuple[float, float] = setting((0.5, 1.0), "a crop's share of the image", interval(1))
    crop_aspect: tuple[float, float] = setting(
        (3 / 4, 4 / 3), "a crop's width over its height", interval(1000)
    )
    interpolation: str = setting("bilinear", "both are antialiased", one_of(INTERPOLATIONS))
    flip: float = setting(0.5, "probability of a left-right flip", SHARE)
    flip_vertical: float | Auto = setting(AUTO, "probability of an up-down flip", SHARE)
    transpose: float | Auto = setting(AUTO, "probability of swapping rows and columns", SHARE)
    jitter: float = setting(0.8, "probability of colour jitter", SHARE)
    jitter_strengths: tuple[float, float, float, float] | Auto = setting(
        AUTO,
        "the jitter's strengths",
        Rule(
            "(brightness, contrast, saturation, hue), none negative and hue at most 0.5",
            lambda strengths: len(strengths) == 4 and min(strengths) >= 0 and strengths[3] <= 0.5,
        ),
    )
    grey: float | Auto = setting(AUTO, "probability of grey", SHARE)
    grey_first: bool = setting(False, "grey comes before jitter, as in MoCo v1")
    blur: float = setting(0.0, "probability of Gaussian blur", SHARE)
    blur_sigma: tuple[float, float] = setting(
        (0.1, 2.0),
        "the blur's deviation in pixels of a 224-pixel view; scaled to yours",
        interval(56),
    )
    solarize: float = setting(0.0, "probability of inverting values of 128 and above", SHARE)
    views: tuple[Mapping[str, Any], ...] = setting(
        (),
        "changes to the fields above: an entry for each whole view, and then for each shape of "
        "sampled crops. Views without an entry have none",
    )


@dataclass(frozen=True)
class OptimizerSettings:
    name: str = setting(AUTO, "the optimiser", one_of(OPTIMIZERS), auto=True)
    learning_rate: float = setting(AUTO, "the peak rate", at_least(0), auto=True)
    base_batch_size: int = setting(
        0,
        "the rate is multiplied by `batch_size` over this; 0 for no scaling",
        between(0, MAX_BATCH_SIZE),
    )
    pretrained_share: float = setting(
        0.03, "the share of the rate that a pretrained backbone learns at", at_least(0)
    )
    momentum: float = setting(0.9, "for AdamW, β₁", SHARE)
    weight_decay: float = setting(AUTO, "decoupled for AdamW and Muon", at_least(0), auto=True)
    decay_norms_and_biases: bool = setting(True, "MoCo v3's LARS recipe has false")
    tokens_are_kernels: bool = setting(
        AUTO, "Muon orthogonalises a ViT's class token and positions too", auto=True
    )
    trust: float = setting(0.001, "LARS's coefficient", POSITIVE)
    clip_norm: float = setting(0.0, "the largest global gradient norm; 0 for no limit", at_least(0))
    schedule: str = setting("linear", "the rate's decay after warm-up", one_of(RATE_SCHEDULES))
    warmup_epochs: float = setting(0.5, "the length of a linear rise", between(0, MAX_EPOCHS))
    warmup_from: float = setting(0.0, "the share of the peak that the rise starts at", SHARE)
    milestones: tuple[float, ...] = setting(
        (0.6, 0.8),
        "where the `step` schedule lowers the rate",
        Rule(
            "up to 100 shares of the run, between 0 and 1",
            lambda shares: len(shares) <= 100 and all(map(SHARE.holds, shares)),
        ),
    )
    milestone_factor: float = setting(0.1, "the rate's factor at each milestone", SHARE)
    constant_predictor_rate: bool = setting(
        False, "keep the predictor at the peak rate, as Fast-MoCo does"
    )


@dataclass(frozen=True)
class CheckpointSettings:
    every_steps: int = setting(
        1000,
        "steps between checkpoints; 0 for never. The last is always saved",
        _STEPS,
        resumable=True,
    )
    every_minutes: float = setting(
        5.0, "also save this long after the last save; 0 for never", at_least(0), resumable=True
    )
    keep: int = setting(3, "how many of the newest stay", between(1, MAX_STEPS), resumable=True)


@dataclass(frozen=True)
class EvalSettings:
    every_epochs: int = setting(
        10,
        "epochs between scores during training; 0 for never",
        between(0, MAX_EPOCHS),
        resumable=True,
    )
    neighbours: int | Auto = setting(
        200,
        "for kNN; at most a tenth of the training images vote. `auto` is 20, or fewer for small "
        "classes",
        between(1, 100_000),
        resumable=True,
    )
    train_images: int = setting(
        100_000,
        "scores use a fixed sample of at most this many training images",
        between(10, 1_000_000_000),
        resumable=True,
    )


@dataclass(frozen=True)
class LogSettings:
    wandb: str = setting("", "a project in Weights & Biases to log to as well", resumable=True)
    mlflow: str = setting("", "an experiment in MLflow to log to as well", resumable=True)


@dataclass(frozen=True)
class ProfileSettings:
    steps: int = setting(
        0, "how many steps a profiler trace holds; 0 for none", _STEPS, resumable=True
    )
    after_step: int = setting(10, "the last step before the trace", _STEPS, resumable=True)


@dataclass(frozen=True)
class Settings:
    """A run's config once `automatic.resolve` has chosen what was "auto"."""

    data: DataSettings
    model: ModelSettings
    encoder: EncoderSettings
    method: MethodSettings
    augment: AugmentSettings
    optimizer: OptimizerSettings
    checkpoint: CheckpointSettings
    eval: EvalSettings
    log: LogSettings
    profile: ProfileSettings
    preset: str = setting(DEFAULT_PRESET, "set by `--config=NAME:PRESET`", one_of(PRESETS))
    seed: int = setting(
        0, "decides the weights, the data's order and every view", between(0, 2**32 - 1)
    )
    epochs: int = setting(
        200,
        "an epoch leaves out the images that do not fill a last batch. 0 only scores",
        between(0, MAX_EPOCHS),
        auto=True,
    )
    minutes: float = setting(
        0.0, "trains for about so long, in place of `epochs`; 0 for no budget", between(0, 10**6)
    )
    batch_size: int = setting(
        512,
        "of all devices together. They and `model.bn_groups` must divide it",
        between(2, MAX_BATCH_SIZE),
        auto=True,
    )
    precision: str = setting(
        AUTO,
        "of the networks' arithmetic. `auto` is bfloat16 on TPUs, and on GPUs from Ampere on. "
        "So it is on a CPU that has it, but for narrow networks. "
        "`float32` is exact on every device. Weights, statistics and evaluation always have it",
        one_of(PRECISIONS),
    )
    log_every_steps: int = setting(
        50, "steps between lines of `metrics.jsonl`", between(1, MAX_STEPS), resumable=True
    )
