import json

import pytest

from mvmoco_jax.runtime.workdir import Workdir
from tests.support import snapshot


def test_a_second_run_in_one_workdir_is_refused(workdir, refusal):
    with Workdir(workdir).claim(Workdir(workdir).record()):
        assert "Another run" in refusal("train", "--resume", workdir)


@pytest.mark.parametrize("name", ["config.json", "metrics.jsonl", "results.json", "checkpoints"])
def test_another_programs_files_are_left_alone(tiny, tmp_path, refusal, name):
    (tmp_path / name).write_text('{"theirs": 1}')
    before = snapshot(tmp_path)
    assert name in refusal("train", *tiny, "--workdir", tmp_path)
    assert "is a file" in refusal("train", *tiny, "--workdir", tmp_path / name)
    assert snapshot(tmp_path) == before


def test_a_newer_format_is_refused_by_name(workdir, refusal):
    (workdir / "config.json").write_text(json.dumps({"format_version": 99}))
    assert "format 99" in refusal("eval", workdir)
