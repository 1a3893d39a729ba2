"""How the schema declares one setting."""

from collections.abc import Callable, Collection
from dataclasses import field
from typing import Any, Final, Literal, NamedTuple

Auto = Literal["auto"]
AUTO: Final = "auto"


class Rule(NamedTuple):
    wanted: str | Collection[str]  # in words, or the choices, which a registry may add to
    holds: Callable[[Any], bool]

    def __str__(self) -> str:
        return self.wanted if isinstance(self.wanted, str) else f"one of {', '.join(self.wanted)}"


class Declaration(NamedTuple):
    default: Any
    meaning: str
    rule: Rule | None
    auto: bool
    resumable: bool


def setting(
    default: Any,
    meaning: str,
    rule: Rule | None = None,
    auto: bool = False,
    resumable: bool = False,
) -> Any:
    """A field of the schema.

    Args:
        default: its value in a config that does not name it.
        meaning: its entry in the manual.
        rule: its limits.
        auto: a config may leave it "auto", for `automatic.py` to choose.
        resumable: it does not affect training, and so may change between resumes.
    """
    return field(metadata={"declaration": Declaration(default, meaning, rule, auto, resumable)})


def one_of(choices: Collection[str]) -> Rule:
    return Rule(choices, lambda value: value in choices)


def at_least(low: int) -> Rule:
    return Rule(f"at least {low}", lambda value: value >= low)


def between(low: float, high: float) -> Rule:
    return Rule(f"between {low:,} and {high:,}", lambda value: low <= value <= high)


def interval(limit: float) -> Rule:
    return Rule(
        f"(low, high) with 0 < low <= high <= {limit}",
        lambda pair: len(pair) == 2 and 0 < pair[0] <= pair[1] <= limit,
    )


SHARE = between(0, 1)
POSITIVE = Rule("above 0", lambda value: value > 0)
