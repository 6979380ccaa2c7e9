"""The receiver's device reads the sender's: D2H, the wire and H2D, end to end."""

import statistics
from collections.abc import Sequence
from contextlib import ExitStack

from pydantic import JsonValue

from raiden_perf.coordination.addresses import split_address
from raiden_perf.coordination.messages import Endpoints
from raiden_perf.coordination.pair import Pair, transport_options
from raiden_perf.devices import Cache, Device
from raiden_perf.engines import Endpoint, Transfer, Unsupported, open_transfer, require_engine
from raiden_perf.model.cases import D2dReadCase
from raiden_perf.model.results import Result
from raiden_perf.timing.loop import Iteration
from raiden_perf.timing.transfers import Rounds, set_up_rounds


def run_d2d_read(case: D2dReadCase, pair: Pair, device: Device) -> tuple[Result, ...]:
    """One side's part. The receiver, which holds the clock, returns the result."""

    def allocate(sets: int) -> Cache:
        return device.allocate(case.shape, case.dtype, case.num_layers, sets)

    try:
        require_engine(case.engine, device)
    except Unsupported as reason:
        return case.without_values(
            "unsupported",
            str(reason),
            platform=device.platform,
            hardware=device.hardware,
            link=pair.link_class(len(pair.links)),
        )
    with ExitStack() as stack:
        rounds = set_up_rounds(case, pair, device, allocate, stack)
        transfer = stack.enter_context(
            open_transfer(
                case,
                rounds.cache,
                listen=pair.listen() if pair.role == "sender" else (),
                options=transport_options(pair.settings, pair.token),
            )
        )
        if pair.role == "receiver":
            return (_read(rounds, transfer),)
        _serve(rounds, transfer)
        return ()


def _request(round_: Iteration) -> tuple[str, int]:
    """A round's request id and uuid. The uuid is fresh, and never 0."""
    return f"round-{round_.number}", round_.seed | 1


def _serve(rounds: Rounds, transfer: Transfer) -> None:
    block_lists = rounds.block_lists()

    def arm(round_: Iteration) -> None:
        transfer.register_read(*_request(round_), block_lists[round_.buffer_set][0])

    endpoints = tuple((endpoint.address, endpoint.shards) for endpoint in transfer.endpoints)
    rounds.pair.peer.send(Endpoints(endpoints=endpoints))
    rounds.follow(arm, settle=lambda round_: transfer.wait(_request(round_)[0]))


def _read(rounds: Rounds, transfer: Transfer) -> Result:
    pair, block_lists = rounds.pair, rounds.block_lists()
    published = pair.peer.receive(Endpoints).endpoints
    details: dict[str, JsonValue]
    if rounds.case.engine == "native":
        remote = _over_links(pair, [address for address, _ in published])
        link_count, details = len(pair.links), {"links": pair.describe_links()}
    else:
        # TPU Sync chooses its own NICs.
        remote = [Endpoint(address, shards) for address, shards in published]
        link_count = len({split_address(address, 1)[0] for address, _ in published})
        details = {"endpoints": [address for address, _ in published]}
    hops: list[dict[str, int]] = []

    def read(round_: Iteration) -> None:
        req_id, uuid = _request(round_)
        transfer.start_read(req_id, uuid, remote, *block_lists[round_.buffer_set])
        hops.append(transfer.wait(req_id))

    measurement = rounds.drive(read, peer_arms=True)
    timed = hops[measurement.warmups :] or hops
    hop_busy_ns = {hop: round(statistics.median(one[hop] for one in timed)) for hop in timed[0]}
    return rounds.result(measurement, link_count, transfer.details | details, hop_busy_ns)


def _over_links(pair: Pair, addresses: Sequence[str]) -> list[Endpoint]:
    return [
        Endpoint(
            address,
            local_address=link.local.address,
            interface=link.interface,
            numa_node=link.local.numa_node,
        )
        for link, address in pair.routes(addresses)
    ]
