"""Units as other people write them: their base unit, and which way is better."""

import re
import unicodedata
from dataclasses import dataclass, replace
from functools import lru_cache

from raiden_perf.importers.source import BadInputError, Figure, Source, excerpt, figure
from raiden_perf.model.results import Better


@dataclass(frozen=True)
class Unit:
    base: str
    better: Better | None = None
    #: Kept apart, because dividing by 1000 is exact where multiplying by 0.001 is not.
    times: float = 1
    over: float = 1
    #: Such as `gb/s`, whose letter case no longer says whether it is bits or bytes; or
    #: the `s` of `blocks_s`, which may be seconds or blocks a second.
    is_ambiguous: bool = False
    #: Such as `gbps`: bits by convention, though GPU tools write it for bytes.
    assumes_bits: bool = False

    def to_base(self, value: float) -> float:
        return value * self.times / self.over

    def figure(self, value: float) -> Figure:
        """A number in this unit. Scripts write -1, or 0 for a time, where they got none."""
        if (value < 0 and self.better) or (value == 0 and self.base == "s"):
            return Figure("failed", reason=f"the value is {value:g}")
        return figure(self.to_base(value))


_TIMES = {
    name: Unit("s", "lower", times, over)
    for names, times, over in (
        ("ps picosecond", 1, 1e12),
        ("ns nsec nanosecond nano", 1, 1e9),
        ("us μs usec μsec microsecond micro", 1, 1e6),
        ("ms msec millisecond milli", 1, 1e3),
        ("s sec second", 1, 1),
        ("min minute", 60, 1),
        ("h hr hour", 3600, 1),
    )
    for name in names.split()
}
_RATES = ("hz", "qps", "rps", "tps", "fps")
_COUNTS = re.compile(r"([kmgt]?) ?((?:ops|items|tokens|req|flop)/s|iops|flops)")
_RATES_OF_FAULTS = re.compile(r"(?:err(?:or)?|fail(?:ure)?|drop|fault|retr|miss|timeout)\w*/s")
_PREFIXES = {"": 1.0} | {
    letter + binary: base**power
    for power, letter in enumerate("kmgt", start=1)
    for binary, base in (("", 1e3), ("i", 1024.0))
}
#: The patterns below would be slow on a very long text, which has no unit anyway.
_MAX_HEADING_CHARS = 300
_DATA = re.compile(r"(?P<prefix>[kmgt]i?)?(?P<what>bytes?|bits?|b)(?P<rate>/s|ps|s)?", re.I)
_PER = re.compile(r"\s*/\s*|[\s_]+per[\s_]+", re.I)
_PER_SECOND = re.compile(r"/(?:sec|second)$", re.I)
_PER_CALL = re.compile(r"/(?:op|iter|iteration|it|call|run|token|step)$", re.I)
_BRACKETED = re.compile(r"(.*?)[\s_]*[(\[]([^()\[\]]+)[)\]]")
#: Endings of a name that are more often something else, as in `latency_min` and `run_b`.
_NOT_SUFFIXES = ("min", "h", "b", "ps", "micro", "nano")
#: What decides whether a name's last word, `s`, means seconds or "a second".
_TIME_WORDS = re.compile(r"time|latency|duration|elapsed|delay|wait|ttft")
_RATE_WORDS = re.compile(r"throughput|goodput|bandwidth|bw|rate|speed|token")
_PLURAL = re.compile(r"\w{2,}[^isu]s")
_COUNTED = re.compile(
    r"ops|items|tokens|toks?|reqs?|requests|its?|iters|samples|images|imgs?|frames|queries|msgs?"
    r"|messages|pkts?|packets|rows"
)
_SECONDS_OR_RATE = "s?"


@lru_cache(maxsize=1024)
def known_unit(text: str) -> Unit | None:
    if len(text) > _MAX_HEADING_CHARS:
        return None
    if text == _SECONDS_OR_RATE:
        return Unit("s", is_ambiguous=True)
    text = unicodedata.normalize("NFKC", text).strip().removesuffix(".")
    text = _PER_SECOND.sub("/s", _PER.sub("/", text))
    word = _PER_CALL.sub("", text).lower()
    if time := _TIMES.get(word) or (len(word) > 3 and _TIMES.get(word.removesuffix("s"))):
        return time
    if data := _DATA.fullmatch(text):
        return _data_unit(data["prefix"] or "", data["what"], data["rate"] or "")
    if count := _COUNTS.fullmatch(word):
        return Unit(count[2], "higher", _PREFIXES[count[1]])
    if _RATES_OF_FAULTS.fullmatch(word):
        return Unit(word, "lower")
    if word.endswith("/s") or word in _RATES:
        return Unit(word, "higher")
    return Unit("%") if word in ("%", "percent", "pct") else None


