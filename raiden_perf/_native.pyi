"""The C++ engine: host memory, block copies, test patterns, transport and KV-cache manager.

Every call that takes time releases the GIL, and Ctrl-C interrupts every wait. Bad arguments
raise ``ValueError`` or ``TypeError``; a failure at run time raises ``TransferError``; memory
that cannot be had raises ``MemoryError``. docs/engine.md has the design and the limits.
"""

from collections.abc import Callable, Sequence
from typing import Any, Final, Literal, Self, TypeAlias, final, overload

import numpy as np
import numpy.typing as npt
from typing_extensions import Buffer

# A flat array of any integer type. Lists and ranges work too, at a cost for each element.
_Blocks: TypeAlias = npt.NDArray[np.integer[Any]] | Sequence[int]
_Memory: TypeAlias = Region | Buffer | npt.NDArray[Any]
# (layer, device block ids, host bytes): the bytes are those blocks, one after another.
_LayerCopy: TypeAlias = Callable[[int, npt.NDArray[np.uint32], npt.NDArray[np.uint8]], object]

POISON_BYTE: Final[int]
PROTOCOL_VERSION: Final[int]
MAX_STREAMS: Final[int]
"""The most streams of one client, over all its links."""
MAX_BLOCKS: Final[int]
"""The most blocks in a layer, and in a block list."""
DEFAULT_SLOT_BYTES: Final[int]

class TransferError(RuntimeError):
    """A transfer failed. The message names the peer and the cause."""

# Memory

