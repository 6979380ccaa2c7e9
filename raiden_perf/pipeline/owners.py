"""Finding the case that a result comes from."""

from collections import defaultdict
from collections.abc import Iterable

from raiden_perf.model.cases import Case
from raiden_perf.model.series import Slot


class Owners:
    """An index, since asking every case about every slot would take seconds at each poll."""

    def __init__(self, cases: Iterable[Case]) -> None:
        self._cases = list(cases)
        self._by_name: dict[tuple[str, str], list[Case]] = defaultdict(list)
        for case in self._cases:
            self._by_name[case.benchmark, case.name].append(case)

    def of(self, slot: Slot) -> Case | None:
        named = self._by_name.get((slot.benchmark, slot.case_name), ())
        return next((case for case in named if case.owns(slot)), None)

    def of_any(self, slots: Iterable[Slot]) -> tuple[Case, ...]:
        """The cases that own one of these, in their own order."""
        labels = {case.label for slot in slots if (case := self.of(slot))}
        return tuple(case for case in self._cases if case.label in labels)
