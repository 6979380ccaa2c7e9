"""How large a change must be before it counts: the `[limits]` table of the configuration."""

from fnmatch import fnmatchcase

from pydantic import Field

from raiden_perf.model.base import Model

#: A series that could not show a lasting loss of this size is too noisy to be called fine.
NOISY_PCT = 25.0
#: A night says how many of its series could show a lasting loss of this size.
SENSITIVE_PCT = 10.0


class SeriesLimits(Model):
    """The limits that hold for one series."""

    #: Smaller changes are never reported, however steady the series.
    min_effect_pct: float = Field(default=2.5, ge=0.01, lt=100)
    #: Earlier nights that a series needs before it has a baseline.
    min_nights: int = Field(default=5, ge=3, le=40)
    #: Nights that a step must last before it is a regression.
    confirm_nights: int = Field(default=3, ge=1, le=15)
    #: Distance from the baseline, in units of noise, that makes one night suspect.
    suspect_sigmas: float = Field(default=3.0, gt=0)
    #: Log-likelihood ratio that confirms a step. Higher is slower and surer.
    step_evidence: float = Field(default=9.0, gt=0)
    #: Gradual loss, from the best level of the current regime, that is a regression.
    drift_pct: float = Field(default=5.0, gt=0, lt=100)
    #: Loss of speed that is a collapse, which needs no `confirm_nights`. 100 turns this off.
    collapse_pct: float = Field(default=60.0, gt=0, le=100)
    #: Worst acceptable value, in base units: a maximum where lower is better.
    floor: float | None = None
    #: False stores and shows the series, but never reruns it or opens an alert.
    alerts: bool = True


class Override(SeriesLimits):
    """Limits for the series whose names match a glob. Only the keys given apply."""

    pattern: str = Field(min_length=1)


class Limits(SeriesLimits):
    """Limits for all series, and `[[limits.series]]` overrides of which later ones win."""

    series: tuple[Override, ...] = ()

    def for_series(self, name: str) -> SeriesLimits:
        """Resolve the limits of the series with this name."""
        keys = SeriesLimits.model_fields.keys()
        values = {key: getattr(self, key) for key in keys}
        for override in self.series:
            # Case names may hold brackets, which a glob would read as a character class.
            if name == override.pattern or fnmatchcase(name, override.pattern):
                values |= {key: getattr(override, key) for key in override.model_fields_set & keys}
        return SeriesLimits(**values)
