from types import SimpleNamespace

import jax.numpy as jnp
import psutil
import pytest

from mvmoco_jax import UserError
from mvmoco_jax.cli.commands import main
from mvmoco_jax.training.memory import naming_remedies, remedies
from tests.support import losses, resolved


def test_a_failed_allocation_names_the_remedies():
    with pytest.raises(UserError, match=r"(?s)Out of memory.*model\.remat.*batch_size"):  # noqa: SIM117
        with naming_remedies(remedies(resolved("small"))):
            jnp.zeros(2**50).block_until_ready()


def test_other_faults_are_not_taken_for_it():
    with pytest.raises(ValueError, match="shapes"), naming_remedies(remedies(resolved("small"))):
        raise ValueError("incompatible shapes")


@pytest.mark.parametrize(("present", "compiles"), [(10**5, False), (10**6, True)])
def test_a_step_larger_than_the_machine_is_refused_unrun(
    tiny, tmp_path, monkeypatch, capsys, present, compiles
):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=present))
    assert main(["train", *tiny, f"--workdir={tmp_path}"]) == 1
    output = capsys.readouterr()
    assert "model.remat=true" in output.err
    assert ("Compiling" in output.out) == compiles
    assert not (tmp_path / "metrics.jsonl").exists()


def test_the_corrected_command_takes_the_place_of_one_that_ran_out(
    tiny, finished, tmp_path, refusal
):
    huge = ["--config.model.width=1024", "--config.model.backbone=resnet101"]
    huge += ["--config.method.targets=16", "--config.model.projector=65536, 65536, 8"]
    assert "Out of memory" in refusal("train", *tiny, *huge, "--workdir", tmp_path)
    (tmp_path / "start.safetensors").write_text("as if it had started from some")
    assert main(["train", *tiny, f"--workdir={tmp_path}"]) == 0
    assert losses(tmp_path) == losses(finished[0])
    assert not (tmp_path / "start.safetensors").exists()
