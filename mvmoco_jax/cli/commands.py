"""The subcommands, and how they end."""

import argparse
import os
import signal
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from mvmoco_jax.cli.flags import parse
from mvmoco_jax.config.fields import Fields, flatten
from mvmoco_jax.config.files import load_config, locate, running
from mvmoco_jax.distributed import hosts
from mvmoco_jax.errors import Interrupted, Temporary, UserError
from mvmoco_jax.evaluate.command import evaluate_workdir
from mvmoco_jax.inference.embed import embed
from mvmoco_jax.inference.embedder import EncoderOptions
from mvmoco_jax.inference.export import export
from mvmoco_jax.report.page import write_report
from mvmoco_jax.run import run
from mvmoco_jax.sweep.plan import Sweep, load_sweep
from mvmoco_jax.sweep.run import run_sweep
from mvmoco_jax.tasks.audit import audit
from mvmoco_jax.tasks.predict import export_classifier, predict
from mvmoco_jax.tasks.search import search
from mvmoco_jax.terminal import say
from mvmoco_jax.training.prepare import prepare, prepare_and_place
from mvmoco_jax.workdir.extend import extend
from mvmoco_jax.workdir.naming import RUNS, default_workdir
from mvmoco_jax.workdir.workdir import Workdir


def _train(args: argparse.Namespace, overrides: Fields) -> None:
    if "preset" in overrides:
        raise UserError(f"Choose a preset with --config=CONFIG:{overrides['preset']}.")
    if args.resume is not None and args.workdir is not None:
        extend(Workdir(args.resume), Workdir(args.workdir), overrides)
        args.resume = args.workdir
    workdir = Workdir(args.resume or args.workdir) if args.resume or args.workdir else None
    base = (
        flatten(load_config(args.config)) if args.resume is None else _stored(Workdir(args.resume))
    )
    if workdir:
        run(prepare(base | overrides, workdir), workdir)
    else:
        name = locate(args.config)[0].stem
        run(*prepare_and_place(base | overrides, partial(default_workdir, name, base)))


def _stored(workdir: Workdir) -> Fields:
    """What was "auto" is chosen anew until the run has trained, to follow a corrected setting."""
    record = workdir.record()
    return flatten(record.settings) if workdir.has_trained() else record.requested


def _sweep(args: argparse.Namespace, overrides: Fields) -> None:
    if not (args.sweep or args.config):
        raise UserError("Name a sweep, or give --config and --grid. See mvmoco sweep --help.")
    sweep = load_sweep(args.sweep) if args.sweep else Sweep(args.config)
    sweep = sweep.on(args.config) if args.config else sweep
    for axis, *words in args.grid:
        if not words:
            raise UserError(f"--grid {axis} has no values. Write them as in --grid epochs 10 20.")
        sweep = sweep.with_axis(axis, words)
    seeds = sweep.seeds if args.seeds is None else args.seeds
    sweep = replace(sweep, seeds=seeds, protocol=args.protocol or sweep.protocol)
    root = Workdir(args.workdir or RUNS / "sweeps" / locate(sweep.config)[0].stem)
    run_sweep(Path(args.sweep or "grid").stem, sweep, overrides, root, train=not args.collect)


def _use_encoder(args: argparse.Namespace) -> None:
    options = EncoderOptions(args.step, args.size, args.bands, args.range, args.precision)
    if args.command == "embed":
        embed(args.encoder, args.images, args.out, options)
    elif args.command == "search":
        search(args.encoder, args.images, args.queries, args.top, args.json, options)
    elif args.command == "audit":
        labels = args.labels, args.image_column, args.label_column
        audit(args.encoder, args.images, args.out, options, *labels)
    else:
        predict(args.workdir, args.images, args.out, args.classifier, options)


def _perform(args: argparse.Namespace, overrides: Fields) -> None:
    for file in args.imports:
        with running(Path(file).expanduser()):
            pass
    if args.command == "train":
        _train(args, overrides)
    elif args.command == "eval":
        protocol = args.protocol, args.epochs, args.batch_size
        labels = args.labels, args.image_column, args.label_column
        evaluate_workdir(args.workdir, args.step, args.data, *protocol, *labels)
    elif args.command == "sweep":
        _sweep(args, overrides)
    elif args.command in ("embed", "search", "audit", "predict"):
        _use_encoder(args)
    elif args.command == "export":
        options = args.step, args.size
        lines = (
            export(args.encoder, args.format, args.out, *options)
            if args.classifier is None
            else export_classifier(args.encoder, args.format, args.out, args.classifier, *options)
        )
        say(f"Wrote {args.out}. To load it:\n\n{lines}")
    else:
        say(f"Wrote {write_report(args.workdirs, args.out)}")


def main(argv: Sequence[str]) -> int:
    """Runs a command line and returns its exit status."""
    try:
        args, overrides = parse(argv)
        with hosts.joined(args.heartbeat) if args.distributed else nullcontext():
            _perform(args, overrides)
        return 0
    except (UserError, OSError) as error:
        say(f"mvmoco: {error}", error=True)
        status = os.EX_TEMPFAIL if isinstance(error, Temporary) else 1
    except Interrupted as stop:
        say(str(stop), error=True)
        status = 128 + stop.signal_number
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    hosts.leave(status)
    return status
