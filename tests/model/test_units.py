import pytest

from raiden_perf.model.units import format_bytes, format_gbps, format_value


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (12.3964e9, "B/s", "12.4 GB/s"),
        (999.7e6, "B/s", "1.00 GB/s"),
        (99.97e6, "B/s", "100 MB/s"),
        (649.879e-9, "s", "650 ns"),
        (0.251494e-9, "s", "0.251 ns"),
        (1234.5, "s", "1234 s"),
        (-0.002, "s", "-2.00 ms"),
        (0, "s", "0 s"),
        (154023, "", "154023"),
        (None, "s", "–"),
    ],
)
def test_a_value_keeps_three_digits_and_takes_a_prefix(value, unit, text):
    assert format_value(value, unit) == text


def test_sizes_are_binary_and_line_rates_are_in_bits():
    assert [format_bytes(n) for n in (3 * 2**29, 2**26, 1000)] == ["1.5 GiB", "64 MiB", "1000 B"]
    assert format_gbps(1e9) == "8.00 Gbps"
