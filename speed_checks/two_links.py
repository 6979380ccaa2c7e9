"""Shows that two links give nearly twice the rate of one. Run it as root, as a module.

Two network namespaces are joined by two links, each shaped to 2 Gbit/s. Exits with status 1 if
a ratio is below the lowest that TPU Sync publishes.
"""

import sys

from tests.support.jobs import bench_by_hand
from tests.support.namespaces import Network, two_hosts

TARGET_RATIO = 1.85
#: 256 MiB each, beside which the 2 MB that a shaper lets through at once is small.
WORK = {
    "h2h": ("--num_layers=8", "--num_blocks=32"),
    "d2d-read": ("--num_blocks=128",),
}


def gbps(network: Network, benchmark: str, links: int) -> float:
    sender = network.hosts[0]
    interfaces = ",".join(sender.interfaces[:links])
    shared = (benchmark, *WORK[benchmark], "--iterations=5", f"--data_interface={interfaces}")
    _, (_, result) = bench_by_hand(
        network, shared, ["--role=sender"], ["--role=receiver", f"--peer={sender.addresses[0]}"]
    )
    if not result["verified"]:
        sys.exit(f"{benchmark} is {result['status']}: {result['reason']}")
    return float(result["value"]) * 8 / 1e9


def main() -> int:
    ratios = []
    with two_hosts(links=2) as network:
        for link in (0, 1):
            network.shape("2gbit", link)
        for benchmark in WORK:
            one, two = (gbps(network, benchmark, links) for links in (1, 2))
            ratios.append(two / one)
            print(
                f"{benchmark:<9} one link {one:.2f} Gbps, two {two:.2f} Gbps: {two / one:.2f} times"
            )
    return int(min(ratios) < TARGET_RATIO)


if __name__ == "__main__":
    sys.exit(main())
