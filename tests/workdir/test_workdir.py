import json

import pytest

from mvmoco_jax.config.fields import flatten
from mvmoco_jax.training.prepare import prepare
from mvmoco_jax.workdir.workdir import Workdir
from tests.support import snapshot


@pytest.mark.parametrize(
    "name",
    [
        "config.json",
        "metrics.jsonl",
        "results.json",
        "checkpoints",
        "start.safetensors",
        "frozen.safetensors",
    ],
)
def test_another_programs_files_are_left_alone(tiny, tmp_path, refusal, name):
    (tmp_path / name).write_text('{"theirs": 1}')
    before = snapshot(tmp_path)
    assert name in refusal("train", *tiny, "--workdir", tmp_path)
    assert "is a file" in refusal("train", *tiny, "--workdir", tmp_path / name)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"resnet10"', '"other"', "model.backbone must be one of"), ('"seed": 0,', "", "is damaged")],
)
def test_a_record_that_cannot_be_followed_is_refused(workdir, refusal, old, new, message):
    (workdir / "config.json").write_text((workdir / "config.json").read_text().replace(old, new))
    assert message in refusal("eval", workdir)


def test_a_stored_run_beyond_a_later_limit_goes_on(workdir):
    stored = json.loads((workdir / "config.json").read_text())
    stored["config"]["method"]["targets"] = 17
    (workdir / "config.json").write_text(json.dumps(stored))
    settings = Workdir(workdir).record().settings
    assert prepare(flatten(settings), Workdir(workdir)).record.settings == settings
