"""A sender for clients of TPU Sync's CoordinationService, which has no rounds or verdict."""

import secrets
from contextlib import ExitStack

from raiden_perf.benchmarks.d2d_read import D2dReadCase
from raiden_perf.coordination.group import own_address
from raiden_perf.coordination.listener import Listener
from raiden_perf.coordination.nics import DataLink, offer_nics
from raiden_perf.coordination.peer import Peer
from raiden_perf.coordination.upstream import UpstreamService
from raiden_perf.coordination.upstream_pb2 import MetadataResponse, RaidenTransferEndpoint
from raiden_perf.devices import Device
from raiden_perf.engines import TransferSetup
from raiden_perf.engines.manager import ManagerRead
from raiden_perf.errors import UsageError
from raiden_perf.model.jobs import Job

#: Of the pattern that the cache holds, so that a client can verify what it reads.
SEED = 0


def serve_upstream(listener: Listener, job: Job, device: Device, token: str) -> Peer | None:
    """Offer a filled cache until such a client shuts us down (None), or our own peer comes."""
    settings, case = job.settings, job.cases[0]
    assert isinstance(case, D2dReadCase)
    engine = case.load_engine()
    cache = device.allocate(case.shape, case.dtype, case.num_layers)
    blocks = cache.block_set(0)
    blocks.fill(SEED)
    cache.synchronise()
    with ExitStack() as stack:
        transfers: list[ManagerRead] = []

        def arm(client_host: str) -> MetadataResponse:
            # Which address to publish is known only once a client has called.
            if not transfers:
                offer = offer_nics(settings.data_interfaces, own_address(job, client_host))
                setup = TransferSetup(
                    role="sender",
                    framework=case.framework,
                    num_layers=case.num_layers,
                    num_blocks=case.num_blocks,
                    block_bytes=case.block_bytes,
                    sets=1,
                    allocate=lambda: cache,
                    links=tuple(DataLink(nic, nic, False) for nic in offer.data or [offer.control]),
                    parallelism=case.parallelism,
                    num_slots=case.num_slots,
                    settings=settings,
                    token=token,
                )
                transfer = stack.enter_context(engine.open_read(setup))
                if not isinstance(transfer, ManagerRead):
                    raise UsageError(f"the {case.engine} engine does not have TPU Sync's verbs")
                transfers.append(transfer)
            uuid = secrets.randbits(32) | 1
            transfers[0].register_read(f"perf_test_{uuid}", uuid, blocks.ids)
            return MetadataResponse(
                endpoints=[
                    RaidenTransferEndpoint(endpoint=endpoint.address, shards=endpoint.shards)
                    for endpoint in transfers[0].endpoints
                ],
                transfer_uuid=uuid,
                transfer_req_id=f"perf_test_{uuid}",
                block_ids=blocks.ids.tolist(),
            )

        UpstreamService(listener, arm, settings.peer_timeout_s)
        return listener.accept(settings.peer_timeout_s)
