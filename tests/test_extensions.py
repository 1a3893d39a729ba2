"""The manual's own backbone and objective, in real processes."""

import re

import numpy as np
import pytest

from mvmoco_jax import UserError
from mvmoco_jax.extensions import Backbone, register_backbone
from tests.cli.test_process import python
from tests.support import ROOT, finish, losses, start, write_pictures


def test_they_train_resume_and_embed_but_only_when_asked_for(tiny, tmp_path, refusal):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    (file := tmp_path / "mine.py").write_text(blocks[-1])
    own, run = (
        ["--config.model.backbone=shallow", "--config.method.objective=cosine"],
        tmp_path / "r",
    )
    finish(start(*tiny, *own, "--import", file, "--workdir", run))
    whole = losses(run)
    assert -1 <= whole[-1][1] < min(whole[0][1], 0)
    (run / "checkpoints/12").rename(run / "unused")
    assert "Resuming from step 10" in finish(start("--resume", run, "--import", file))
    assert losses(run) == whole

    command = "embed", run, write_pictures(tmp_path / "pets", "a"), "--out", tmp_path / "out.npz"
    assert "--import FILE.py" in refusal(*command)
    assert "No such file" in refusal(*command, "--import", tmp_path / "none.py")
    program = "from mvmoco_jax.cli import console_script; console_script()"
    finish(python(program, *command, "--import", file))
    assert np.load(tmp_path / "out.npz")["embeddings"].shape == (6, 4)


@pytest.mark.parametrize(("name", "module"), [("resnet18", Backbone), ("mine", object)])
def test_a_taken_name_and_another_kind_of_module_are_refused(name, module):
    with pytest.raises(UserError, match=name):
        register_backbone(name, module)
