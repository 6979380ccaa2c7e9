"""Values in base units, as people read them. GB is 10^9 bytes and GiB is 2^30."""

_DECIMAL = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, ""))
_BINARY = ((2.0**40, "Ti"), (2.0**30, "Gi"), (2.0**20, "Mi"), (2.0**10, "Ki"), (1.0, ""))
_FRACTIONS = ((1.0, ""), (1e-3, "m"), (1e-6, "µ"), (1e-9, "n"))
_PREFIXES = {"B/s": _DECIMAL, "B": _BINARY, "s": _FRACTIONS}


def display_scale(value: float, unit: str) -> tuple[float, str]:
    """What to divide values of about this size by, and their unit then."""
    prefixes = _PREFIXES.get(unit)
    if not prefixes or not value:
        return 1.0, unit
    # A value that rounds up to the next prefix takes it.
    fitting = (entry for entry in prefixes if abs(value) >= 0.9995 * entry[0])
    divisor, prefix = next(fitting, prefixes[-1])
    return divisor, prefix + unit


def format_value(value: float | None, unit: str) -> str:
    """Three significant digits or more, such as `12.4 GB/s` and `650 ns`."""
    if value is None:
        return "–"
    divisor, label = display_scale(value, unit)
    return f"{_digits(value / divisor)} {label}".rstrip()


def format_gbps(bytes_per_s: float) -> str:
    return format_value(bytes_per_s * 8 / 1e9, "Gbps")


def format_time(seconds: float) -> str:
    return format_value(seconds, "s")


def format_bytes(count: float) -> str:
    """A size is exact, so it has no trailing zeros: `1.5 GiB`, `64 MiB`."""
    divisor, label = display_scale(count, "B")
    return f"{float(_digits(count / divisor)):g} {label}"


def _digits(number: float) -> str:
    if 99.95 <= abs(number) < 1e12 or not number:
        return f"{number:.0f}"
    return f"{number:#.3g}"