def split_unit(heading: str) -> tuple[str, str]:
    """A heading's name and its unit, if it ends in one: `latency (ms)`, `rate_gbps`."""
    if len(heading) > _MAX_HEADING_CHARS:
        return heading, ""
    heading = unicodedata.normalize("NFKC", heading).strip()
    if (bracketed := _BRACKETED.fullmatch(heading)) and known_unit(bracketed[2]):
        return bracketed[1] or bracketed[2], bracketed[2]
    words = re.split(r"[\s_,]+", heading)
    if len(words) > 2 and words[-2].lower() == "per":
        words[-3:] = [f"{words[-3]}/{words[-1]}"]
    elif len(words) > 1 and words[-1].lower() in ("s", "sec"):
        words[-2:] = _ending_in_seconds(words)
    if words[-1].lower() in _NOT_SUFFIXES or not known_unit(words[-1]):
        return heading, ""
    name = words[:-2] if len(words) > 2 and words[-2].lower() == "in" else words[:-1]
    return "_".join(name) or heading, words[-1]


def identifier(heading: str) -> str:
    """A heading in one spelling, so that `Read Time` and `read_time` are one column."""
    return re.sub(r"\s+", "_", unicodedata.normalize("NFKC", heading).strip().lower())


def resolve_unit(
    source: Source, names: tuple[str, ...], written: str = "", better: Better | None = None
) -> tuple[Unit, Better]:
    """The unit and direction of a metric with these names, from its file and the flags.

    A flag that names the metric beats the file; one that names none fills the file's gaps.
    """
    options, keys = source.options, [identifier(name) for name in names if name]
    source.metric_names.update(keys)
    named = next((options.units[key] for key in keys if key in options.units), None)
    unit = _unit(written if named is None else named)
    if named is None and "" in options.units and (not written or unit.is_ambiguous):
        unit = _unit(options.units[""])
        better = better or options.directions.get("")
    elif named is None and "" in options.units and _unit(options.units[""]) != unit:
        source.note("where it states a unit, that is kept; --unit METRIC=UNIT overrides one")
    subject, key = excerpt(names[0]), keys[0]
    _require_clear(source, unit, subject, key)
    if chosen := next((options.directions[key] for key in keys if key in options.directions), None):
        return unit, chosen
    general = options.directions.get("")
    if better := better or unit.better or general:
        if general not in (None, better):
            source.note("where it implies a direction, that is kept; --better METRIC=WAY overrides")
        return unit, better
    if unit.base:
        raise BadInputError(
            f"the unit {excerpt(unit.base)} of {subject} does not say which way is better; "
            f"pass --better higher or --better lower ('{key}=lower' for it alone)"
        )
    raise BadInputError(
        f"{subject} has no unit or direction; pass --unit, such as --unit ms ('{key}=ms' for it "
        "alone), or for a plain number --better higher or --better lower"
    )


def _require_clear(source: Source, unit: Unit, subject: str, key: str) -> None:
    if unit.is_ambiguous and unit.base == "s":
        raise BadInputError(
            f"{subject} may be a time in seconds or a count a second; "
            f"pass --unit '{key}=s' or --unit '{key}=items/s'"
        )
    if unit.is_ambiguous:
        raise BadInputError(
            f"the unit of {subject} may be bits or bytes; "
            f"pass --unit with a spelling such as '{key}=GB/s' or '{key}=Gbit/s'"
        )
    if unit.assumes_bits:
        source.note(
            f"{subject} is read as bits a second; if it is bytes, "
            f"pass --unit with a spelling such as '{key}=GB/s'"
        )


def _unit(text: str) -> Unit:
    return known_unit(text) or Unit(text.strip())


def _ending_in_seconds(words: list[str]) -> list[str]:
    """The last two words: `first_token_s` is a time, `tok_s` a rate, and `blocks_s` either."""
    *before, last = (word.lower() for word in words[:-1])
    is_counted = bool(_DATA.fullmatch(last) or _COUNTED.fullmatch(last))
    names_a_time = any(map(_TIME_WORDS.fullmatch, (*before, last)))
    if before and before[-1] in ("per", "first", "inter"):
        is_clear = names_a_time or len(before) == 1
    elif is_counted and not names_a_time:
        return ["/".join(words[-2:])]
    elif names_a_time:
        is_clear = not is_counted
    else:
        is_clear = not (_PLURAL.fullmatch(last) or any(map(_RATE_WORDS.fullmatch, (*before, last))))
    return [words[-2], words[-1] if is_clear else _SECONDS_OR_RATE]


def _data_unit(prefix: str, what: str, rate: str) -> Unit:
    unit = Unit("B/s", "higher") if rate else Unit("B")
    unit = replace(unit, times=_PREFIXES[prefix.lower()])
    if what.lower().startswith("byte") or (what == "B" and rate != "PS"):
        return unit
    if len(what) == 1 and prefix.lower().endswith("i"):
        return unit
    if len(what) > 1 or rate.lower() == "ps" or (prefix.isupper() and rate == "/s"):
        spelling = prefix + what + rate
        in_one_case = spelling.islower() or spelling.isupper()
        return replace(unit, over=8, assumes_bits=in_one_case and len(what) == 1 and bool(prefix))
    # Nobody gives a size in bits, but a rate may be either.
    return replace(unit, is_ambiguous=bool(rate))
