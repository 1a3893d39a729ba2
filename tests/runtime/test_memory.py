from types import SimpleNamespace

import jax.numpy as jnp
import psutil
import pytest

from mvmoco_jax import UserError, load_config
from mvmoco_jax.runtime.memory import naming_remedies, remedies


def test_a_failed_allocation_names_the_remedies():
    with pytest.raises(UserError, match=r"(?s)Out of memory.*model\.remat.*batch_size"):  # noqa: SIM117
        with naming_remedies(remedies(load_config("small"))):
            jnp.zeros(2**50).block_until_ready()


def test_other_faults_are_not_taken_for_it():
    with pytest.raises(ValueError, match="shapes"), naming_remedies(remedies(load_config("small"))):
        raise ValueError("incompatible shapes")


def test_a_step_larger_than_the_machine_is_refused_unrun(tiny, tmp_path, refusal, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=10**5))
    assert "model.remat=true" in refusal("train", *tiny, "--workdir", tmp_path)
    assert not (tmp_path / "metrics.jsonl").exists()
