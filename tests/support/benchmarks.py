"""A case's own `run`, which raises where a worker would report a failure."""

from raiden_perf.coordination.nics import DataLink, find_nic
from raiden_perf.engines import TransferSetup
from raiden_perf.model.members import Member
from raiden_perf.model.pools import WorkerSettings
from raiden_perf.timing.context import Context


def run_here(case, device, role):
    return tuple(case.run(Context(Member(role), device)))


def open_read(case, cache, role, timeout_s):
    """One side of a case's read over a cache, on loopback."""
    loopback = find_nic("127.0.0.1")
    setup = TransferSetup(
        role=role,
        framework=case.framework,
        num_layers=case.num_layers,
        num_blocks=case.num_blocks,
        block_bytes=case.block_bytes,
        sets=cache.sets,
        allocate=lambda: cache,
        links=(DataLink(loopback, loopback, pinned=False),),
        parallelism=case.parallelism,
        settings=WorkerSettings(peer_timeout_s=timeout_s),
        token="secret",
    )
    return case.load_engine().open_read(setup)
