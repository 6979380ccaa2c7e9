"""The settings of each kind of pool."""

from typing import Literal

from raiden_perf.model.pools import PoolBase


class LocalPool(PoolBase):
    """Two processes on this machine."""

    provider: Literal["local"] = "local"


Pool = LocalPool
