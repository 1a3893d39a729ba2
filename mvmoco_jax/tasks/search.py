"""`mvmoco search`: the images that are nearest to each query, by cosine similarity."""

import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

import numpy as np

from mvmoco_jax.distributed.sharing import sharing_accelerators
from mvmoco_jax.errors import UserError
from mvmoco_jax.evaluate.knn import nearest
from mvmoco_jax.files import PathLike
from mvmoco_jax.inference.embedder import Embedder, EncoderOptions, encode_readable, require_images
from mvmoco_jax.tasks.kept import kept_embeddings
from mvmoco_jax.terminal import printable, say


@sharing_accelerators()
def search(
    name: PathLike,
    images: PathLike,
    queries: Sequence[PathLike],
    top: int,
    as_json: bool,
    options: EncoderOptions,
) -> None:
    """Only the answer goes to standard output."""
    if top < 1:
        raise UserError(f"--top must be at least 1; it is {top}.")
    for source in (images, *queries):
        require_images(source)
    with redirect_stdout(sys.stderr):
        embedder = Embedder(name, options)
        asked = [split for query in queries for split in embedder.images(query)]
        wanted = embedder.checked(encode_readable(embedder.encoder, asked), "the queries")
        known = kept_embeddings(embedder, images)
    similarities, rows = nearest(known.features, wanted.features, min(top, len(known.names)))
    rounded = np.asarray(similarities, float).round(4).tolist()
    answers = [
        (query, [(known.names[i], score) for i, score in zip(found, scores, strict=True)])
        for query, found, scores in zip(wanted.names, rows.tolist(), rounded, strict=True)
    ]
    say((_as_json if as_json else _as_text)(answers))


Answers = list[tuple[str, list[tuple[str, float]]]]


def _as_json(answers: Answers) -> str:
    content = [
        {"query": query, "matches": [{"path": x, "similarity": score} for x, score in matches]}
        for query, matches in answers
    ]
    return json.dumps(content, indent=2)


def _as_text(answers: Answers) -> str:
    def line(text: str) -> str:
        return printable(text).replace("\n", "\\n")

    return "\n\n".join(
        "\n".join([line(query), *(line(f"  {score:.4f}  {x}") for x, score in matches)])
        for query, matches in answers
    )
