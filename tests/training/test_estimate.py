from types import SimpleNamespace

from mvmoco_jax.training.estimate import warn_if_slow


def test_only_a_long_run_is_pointed_to_small(capsys):
    step = SimpleNamespace(cost_analysis=lambda: {"flops": 1e6})
    warn_if_slow(step, steps=1)
    assert capsys.readouterr().out == ""
    warn_if_slow(step, steps=10**15)
    assert "days" in (warning := capsys.readouterr().out)
    assert "--config=small" in warning
