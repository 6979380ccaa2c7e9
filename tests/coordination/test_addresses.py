import pytest

from raiden_perf.coordination.addresses import join_address, split_address
from raiden_perf.errors import UsageError


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("tpu-0", ("tpu-0", 7)),
        ("10.0.0.2:50051", ("10.0.0.2", 50051)),
        ("fd00::2", ("fd00::2", 7)),
        ("[fd00::2]", ("fd00::2", 7)),
        ("[fd00::2]:9999", ("fd00::2", 9999)),
        ("fd00::2:50051", ("fd00::2", 50051)),
    ],
)
def test_an_address_is_read_as_people_write_it(text, expected):
    assert split_address(text, 7) == expected
    assert split_address(join_address(*expected), 1) == expected


@pytest.mark.parametrize("text", ["", ":80", "host:", "host:0", "host:70000", "http://a:1", "a b"])
def test_what_is_no_address_is_refused(text):
    with pytest.raises(UsageError, match="is not an address"):
        split_address(text, 7)