@final
class HostBuffer:
    """Zeroed, resident, page-aligned memory, on huge pages where the kernel gives them.

    It has the buffer protocol: ``np.frombuffer(buffer, np.uint8)`` is a writable view.
    """

    def __init__(self, nbytes: int, numa_nodes: Sequence[int] = ()) -> None:
        """Allocate, in equal consecutive parts on ``numa_nodes`` (-1 is any node)."""
    def __buffer__(self, flags: int, /) -> memoryview: ...
    @property
    def address(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def huge_pages(self) -> bool:
        """Whether huge pages were asked for, and the kernel has them switched on."""
    @property
    def numa_bound(self) -> bool:
        """Whether nodes were named and the kernel allowed the binding."""

@final
class Region:
    """Contiguous writable host memory that belongs to someone else, who is kept alive."""

    @overload
    def __init__(self, buffer: Buffer | npt.NDArray[Any]) -> None: ...
    @overload
    def __init__(self, address: int, nbytes: int, owner: object) -> None: ...
    @property
    def address(self) -> int: ...
    @property
    def nbytes(self) -> int: ...

@final
class BlockCache:
    """Layers of equal blocks in host memory: a KV cache on the CPU, or a host pool.

    A layer is one region, or a list of shards. Each shard is cut into ``num_blocks`` equal
    pieces, and a block is its pieces from all shards, one after another.
    """

    def __init__(self, layers: Sequence[_Memory | Sequence[_Memory]], num_blocks: int) -> None: ...
    @staticmethod
    def allocate(
        num_layers: int, num_blocks: int, block_bytes: int, numa_nodes: Sequence[int] = ()
    ) -> BlockCache:
        """Lay a cache over one new HostBuffer.

        Give the links' nodes in the links' order, and each link moves the layers on its node.
        """
    def layer(self, index: int, shard: int = 0) -> npt.NDArray[np.uint8]:
        """Return a writable view of one shard, of shape (num_blocks, bytes of its piece)."""
    @property
    def num_layers(self) -> int: ...
    @property
    def num_blocks(self) -> int: ...
    @property
    def block_bytes(self) -> int: ...
    @property
    def nbytes(self) -> int: ...

@final
class Copier:
    """Gathers and scatters blocks on persistent threads."""

    def __init__(self, threads: int = 0, *, streaming_stores: bool = True) -> None:
        """Start ``threads`` threads; 0 is one for each usable core, up to 16."""
    def copy(
        self,
        source: BlockCache,
        destination: BlockCache,
        source_blocks: _Blocks | None = None,
        destination_blocks: _Blocks | None = None,
    ) -> None:
        """Copy the listed blocks of every layer. None is 0, 1, 2, ...; both None is all."""
    @property
    def threads(self) -> int: ...
    @property
    def path(self) -> Literal["avx2-stream", "memcpy"]:
        """The stores that the latest copy used. Copies that fit the CPU's cache use memcpy."""

# Test patterns. With ``first_layer``, a cache stands for some layers of a larger one, so
# that an accelerator's cache can be filled or checked through one layer of host memory.

@final
class Mismatch:
    """The first bad byte. ``str()`` gives a sentence that names it."""

    @property
    def layer(self) -> int: ...
    @property
    def block(self) -> int:
        """The block in the cache that was checked."""
    @property
    def byte(self) -> int:
        """The offset in that block."""
    @property
    def source_block(self) -> int | None:
        """The block whose pattern belongs there; None where poison does."""
    @property
    def expected(self) -> int: ...
    @property
    def actual(self) -> int: ...

def fill_pattern(cache: BlockCache, seed: int, *, first_layer: int = 0) -> None:
    """Fill every block with words that depend on seed (64 bits), layer, block and offset."""

def poison(cache: BlockCache) -> None:
    """Set every byte to POISON_BYTE, which no block of a pattern begins with."""

def verify_pattern(
    cache: BlockCache,
    seed: int,
    source_blocks: _Blocks | None = None,
    destination_blocks: _Blocks | None = None,
    *,
    others_poisoned: bool = False,
    first_layer: int = 0,
) -> Mismatch | None:
    """Check that block ``destination_blocks[i]`` holds the pattern of ``source_blocks[i]``.

    None is 0, 1, 2, ...; both None is all. With ``others_poisoned``, every other block must
    still hold poison. Returns the mismatch with the lowest layer, block and byte.
    """

# Transport

@final
class TransportOptions:
    """The settings of one side's connections."""

    def __init__(
        self,
        *,
        token: str | bytes = "",
        timeout_s: float = 120.0,
        congestion_control: str = "",
        busy_poll: bool = False,
        zero_copy: bool = True,
    ) -> None:
        """Check and keep the settings.

        ``token`` is proved by both sides, and never sent. ``timeout_s`` bounds connecting
        and each whole transfer. An empty ``congestion_control`` is the system's.
        ``busy_poll`` spins before it sleeps. ``zero_copy`` allows vmsplice and splice.
        """
    @property
    def timeout_s(self) -> float: ...

@final
class Link:
    """One path to a server: usually a pair of NICs."""

    def __init__(
        self, remote: str, *, local_address: str = "", interface: str = "", numa_node: int = -1
    ) -> None:
        """Describe a path to ``remote``, which is "host:port" or "[v6]:port".

        Its streams leave from ``local_address`` and through ``interface``, if these are
        given, and their threads run on ``numa_node``.
        """
    @property
    def remote(self) -> str: ...

@final
class Listen:
    """One address that a server listens on; its connections run on ``numa_node``."""

    def __init__(
        self, address: str = "127.0.0.1", port: int = 0, *, numa_node: int = -1
    ) -> None: ...

@final
class TransferReport:
    """A finished push or pull."""

    @property
    def payload_bytes(self) -> int:
        """As counted by the receiving side."""
    @property
    def elapsed_ns(self) -> int:
        """From the call until the last byte is known to have arrived."""
    @property
    def link_bytes(self) -> list[int]: ...
    @property
    def streams(self) -> int:
        """The streams that were used: a small transfer does not use all."""
    @property
    def send_path(self) -> Literal["splice", "sendmsg"]:
        """The sending side's path; "splice" only if all streams took it."""

@final
class BlockServer:
    """Lets clients push into, and pull from, the armed blocks of a cache."""

    def __init__(
        self,
        cache: BlockCache,
        listen: Sequence[Listen] = ...,
        options: TransportOptions = ...,
    ) -> None:
        """Listen at once, by default on an ephemeral port of 127.0.0.1. Nothing is armed."""
    def arm(self, blocks: _Blocks | None = None, *, push: bool = False, pull: bool = False) -> None:
        """Allow any number of transfers of these blocks (None is all), in place of earlier ones.

        It first waits for transfers under way, so after ``arm()`` with neither direction
        nothing reads or writes the cache.
        """
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exc_info: object) -> None: ...
    @property
    def endpoints(self) -> list[str]:
        """Each listening address, as "ip:port" or "[v6]:port"."""
    @property
    def bytes_received(self) -> int: ...
    @property
    def bytes_sent(self) -> int: ...
    @property
    def last_error(self) -> str:
        """Why the latest connection was refused or dropped; empty if none was."""

@final
class BlockClient:
    """Persistent streams to one BlockServer. After a failure, make a new client."""

    def __init__(
        self,
        cache: BlockCache,
        links: Sequence[Link],
        parallelism: int = 1,
        options: TransportOptions = ...,
    ) -> None:
        """Open ``parallelism`` streams on each link, and check token, layers and block size."""
    def push(
        self, local_blocks: _Blocks | None = None, remote_blocks: _Blocks | None = None
    ) -> TransferReport:
        """Write blocks of every layer to the server, and return once it has them all."""
    def pull(
        self, remote_blocks: _Blocks | None = None, local_blocks: _Blocks | None = None
    ) -> TransferReport:
        """Read blocks of every layer from the server."""
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exc_info: object) -> None: ...
    @property
    def congestion_control(self) -> str:
        """The algorithm that the kernel reports for the streams."""
    @property
    def numa_bound(self) -> bool:
        """Whether links named NUMA nodes, and their threads run there."""

