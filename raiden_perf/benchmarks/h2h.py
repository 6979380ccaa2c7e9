"""Host memory to host memory, with no framework: the wire's ceiling. The sender pushes."""

from contextlib import ExitStack

from pydantic import JsonValue

from raiden_perf import _native
from raiden_perf.coordination.messages import Endpoints
from raiden_perf.coordination.pair import Pair, transport_options
from raiden_perf.devices import HostCache
from raiden_perf.model.cases import H2hCase
from raiden_perf.model.results import Result
from raiden_perf.timing.transfers import Rounds, set_up_rounds


def run_h2h(case: H2hCase, pair: Pair) -> tuple[Result, ...]:
    """One side's part. The sender, which holds the clock, returns the result."""

    def allocate(sets: int) -> HostCache:
        geometry = (case.num_layers, sets * case.num_blocks, case.block_size)
        return HostCache(_native.BlockCache.allocate(*geometry, pair.numa_nodes), sets)

    with ExitStack() as stack:
        rounds = set_up_rounds(case, pair, None, allocate, stack)
        memory = rounds.cache.memory
        assert memory is not None
        options = transport_options(pair.settings, pair.token, busy_poll=case.busy_poll)
        if pair.role == "receiver":
            with _native.BlockServer(memory, pair.listen(), options) as server:
                server.arm(push=True)
                pair.peer.send(Endpoints(endpoints=tuple((text, ()) for text in server.endpoints)))
                rounds.follow()
            return ()
        links = pair.native_links([text for text, _ in pair.peer.receive(Endpoints).endpoints])
        with _native.BlockClient(memory, links, case.parallelism, options) as client:
            return (_push(rounds, client),)


def _push(rounds: Rounds, client: _native.BlockClient) -> Result:
    block_lists = rounds.block_lists()
    reports: list[_native.TransferReport] = []
    # `push` returns when the receiver has counted the last byte.
    measurement = rounds.drive(
        lambda round_: reports.append(client.push(*block_lists[round_.buffer_set])), peer_arms=False
    )
    last = reports[-1]
    details: dict[str, JsonValue] = {
        "links": rounds.pair.describe_links(),
        "link_bytes": list(last.link_bytes),
        "streams": last.streams,
        "send_path": last.send_path,
        "congestion_control": client.congestion_control,
        "numa_bound": client.numa_bound,
    }
    return rounds.result(measurement, len(rounds.pair.links), details)
