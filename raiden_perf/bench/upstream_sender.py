"""A sender for clients of TPU Sync's CoordinationService, which has no rounds or verdict."""

import secrets
from contextlib import ExitStack

from raiden_perf import _native
from raiden_perf.coordination.listener import Listener
from raiden_perf.coordination.nics import offer_nics
from raiden_perf.coordination.pair import own_address, transport_options
from raiden_perf.coordination.peer import Peer
from raiden_perf.coordination.upstream import UpstreamService
from raiden_perf.coordination.upstream_pb2 import MetadataResponse, RaidenTransferEndpoint
from raiden_perf.devices import Device
from raiden_perf.engines import Transfer, open_transfer
from raiden_perf.model.cases import D2dReadCase
from raiden_perf.model.jobs import Job

#: Of the pattern that the cache holds, so that a client can verify what it reads.
SEED = 0


def serve_upstream(
    listener: Listener, job: Job, case: D2dReadCase, device: Device, token: str
) -> Peer | None:
    """Offer a filled cache until such a client shuts us down (None), or our own peer comes."""
    settings = job.settings
    cache = device.allocate(case.shape, case.dtype, case.num_layers)
    blocks = cache.block_set(0)
    blocks.fill(SEED)
    cache.synchronise()
    with ExitStack() as stack:
        transfers: list[Transfer] = []

        def arm(client_host: str) -> MetadataResponse:
            # Which address to publish is known only once a client has called.
            if not transfers:
                offer = offer_nics(settings.data_interfaces, own_address(job, client_host))
                listen = [
                    _native.Listen(nic.address, settings.data_port, numa_node=nic.numa_node)
                    for nic in offer.data or [offer.control]
                ]
                options = transport_options(settings, token)
                transfer = open_transfer(case, cache, listen=listen, options=options)
                transfers.append(stack.enter_context(transfer))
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
