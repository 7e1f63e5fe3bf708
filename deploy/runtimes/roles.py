"""The names of a run's roles, and the error that says one has failed."""

from planfleet.common.errors import RunError

LEARNER, REPLAY, EVALUATOR = "learner", "replay server", "evaluator"


def actor_name(number: int) -> str:
    return f"actor {number}"


def follower_name(rank: int) -> str:
    return f"{LEARNER} {rank}"


def titled(role: str) -> str:
    return f"The {role}" if role in (LEARNER, REPLAY, EVALUATOR) else role.capitalize()


class RoleFailure(RunError):
    """A role has failed.

    `raised` tells an exception in the role's code from a process that died or fell silent.
    """

    def __init__(self, role: str, cause: str, raised: bool) -> None:
        super().__init__(f"{titled(role)} failed: {cause}")
        self.role, self.cause, self.raised = role, cause, raised
        self.delivered = False
        """Whether replay holds steps from the actor that failed."""

    def __reduce__(self) -> tuple[type[RunError], tuple[str]]:
        return RunError, (str(self),)