# The KV-cache manager

@final
class DeviceCache:
    """A cache that only Python can reach, such as one in an accelerator's memory.

    ``d2h(layer, block_ids, host)`` must fill ``host`` and ``h2d(layer, block_ids, host)``
    must drain it, and each must return only when its copy has ended. ``host`` has the shape
    (len(block_ids), block_bytes) and is valid only during the call. The engine calls them
    from its own threads, one for each stream, so they may run at once. An exception fails
    the transfer with its message.
    """

    def __init__(
        self, num_layers: int, num_blocks: int, block_bytes: int, d2h: _LayerCopy, h2d: _LayerCopy
    ) -> None: ...

@final
class Future:
    """A copy under way."""

    def wait(self, timeout_s: float | None = None) -> None:
        """Wait, by default for the manager's time-out; raise TransferError on failure."""
    def is_ready(self) -> bool: ...

@final
class ReadReport:
    """A finished read, on either side. A hop's busy time is that of its busiest stream."""

    @property
    def payload_bytes(self) -> int: ...
    @property
    def elapsed_ns(self) -> int:
        """From ``start_read`` to the end of the last H2D; on the sender, from the request."""
    @property
    def d2h_busy_ns(self) -> int:
        """Measured by the sender, and known to both sides."""
    @property
    def wire_busy_ns(self) -> int:
        """Time with a slot on the wire, without waits for D2H or H2D; 0 on the sender."""
    @property
    def h2d_busy_ns(self) -> int:
        """0 on the sender."""
    @property
    def streams(self) -> int: ...
    @property
    def congestion_control(self) -> str: ...

@final
class KVCacheManager:
    """Moves a cache's blocks to and from host memory, and reads them from another host."""

    def __init__(
        self,
        cache: BlockCache | DeviceCache,
        *,
        host_blocks: int = 0,
        listen: Sequence[Listen] = (),
        parallelism: int = 1,
        num_slots: int = 2,
        slot_bytes: int = ...,
        staged: bool = True,
        copy_threads: int = 0,
        options: TransportOptions = ...,
    ) -> None:
        """Start the manager.

        ``d2h`` and ``h2d`` need ``host_blocks``, and ``register_read`` needs ``listen``.
        A reader opens ``parallelism`` streams on each link. On both sides each stream has
        ``num_slots`` staging slots of ``slot_bytes`` (DEFAULT_SLOT_BYTES), rounded down to
        whole blocks, at least one. A DeviceCache wants larger slots, such as 16 MiB.
        Without ``staged``, reads go straight between the socket and a BlockCache.
        """
    def d2h(
        self, src_offsets: _Blocks, dst_offsets: _Blocks, copy_sizes: _Blocks | None = None
    ) -> Future:
        """Copy runs of blocks (one block each by default) of all layers to ``host``."""
    def h2d(
        self, src_offsets: _Blocks, dst_offsets: _Blocks, copy_sizes: _Blocks | None = None
    ) -> Future:
        """Copy runs of blocks of all layers from ``host``."""
    def register_read(self, req_id: str, uuid: int, block_ids: _Blocks) -> bool:
        """Arm one read of these blocks for the time-out. False: the list is empty."""
    def start_read(
        self,
        req_id: str,
        uuid: int,
        remote: Sequence[Link],
        remote_block_ids: _Blocks,
        local_block_ids: _Blocks,
    ) -> None:
        """Begin a read that the peer has armed. The streams stay open for the next one."""
    def wait(self, req_id: str) -> ReadReport:
        """Wait for a registered or started read, and take its outcome.

        Raises TransferError if it failed or expired. Each outcome is given once, by this
        call or by ``poll_stats``.
        """
    def wait_any(self, timeout_s: float) -> list[str]:
        """Return the ids for which ``wait`` would not block; none if the time is up first."""
    def poll_stats(self) -> tuple[list[str], list[str], list[str]]:
        """Take the ids of finished requests: (sent, received, failed in either direction)."""
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exc_info: object) -> None: ...
    @property
    def endpoints(self) -> list[str]: ...
    @property
    def host(self) -> BlockCache:
        """The host pool, of ``host_blocks`` blocks a layer."""
    @property
    def copy_path(self) -> Literal["avx2-stream", "memcpy", "python"]:
        """How the latest ``d2h`` or ``h2d`` copied."""
    @property
    def staging_bytes_per_stream(self) -> int: ...
