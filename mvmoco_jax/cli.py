"""The `mvmoco` command: flags and subcommands, nothing else."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NoReturn

from mvmoco_jax.config.fields import Fields, flatten, from_fields, parse_field
from mvmoco_jax.config.files import load_config, locate
from mvmoco_jax.config.presets import PRESETS
from mvmoco_jax.errors import HostLost, Interrupted, UserError
from mvmoco_jax.evaluate.embed import embed
from mvmoco_jax.evaluate.stored import PROTOCOLS, evaluate_workdir
from mvmoco_jax.export import FORMATS, export_workdir
from mvmoco_jax.prepare import prepare
from mvmoco_jax.report.page import write_report
from mvmoco_jax.runtime import hosts
from mvmoco_jax.runtime.naming import default_workdir
from mvmoco_jax.runtime.workdir import Workdir
from mvmoco_jax.terminal import printable, say
from mvmoco_jax.train import run

_OVERRIDE = "--config."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See {self.prog} --help.")


def _seconds(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("it takes a whole number of seconds, at least 1")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="mvmoco", description="Turns unlabelled images into an encoder.")
    commands = parser.add_subparsers(dest="command", required=True)

    train = commands.add_parser(
        "train",
        help="pretrain an encoder, then evaluate it",
        description="Pretrains an encoder, then evaluates it. The same command run again resumes.",
        epilog="Change any field with --config.FIELD=VALUE, as in --config.data.path=~/cifar. "
        f"The presets are {', '.join(PRESETS)}.",
        allow_abbrev=False,
    )
    source = train.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "--config", metavar="CONFIG[:PRESET]", help="a file, or a shipped name such as quickstart"
    )
    source.add_argument("--resume", metavar="WORKDIR", help="continue from the stored config")
    train.add_argument("--workdir", help="a directory or a gs:// path (default: under runs/)")

    def about_a_run(name: str, text: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        command.add_argument("workdir", metavar="WORKDIR")
        command.add_argument("--step", type=int, help="the checkpoint (default: the newest)")
        return command

    evaluate = about_a_run("eval", "score a checkpoint")
    evaluate.add_argument("--data", metavar="PATH", help="the images (default: the run's own)")
    evaluate.add_argument(
        "--protocol", choices=PROTOCOLS, default="quick", help="quick: kNN and logistic regression"
    )

    parser.set_defaults(distributed=False)
    for command in (train, evaluate):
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

    embedding = about_a_run("embed", "write an embedding for each image")
    embedding.add_argument("images", metavar="IMAGES", help="a folder, an image, or any data.path")
    embedding.add_argument("--out", metavar="FILE.npz", required=True)

    export = about_a_run("export", "write the encoder for another tool")
    export.add_argument("--format", choices=FORMATS, required=True)
    export.add_argument("--out", metavar="FILE", required=True)

    report = commands.add_parser("report", help="write an HTML page about runs", allow_abbrev=False)
    report.add_argument("workdirs", metavar="WORKDIR", nargs="+")
    report.add_argument(
        "--out", metavar="FILE.html", help="default: report.html, in a lone workdir"
    )
    return parser


def _overrides(words: list[str]) -> Fields:
    """Reads `--config.FIELD=VALUE` and `--config.FIELD VALUE`. A bare switch means true."""
    fields, words = {}, list(words)
    while words:
        flag, equals, text = words.pop(0).partition("=")
        if not flag.startswith(_OVERRIDE):
            raise UserError(f"Unknown argument {flag}. Fields are set with --config.FIELD=VALUE.")
        name = flag.removeprefix(_OVERRIDE)
        if equals or (words and not words[0].startswith("--")):
            fields[name] = parse_field(name, text if equals else words.pop(0))
        else:
            fields[name] = True
    return fields


def _train(args: argparse.Namespace, overrides: Fields) -> None:
    if args.resume is not None and args.workdir is not None:
        raise UserError("--resume names the workdir already. Leave out --workdir.")
    if "preset" in overrides:
        raise UserError(f"Choose a preset with --config=CONFIG:{overrides['preset']}.")
    base = load_config(args.config) if args.resume is None else Workdir(args.resume).record().config
    workdir = Workdir(args.resume or args.workdir) if args.resume or args.workdir else None
    prepared = prepare(from_fields(flatten(base) | overrides), workdir)
    run(prepared, workdir or default_workdir(locate(args.config)[0].stem, base, prepared.record))


def _perform(args: argparse.Namespace, overrides: Fields) -> None:
    if args.command == "train":
        _train(args, overrides)
    elif args.command == "eval":
        evaluate_workdir(args.workdir, args.step, args.data)
    elif args.command == "embed":
        embed(args.workdir, args.images, args.out, args.step)
    elif args.command == "export":
        lines = export_workdir(args.workdir, args.format, args.out, args.step)
        say(f"Wrote {args.out}. To load it:\n\n{lines}")
    else:
        say(f"Wrote {write_report(args.workdirs, args.out)}")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line and returns its exit status."""
    try:
        parser = _parser()
        args, rest = parser.parse_known_args(argv)
        if rest and args.command != "train":
            parser.error(f"{args.command} does not take {' '.join(rest)}")
        overrides = _overrides(rest)
        with hosts.joined(args.heartbeat) if args.distributed else nullcontext():
            _perform(args, overrides)
        return 0
    except (UserError, OSError) as error:
        print(printable(f"mvmoco: {error}"), file=sys.stderr)
        status = os.EX_TEMPFAIL if isinstance(error, HostLost) else 1
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        status = 128 + stop.signal_number
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    hosts.leave(status)
    return status
