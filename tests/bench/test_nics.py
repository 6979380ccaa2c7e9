import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raiden_perf.coordination.nics import Nic, NicOffer, find_nic, offer_nics, pair_nics
from raiden_perf.devices.host import bind_to_numa_node
from raiden_perf.errors import UsageError


def offer(*cidrs, discovered=False, control="10.9.9.9/24"):
    def nic(name, cidr):
        address, length = cidr.split("/")
        return Nic(name=name, address=address, prefix_length=int(length))

    data = tuple(nic(f"eth{index}", cidr) for index, cidr in enumerate(cidrs))
    return NicOffer(control=nic("control", control), data=data, discovered=discovered)


def links(sender, receiver):
    return [(link.sender.address, link.receiver.address) for link in pair_nics(sender, receiver)]


@pytest.mark.parametrize("discovered", [False, True])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("10.0.0.{}/24", "10.0.1.{}/24"),
        ("10.0.{}.7/20", "10.0.1{}0.7/17"),
        ("10.128.{}.2/32", "10.129.{}.2/32"),
        ("fd00:0:0:1::{}/64", "fd00:0:0:2::{}/64"),
    ],
)
def test_nics_pair_by_subnet_whatever_their_order(first, second, discovered):
    ends = [first.format(1), second.format(1), second.format(2), first.format(2)]
    sender, receiver = (offer(*side, discovered=discovered) for side in (ends[:2], ends[2:]))
    address = [end.partition("/")[0] for end in ends]
    assert links(sender, receiver) == [(address[0], address[3]), (address[1], address[2])]


def test_discovery_leaves_out_private_bridges_and_strangers():
    sender = offer("10.0.0.1/24", "192.168.122.1/24", "100.64.0.1/10", discovered=True)
    receiver = offer("192.168.122.1/24", "10.0.0.2/24", "172.20.0.1/16", discovered=True)
    assert links(sender, receiver) == [("10.0.0.1", "10.0.0.2")]


def test_with_no_common_subnet_the_data_follows_the_control_connection():
    sender = offer("10.1.0.1/24", discovered=True, control="10.1.0.1/24")
    receiver = offer("10.2.0.1/24", discovered=True, control="10.2.0.1/24")
    assert links(sender, receiver) == [("10.1.0.1", "10.2.0.1")]


cidrs = st.lists(st.builds("10.{}.0.{}/24".format, *[st.integers(1, 3)] * 2), max_size=4)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(cidrs, cidrs)
def test_a_named_nic_is_never_dropped(senders, receivers):
    sender, receiver = offer(*senders), offer(*receivers)
    paired = pair_nics(sender, receiver)
    assert len(paired) == max(len(senders), len(receivers), 1)
    assert {link.sender for link in paired} == set(sender.data or [sender.control])
    assert {link.receiver for link in paired} == set(receiver.data or [receiver.control])


def test_an_interface_is_found_by_name_or_address():
    assert find_nic("lo") == find_nic("127.0.0.1")
    assert find_nic("lo").prefix_length == 8
    assert "lo" not in {nic.name for nic in offer_nics(["all"], "127.0.0.1").data}


@pytest.mark.parametrize(
    ("wanted", "cause"), [("lo0", "did you mean 'lo'"), ("203.0.113.9", "no interface")]
)
def test_an_absent_interface_is_named(wanted, cause):
    with pytest.raises(UsageError, match=cause):
        offer_nics([wanted], "127.0.0.1")


def test_an_absent_numa_node_is_named():
    with pytest.raises(UsageError, match="no NUMA node 999"):
        bind_to_numa_node(999)
