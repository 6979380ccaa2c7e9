"""Who takes part in a benchmark: one process on one host of a lease."""

from typing import Literal, NamedTuple, get_args

Role = Literal["sender", "receiver"]
ROLES: tuple[Role, ...] = get_args(Role)


class Member(NamedTuple):
    role: Role
    #: From 0, among the members with the same role.
    rank: int = 0

    def __str__(self) -> str:
        """Fit for messages and for the names of files and resources."""
        return f"{self.role}-{self.rank}" if self.rank else self.role


SENDER, RECEIVER = Member("sender"), Member("receiver")
#: The first member of any group listens for the others' control connections.
PAIR = (SENDER, RECEIVER)


def other_role(role: Role) -> Role:
    return "receiver" if role == "sender" else "sender"
