"""Mooncake listens everywhere, so test_libraries_on_two_hosts.py runs these in a namespace."""

from raiden_perf.testing.engines import EngineContract


class TestNixl(EngineContract):
    engine = "nixl"


class TestMooncake(EngineContract):
    engine = "mooncake"


class TestGloo(EngineContract):
    engine = "gloo"
