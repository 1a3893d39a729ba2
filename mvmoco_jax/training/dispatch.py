"""How many steps go to the devices in one call. Results do not depend on it."""

from mvmoco_jax.config.schema import Settings
from mvmoco_jax.method.step import MAX_DISPATCH_STEPS

# A dispatch is how long a signal or the progress bar waits. It is longer on a CPU, where each
# dispatch asks the system for its working memory anew.
_SECONDS, _SECONDS_ON_CPU = 0.5, 3.0


def dispatch_steps(settings: Settings, step: int, seconds_per_step: float, on_cpu: bool) -> int:
    """Of the dispatch after `step`, which ends at a checkpoint and at either end of a profile."""
    if not seconds_per_step:
        return 1
    every, profile = settings.checkpoint.every_steps, settings.profile
    edges = (profile.after_step, profile.after_step + profile.steps) if profile.steps else ()
    return min(
        max(round((_SECONDS_ON_CPU if on_cpu else _SECONDS) / seconds_per_step), 1),
        every - step % every if every else MAX_DISPATCH_STEPS,
        *(edge - step for edge in edges if edge > step),
        MAX_DISPATCH_STEPS,
    )
