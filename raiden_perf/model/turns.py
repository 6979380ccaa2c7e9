"""A turn is one worker on each member: one build's part of one round."""

from datetime import datetime

from raiden_perf.model.base import Model
from raiden_perf.model.builds import Build
from raiden_perf.model.runs import Trial


class Turn(Model):
    build: Build
    #: Among its attempt's cases.
    case_indexes: tuple[int, ...]
    #: From 0, among the pool's turns with the same purpose.
    round: int
    trial: Trial | None = None


class RoundSet(Model):
    """Rounds of an experiment that the hosts run without the pipeline's help."""

    #: Among the experiment's cases.
    case_indexes: tuple[int, ...]
    first_round: int
    rounds: int
    #: The `round` of its first turn.
    first_turn: int
    planned_at: datetime
