"""Who takes part in a benchmark: one process on one host of a lease."""

from typing import Annotated, Literal, NamedTuple, get_args

from pydantic import Field

Role = Literal["sender", "receiver"]
ROLES: tuple[Role, ...] = get_args(Role)
#: Of one role. Every member hears every other's messages, so the cost grows with the square.
MemberCount = Annotated[int, Field(strict=True, ge=1, le=32)]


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


def members_of(senders: int, receivers: int) -> tuple[Member, ...]:
    counts = zip(ROLES, (senders, receivers), strict=True)
    return tuple(Member(role, rank) for role, count in counts for rank in range(count))


def other_role(role: Role) -> Role:
    return "receiver" if role == "sender" else "sender"
