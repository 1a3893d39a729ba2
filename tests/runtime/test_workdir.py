import pytest

from tests.support import snapshot


@pytest.mark.parametrize("name", ["config.json", "metrics.jsonl", "results.json", "checkpoints"])
def test_another_programs_files_are_left_alone(tiny, tmp_path, refusal, name):
    (tmp_path / name).write_text('{"theirs": 1}')
    before = snapshot(tmp_path)
    assert name in refusal("train", *tiny, "--workdir", tmp_path)
    assert "is a file" in refusal("train", *tiny, "--workdir", tmp_path / name)
    assert snapshot(tmp_path) == before
