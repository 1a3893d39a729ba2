"""`search`, and the embeddings that it keeps."""

import json
import shutil

import numpy as np
import pytest
from sklearn.metrics.pairwise import cosine_similarity

from mvmoco_jax.cli.commands import main
from mvmoco_jax.inference.embedder import Embedder, EncoderOptions
from mvmoco_jax.inference.encoder import Encoder
from mvmoco_jax.tasks import kept
from tests.cli.test_process import python
from tests.support import write_pictures


@pytest.fixture
def pictures(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(kept, "_PART", 4)
    return write_pictures(tmp_path / "pictures", ["a", "b\n\x1b猫"], each=5)


@pytest.fixture
def encoded(finished, monkeypatch):
    """Checks the kept embeddings against new ones. Gives how many images that had to encode."""

    def count(source, usual=Encoder.encode_fitted, **options):
        embedder, blocks = Embedder(finished[0], EncoderOptions(**options)), []
        with monkeypatch.context() as patch:
            patch.setattr(
                Encoder, "encode_fitted", lambda *given: blocks.append(usual(*given)) or blocks[-1]
            )
            ours = kept.kept_embeddings(embedder, source)
        fresh = embedder.embed(source)
        assert (ours.names, ours.skipped) == (fresh.names, fresh.skipped)
        np.testing.assert_allclose(ours.features, fresh.features, atol=1e-5)
        return sum(map(len, blocks))

    return count


def test_it_gives_scikit_learns_nearest_as_json_and_as_text(finished, pictures, capsys):
    (pictures / "a/broken.png").write_bytes(b"no image")
    names, features, _ = Embedder(finished[0], EncoderOptions()).embed(pictures)
    expected, command = cosine_similarity(features), ["search", str(finished[0]), str(pictures)]
    capsys.readouterr()
    assert main([*command, names[7], names[1], "--top=3", "--json"]) == 0
    for answer, row in zip(json.loads(capsys.readouterr().out), (7, 1), strict=True):
        best = np.argsort(-expected[row])[:3]
        assert answer["query"] == names[row]
        assert [match["path"] for match in answer["matches"]] == [names[i] for i in best]
        scores = [match["similarity"] for match in answer["matches"]]
        np.testing.assert_allclose(scores, expected[row, best], atol=1e-4)
    assert main([*command, names[1], "--top=99"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert (lines[:2], len(lines)) == ([names[1], f"  1.0000  {names[1]}"], 11)


def test_only_new_and_changed_images_are_encoded(pictures, encoded, tmp_path):
    assert [encoded(pictures), encoded(pictures)] == [10, 0]
    shutil.copy(pictures / "a/00.png", pictures / "a/01.png")
    shutil.move(pictures / "a/02.png", pictures / "a/new.png")
    (pictures / "a/03.png").write_bytes(b"no image")
    assert [encoded(pictures), encoded(pictures)] == [2, 0]
    parts = sorted(tmp_path.glob("cache/mvmoco/embeddings/*/*"))
    assert sum(len(np.load(part)["features"]) for part in parts) == 9
    lost = len(np.load(parts[0])["features"])
    parts[0].write_bytes(parts[0].read_bytes()[:-99])
    assert encoded(pictures) == lost
    assert [encoded(pictures, step=10), encoded(pictures, size=24)] == [9, 9]


def test_rows_of_an_array_are_known_by_their_pixels(pictures, encoded, tmp_path):
    rows = np.random.default_rng(0).integers(0, 256, (6, 16, 16, 3), np.uint8)
    np.save(file := tmp_path / "rows.npy", rows)
    assert encoded(file) == 6
    rows[2] = rows[5]
    np.save(file, rows)
    assert encoded(file) == 1


def test_it_works_without_a_cache(pictures, encoded, tmp_path, capsys):
    (tmp_path / "cache").touch()
    assert [encoded(pictures), encoded(pictures)] == [10, 10]
    assert capsys.readouterr().out.count("Cannot keep") == 2


def test_another_process_finds_what_is_kept(finished, pictures, encoded):
    encoded(pictures)
    program = "from mvmoco_jax.cli import console_script; console_script()"
    output, errors = python(program, "search", finished[0], pictures, pictures / "a").communicate()
    assert (output.count("1.0000") >= 5, errors) == (True, "")


def test_mistakes_are_named(finished, pictures, refusal):
    command = "search", finished[0], pictures
    assert "does not exist" in refusal(*command, pictures / "no.png")
    assert "--top" in refusal(*command, pictures / "a", "--top=0")
    (pictures / "broken.png").write_bytes(b"no image")
    assert "can be read" in refusal(*command, pictures / "broken.png")
