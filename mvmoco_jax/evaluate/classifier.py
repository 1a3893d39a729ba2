"""The classifier that an evaluation fitted, as it is kept for `predict`."""

import io
import json
from typing import NamedTuple, Self

import numpy as np

from mvmoco_jax.evaluate.linear import Probe


class StoredClassifier(NamedTuple):
    probe: Probe
    classes: list[str]
    confusions: list[list[int]]  # on the test split: a class, a prediction, and how often
    data: str  # the name of the set that it was fitted to
    # The encoder whose features it takes.
    step: int
    size: int
    crop: str
    blend: float
    finetuned: str = ""  # the folder in the workdir that has its backbone instead

    def to_bytes(self) -> bytes:
        about = json.dumps({name: getattr(self, name) for name in self._fields[1:]})
        np.savez(file := io.BytesIO(), about=about, **self.probe._asdict())
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        try:
            with np.load(io.BytesIO(content)) as arrays:
                probe = Probe(*(arrays[name] for name in Probe._fields))
                return cls(probe, **json.loads(str(arrays["about"])))
        except Exception as error:  # damage surfaces as nearly any type
            raise ValueError("It is no classifier.") from error
