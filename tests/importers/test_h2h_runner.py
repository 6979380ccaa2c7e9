import pytest

from raiden_perf.errors import UsageError
from tests.support.importing import records, write

EPYC = {"model": "AMD EPYC 7742 64-Core Processor", "architecture": "x86_64", "cores": 128}
XEON = {"model": "Intel(R) Xeon(R) CPU @ 2.20GHz", "architecture": "x86_64", "cores": 8}
ARM = {"model": "", "architecture": "aarch64", "cores": 4}


def printed(environment, links=1, loopback=False, **parameters):
    sizes = {"num_layers": 2, "num_blocks": 8, "block_size": 65536, "parallelism": 1}
    result = {
        "benchmark": "h2h",
        "metric": "bandwidth",
        "engine": "native",
        "role": "pair",
        "case_name": "its-label",
        "hardware": "its-label",
        "link": "its-label",
        "status": "ok",
        "verified": True,
        "value": 1e9,
        "unit": "B/s",
        "better": "higher",
        "parameters": sizes | {"scatter": False, "busy_poll": False} | parameters,
        "details": {"links": [{}] * links, "loopback": loopback},
    }
    environment = {"program": "h2h_benchmark_runner", **environment}
    return {"schema_version": 1, "environment": environment, "results": [result]}


def key_of(tmp_path, document):
    (record,) = records(write(tmp_path / "runner.json", document))
    return record.series.key


@pytest.mark.parametrize(
    ("environment", "hardware"),
    [
        ({"cpu": EPYC, "receiver": {"cpu": EPYC}}, "cpu-amd-epyc-7742-128"),
        ({"cpu": ARM}, "cpu-aarch64-4"),
        ({"cpu": XEON, "receiver": {"cpu": ARM}}, "cpu-intel-xeon-8+cpu-aarch64-4"),
        ({"cpu": ARM, "sender": {"cpu": XEON}}, "cpu-intel-xeon-8+cpu-aarch64-4"),
    ],
)
def test_the_hardware_is_named_from_both_sides_processors(tmp_path, environment, hardware):
    assert key_of(tmp_path, printed(environment)).hardware == hardware


def test_the_case_and_the_link_are_named_from_the_facts(tmp_path):
    key = key_of(tmp_path, printed({"cpu": ARM}, links=2, parallelism=256, busy_poll=True))
    assert (key.case_name, key.link) == ("64KiBx8-L2-P256-busypoll", "network-x2")
    assert key_of(tmp_path, printed({"cpu": ARM}, loopback=True)).link == "loopback"


def test_output_without_facts_keeps_its_own_names(tmp_path):
    key = key_of(tmp_path, printed({}))
    assert (key.case_name, key.hardware, key.link) == ("its-label",) * 3


def test_a_bad_fact_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"results\.0\.parameters\.block_size"):
        key_of(tmp_path, printed({"cpu": ARM}, block_size=0))
