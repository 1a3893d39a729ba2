"""What the `mvmoco` command takes."""

import argparse
from collections.abc import Sequence
from functools import partial
from typing import Any

from mvmoco_jax.cli.outline import outline
from mvmoco_jax.config.fields import Fields, check_limits, parse_field, with_defaults
from mvmoco_jax.config.presets import PRESETS
from mvmoco_jax.config.schema import PRECISIONS
from mvmoco_jax.config.setting import AUTO
from mvmoco_jax.distributed import hosts
from mvmoco_jax.errors import UserError
from mvmoco_jax.evaluate.protocols import PROTOCOLS, QUICK
from mvmoco_jax.interop.formats import FORMATS

_OVERRIDE = "--config."


def _seconds(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 86_400:
        raise argparse.ArgumentTypeError("it takes a whole number of seconds, from 1 to 86,400")
    return int(text)


def _setting(name: str, text: str) -> Any:
    fields = {name: with_defaults({name: parse_field(name, text)})[name]}
    check_limits(fields)
    return fields[name]


def _add_labels(command: argparse.ArgumentParser) -> None:
    command.add_argument("--labels", metavar="FILE", help="or folders, or leaves")
    for flag in ("--image-column", "--label-column"):
        command.add_argument(flag, default="", metavar="NAME", help="of the label file")


def _add_images(command: argparse.ArgumentParser) -> None:
    command.add_argument("images", metavar="IMAGES", help="a folder, an image, or any data.path")
    for name, example in (("bands", "4,3,2"), ("range", "0,4095")):
        command.add_argument(
            f"--{name}",
            type=partial(_setting, f"data.{name}"),
            default=(),
            metavar=example,
            help=f"as data.{name} (default: the encoder's own)",
        )
    command.add_argument(
        "--precision",
        choices=PRECISIONS,
        default=AUTO,
        help="of the arithmetic (default: %(default)s; auto is bfloat16 where that is faster)",
    )


def _parser() -> argparse.ArgumentParser:
    parser, commands = outline()

    train = commands["train"]
    train.description = (
        "Pretrains an encoder, then evaluates it. The same command run again resumes."
    )
    train.epilog = (
        "Change any field with --config.FIELD=VALUE, as in --config.data.path=~/cifar. "
        f"The presets are {', '.join(PRESETS)}."
    )
    source = train.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "--config", metavar="CONFIG[:PRESET]", help="a file, or a shipped name such as quickstart"
    )
    source.add_argument(
        "--resume",
        metavar="WORKDIR",
        help="continue from the stored config; with --workdir, for more epochs",
    )
    train.add_argument("--workdir", help="a directory or a gs:// path (default: under runs/)")

    def with_step(name: str) -> argparse.ArgumentParser:
        command = commands[name]
        command.add_argument(
            "--step", type=int, help="the checkpoint (default: the newest); 0 is the run's start"
        )
        return command

    def with_encoder(name: str) -> argparse.ArgumentParser:
        command = with_step(name)
        command.add_argument(
            "encoder",
            metavar="ENCODER",
            help="a workdir, a weights file, a model's folder, or a name on Hugging Face",
        )
        command.add_argument(
            "--size",
            type=int,
            metavar="PIXELS",
            help="an image's side (default: the encoder's own)",
        )
        return command

    evaluate = with_step("eval")
    evaluate.add_argument("workdir", metavar="WORKDIR")
    evaluate.add_argument("--data", metavar="PATH", help="the images (default: the run's own)")
    _add_labels(evaluate)
    evaluate.add_argument(
        "--protocol",
        choices=(QUICK, *PROTOCOLS),
        default=QUICK,
        help="quick (the default) is kNN and logistic regression; the papers' train, and resume",
    )
    for flag in ("--epochs", "--batch-size"):
        evaluate.add_argument(flag, type=int, metavar="N", help="in place of the protocol's own")

    sweep = commands["sweep"]
    sweep.description = (
        "Runs a grid of settings over seeds, and writes a table and a plot. The same command run "
        "again skips what is done, and resumes what was cut off."
    )
    sweep.epilog = "Change a field in all cells with --config.FIELD=VALUE."
    sweep.add_argument("sweep", metavar="SWEEP", nargs="?", help="a file, or a shipped name")
    sweep.add_argument(
        "--config", metavar="CONFIG[:PRESET]", help="in place of the sweep's, and of its protocol"
    )
    sweep.add_argument(
        "--grid",
        nargs="+",
        action="append",
        default=[],
        metavar=("FIELD", "VALUE"),
        help="an axis, as in --grid method.targets 1 2 3",
    )
    sweep.add_argument("--seeds", type=int, metavar="N", help="how many each cell runs")
    sweep.add_argument("--protocol", choices=(QUICK, *PROTOCOLS), help="beside the quick one")
    sweep.add_argument("--workdir", help="for runs and tables (default: under runs/sweeps/)")
    sweep.add_argument("--collect", action="store_true", help="only tabulate what is done")

    parser.set_defaults(distributed=False)
    for command in (train, evaluate, sweep):
        command.add_argument(
            "--distributed", action="store_true", help="be one of several hosts that run this"
        )
        command.add_argument(
            "--heartbeat",
            type=_seconds,
            default=hosts.HEARTBEAT_SECONDS,
            metavar="SECONDS",
            help="after how long a silent host counts as dead (default: %(default)s)",
        )

    embedding, search, audit = map(with_encoder, ("embed", "search", "audit"))
    predict = commands["predict"]
    predict.add_argument("workdir", metavar="WORKDIR")
    for command in (embedding, search, audit, predict):
        _add_images(command)
    embedding.add_argument("--out", metavar="FILE", required=True, help=".npz, .csv or .parquet")
    search.add_argument("queries", metavar="QUERY", nargs="+", help="a picture, or a folder")
    search.add_argument("--top", type=int, default=10, metavar="N", help="default: %(default)s")
    search.add_argument("--json", action="store_true", help="print JSON instead of text")
    _add_labels(audit)
    for command in (audit, predict):
        command.add_argument("--out", metavar="FILE.csv", required=True)
    predict.add_argument("--classifier", metavar="NAME", help="of a file in the workdir")
    predict.set_defaults(step=None, size=None, precision="float32")  # as it was scored

    export = with_encoder("export")
    export.add_argument("--format", choices=FORMATS, required=True)
    export.add_argument("--out", metavar="FILE", required=True, help="a folder, for transformers")

    export.add_argument(
        "--classifier",
        nargs="?",
        const="",
        metavar="NAME",
        help="for onnx: also give the classes' probabilities, as predict does",
    )

    report = commands["report"]
    report.add_argument("workdirs", metavar="WORKDIR", nargs="+")
    report.add_argument(
        "--out", metavar="FILE.html", help="default: report.html, in a lone workdir"
    )
    for command in commands.values():
        command.add_argument(
            "--import",
            dest="imports",
            action="append",
            default=[],
            metavar="FILE.py",
            help="run this file first, which registers your own backbone or objective",
        )
    return parser


def _overrides(argv: Sequence[str]) -> tuple[Fields, list[str]]:
    """Takes out `--config.FIELD=VALUE` and `--config.FIELD VALUE`. A bare switch means true."""
    fields, words, rest = {}, list(argv), []
    while words:
        flag, equals, text = (word := words.pop(0)).partition("=")
        name = flag.removeprefix(_OVERRIDE)
        if name == flag:
            rest.append(word)
        elif equals or (words and not words[0].startswith("--")):
            fields[name] = parse_field(name, text if equals else words.pop(0))
        else:
            fields[name] = True
    return fields, rest


def parse(argv: Sequence[str]) -> tuple[argparse.Namespace, Fields]:
    parser, configurable = _parser(), bool(argv) and argv[0] in ("train", "sweep")
    overrides, words = _overrides(argv) if configurable else ({}, list(argv))
    args, rest = parser.parse_known_args(words)
    if rest and configurable:
        flag = rest[0].partition("=")[0]
        raise UserError(f"Unknown argument {flag}. Fields are set with --config.FIELD=VALUE.")
    if rest:
        parser.error(f"{args.command} does not take {' '.join(rest)}")
    return args, overrides
