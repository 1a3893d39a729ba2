from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from mvmoco_jax.core.step import MOST_STEPS
from mvmoco_jax.runtime.pace import Pace
from tests.support import configured


def ends_of_dispatches(seconds_per_step, epoch, fields):
    """Runs two epochs on an accelerator that is this fast."""
    config, devices = configured("small", fields), SimpleNamespace(are_cpus=False)
    ends = [0]
    trainer = SimpleNamespace(config=config, devices=devices, steps_per_epoch=epoch)
    pace = Pace(trainer, clock=lambda: ends[-1] * seconds_per_step)
    while ends[-1] < 2 * epoch:
        count = pace.steps_after(ends[-1], pace.seconds_per_step)
        assert 1 <= count <= MOST_STEPS
        ends.append(ends[-1] + count)
        pace.finished(count)
    return ends[1:]


def test_a_dispatch_lasts_half_a_second_once_the_speed_is_known():
    assert ends_of_dispatches(0.1, 12, {}) == [1, 6, 11, 12, 17, 22, 24]
    assert ends_of_dispatches(60, 2, {}) == [1, 2, 3, 4]


@given(
    seconds=st.sampled_from([1e-5, 1e-2, 1]),
    epoch=st.integers(20, 700),
    every=st.integers(1, 300),
    after=st.integers(1, 20),
    traced=st.integers(1, 20),
)
def test_no_dispatch_passes_a_step_that_matters(seconds, epoch, every, after, traced):
    fields = {"checkpoint.every_steps": every, "profile.after_step": after, "profile.steps": traced}
    ends = ends_of_dispatches(seconds, epoch, fields)
    assert {epoch, after, after + traced, *range(every, 2 * epoch, every)} <= set(ends)
    assert ends[-1] == 2 * epoch
