"""A pool's made-up nights, some of them on a slower kind of host."""

import math
import random

FIRST_BAD = 40


def pool_values(
    seed, losses, *, nights=50, sigma=0.01, slow_share=0.5, spike_share=0, mended=math.inf
):
    """Rates of series `s0`, `s1`, ..., each with its loss from the night `FIRST_BAD` on."""
    noise = random.Random(seed)
    hosts = [0.9 if noise.random() < slow_share else 1 for _ in range(nights)]
    return {
        f"s{number}": [
            100
            * host
            * math.exp(noise.gauss(0, sigma))
            * (0.6 if noise.random() < spike_share else 1)
            * (1 - loss * (FIRST_BAD <= night < mended))
            for night, host in enumerate(hosts)
        ]
        for number, loss in enumerate(losses)
    }
