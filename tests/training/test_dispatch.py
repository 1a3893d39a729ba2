from hypothesis import given
from hypothesis import strategies as st

from mvmoco_jax.method.step import MAX_DISPATCH_STEPS
from mvmoco_jax.monitoring.timer import StepTimer
from mvmoco_jax.training.dispatch import dispatch_steps
from tests.support import resolved


def ends_of_dispatches(seconds_per_step, steps, fields):
    """Takes at least so many steps on an accelerator that is this fast."""
    settings, ends = resolved("small", fields), [0]
    timer = StepTimer(clock=lambda: ends[-1] * seconds_per_step)
    while ends[-1] < steps:
        count = dispatch_steps(settings, ends[-1], timer.seconds_per_step, on_cpu=False)
        assert 1 <= count <= MAX_DISPATCH_STEPS
        ends.append(ends[-1] + count)
        timer.finished(count)
    return ends[1:]


def test_a_dispatch_lasts_half_a_second_once_the_speed_is_known():
    assert ends_of_dispatches(0.1, 24, {"checkpoint.every_steps": 12}) == [1, 6, 11, 12, 17, 22, 24]
    assert ends_of_dispatches(60, 4, {}) == [1, 2, 3, 4]


@given(
    seconds=st.sampled_from([1e-5, 1e-2, 1]),
    steps=st.integers(40, 1400),
    every=st.integers(1, 300),
    after=st.integers(1, 20),
    traced=st.integers(1, 20),
)
def test_no_dispatch_passes_a_step_that_matters(seconds, steps, every, after, traced):
    fields = {"checkpoint.every_steps": every, "profile.after_step": after, "profile.steps": traced}
    ends = ends_of_dispatches(seconds, steps, fields)
    assert {after, after + traced, *range(every, steps, every)} <= set(ends)
