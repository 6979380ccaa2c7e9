"""The hops of a read from device to device."""

from typing import Literal

#: What a slower read can be blamed on.
Hop = Literal["d2h", "wire", "h2d", "pipeline", "unknown"]
HOPS: tuple[Hop, ...] = ("d2h", "wire", "h2d")
#: The side that makes each copy.
ROLE_OF_HOP: dict[Hop, str] = {"d2h": "sender", "h2d": "receiver"}
