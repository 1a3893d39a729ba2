"""The ways in which a run ends early without being a bug."""


class UserError(Exception):
    """Bad input or settings. The message names the cause and the mend, and stands alone."""


class Diverged(UserError):
    """Something that training computed is not finite."""

    def __str__(self) -> str:
        return f"{self.args[0]} Start a new run with a lower optimizer.learning_rate."


class Temporary(UserError):
    """Nobody's mistake, so a launcher tries again."""


class HostLost(Temporary):
    """Another host of the run has died."""

    def __str__(self) -> str:
        return f"{self.args[0]} To continue, start the same command again on every host."


class Interrupted(KeyboardInterrupt):
    """A signal stopped training, after its state was saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def brief(error: BaseException) -> str:
    """A library's message, cut to fit into one of ours."""
    return " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
