"""Training a finished run further."""

from mvmoco_jax.cli.commands import main
from tests.support import flags, losses, results, snapshot


def test_at_a_constant_rate_it_is_one_long_run(tiny, tmp_path, refusal, capsys):
    steady = flags({"optimizer.schedule": "constant", "eval.every_epochs": 0})
    short, long, further = (tmp_path / name for name in ("short", "long", "further"))
    for workdir, epochs in ((short, 1), (long, 2)):
        command = ["train", *tiny, *steady, f"--config.epochs={epochs}", f"--workdir={workdir}"]
        assert main(command) == 0
    before = snapshot(short)
    advice = refusal("train", "--resume", short, "--config.epochs=2").partition("further: mvmoco")
    command = advice[2].replace("NEW", str(further)).split()
    for step in (4, 8):  # the same command again resumes
        assert main(command) == 0
        assert f"Resuming from step {step} of 8" in capsys.readouterr().out
    assert (losses(further), results(further)) == (losses(long), results(long))
    assert snapshot(short) == before


def test_nothing_else_may_change_and_no_run_is_overwritten(workdir, tmp_path, refusal):
    before, command = snapshot(workdir), ("train", "--resume", workdir, "--workdir")
    for changes in ({}, {"epochs": 2}, {"epochs": "auto"}, {"epochs": 9, "seed": 1}):
        assert "above its 3" in refusal(*command, tmp_path / "new", *flags(changes))
    assert "other settings" in refusal(*command, workdir, "--config.epochs=9")
    assert (snapshot(workdir), (tmp_path / "new").exists()) == (before, False)
