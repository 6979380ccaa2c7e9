"""What makes two measurements comparable."""

import re
from urllib.parse import quote, unquote

from raiden_perf.errors import UsageError
from raiden_perf.model.base import Model

#: The metric of a slot whose figures are known only once its case has run.
ANY_METRIC = "*"


class Slot(Model):
    """One result that a case must give, known before anything runs. "" is "does not apply"."""

    benchmark: str
    case_name: str
    metric: str
    engine: str = ""
    framework: str = ""
    #: Whose figure it is: `sender`, `receiver`, or `pair` for what crosses the wire.
    role: str = ""
    cache_mode: str = ""

    @property
    def slot(self) -> "Slot":
        """The slot alone, of anything that extends one."""
        return Slot(**{name: getattr(self, name) for name in Slot.model_fields})

    def covers(self, other: "Slot") -> bool:
        """Whether a result of the other slot is one of this slot's."""
        metric = other.metric if self.metric == ANY_METRIC else self.metric
        return self.slot.model_copy(update={"metric": metric}) == other.slot


class SeriesKey(Slot):
    """A slot on one kind of machine. Software versions are left out: an upgrade is a change."""

    pool: str = ""
    hardware: str = ""
    link: str = ""
    method_version: int = 1

    @property
    def name(self) -> str:
        """The parts joined by `/`. Only the case's name may hold a bare `/`, so it is unique."""
        rest = (self.metric, self.engine, self.framework, self.role, self.cache_mode)
        place = (self.pool, self.hardware, self.link)
        special = {"": "-", "-": "%2D"}
        escaped = [special.get(part) or quote(part, safe=" +:()") for part in (*rest, *place)]
        return "/".join([self.benchmark, self.case_name, *escaped, f"v{self.method_version}"])

    @classmethod
    def from_name(cls, name: str) -> "SeriesKey":
        fields = list(cls.model_fields)
        benchmark, _, rest = name.partition("/")
        case_name, *parts = rest.rsplit("/", len(fields) - 2)
        is_whole = name.isprintable() and len(parts) == len(fields) - 2
        if is_whole and re.fullmatch("v[1-9][0-9]{0,5}", parts[-1]):
            plain = ["" if part == "-" else unquote(part) for part in parts[:-1]]
            values = (benchmark, case_name, *plain, int(parts[-1][1:]))
            key = cls.model_validate(dict(zip(fields, values, strict=True)))
            if benchmark and key.metric and key.name == name:
                return key
        form = "/".join(field.removesuffix("_name").upper() for field in fields[:-1])
        raise UsageError(
            f"a series' name is {form}/v1, with - for an empty part and others percent-encoded "
            f"as v_measurements has them, not '{name}'"
        )
