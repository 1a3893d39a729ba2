"""The commands without their flags. `mvmoco --help` needs no more, and so need not wait for JAX."""

import argparse
from importlib.metadata import version
from typing import NoReturn

from mvmoco_jax.errors import UserError

_COMMANDS = {
    "train": "pretrain an encoder, then evaluate it",
    "eval": "score a checkpoint",
    "sweep": "run a grid of settings over seeds",
    "embed": "write an embedding for each image",
    "search": "find the images that are most like a picture",
    "audit": "list duplicates, leaks, outliers and likely wrong labels",
    "predict": "classify images by a classifier that eval has fitted",
    "export": "write the encoder for another tool",
    "report": "write an HTML page about runs",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See {self.prog} --help.")


def outline() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """The whole command's parser, and each subcommand's."""
    parser = _Parser(prog="mvmoco", description="Turns unlabelled images into an encoder.")
    parser.add_argument("--version", action="version", version=f"mvmoco {version('mvmoco')}")
    commands = parser.add_subparsers(dest="command", required=True)
    return parser, {
        name: commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        for name, text in _COMMANDS.items()
    }
