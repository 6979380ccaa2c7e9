"""What a measurement ran, and what changed in that between two measurements."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from raiden_perf.model.results import Result, Subject

_ABSENT = "(absent)"


@dataclass(frozen=True)
class Software:
    """Release 0.1.0 and other tools record nothing but the build's id."""

    build: str = ""
    subject: Subject | None = None
    dependencies: Mapping[str, str] = field(default_factory=dict)
    uses_build: bool | None = None

    @classmethod
    def of(cls, result: Result, build: str) -> Self:
        return cls(build, result.subject, result.dependencies, result.uses_build)

    @property
    def is_known(self) -> bool:
        return bool(self.build or self.subject)


@dataclass(frozen=True)
class Changes:
    """Each change is a line such as `jax 0.6.1 -> 0.6.2`."""

    subject: str = ""
    dependencies: tuple[str, ...] = ()
    #: The build's id changed, and nothing that was recorded says what that changed.
    build_only: bool = False

    def __bool__(self) -> bool:
        return bool(self.subject or self.dependencies or self.build_only)

    def __str__(self) -> str:
        return ", ".join(filter(None, (self.subject, *self.dependencies)))


def changes_between(old: Software, new: Software) -> Changes:
    subject = _subject_change(old.subject, new.subject) if old.subject and new.subject else ""
    dependencies = _dependency_changes(old.dependencies, new.dependencies)
    loads = (old.uses_build, new.uses_build)
    if old.subject and new.subject:
        # A rebuilt dependency may keep its version.
        id_counts = True in loads and not (subject or dependencies)
    else:
        id_counts = True in loads or new.uses_build is None
    return Changes(subject, dependencies, id_counts and old.build != new.build)


def _subject_change(old: Subject, new: Subject) -> str:
    if old.name != new.name:
        return " ".join(filter(None, (old.name, old.version, "->", new.name, new.version)))
    if old.version != new.version:
        return f"{new.name} {old.version or _ABSENT} -> {new.version or _ABSENT}"
    if old.digest != new.digest:
        files = f"(files {old.digest[:12] or _ABSENT} -> {new.digest[:12] or _ABSENT})"
        return " ".join(filter(None, (new.name, new.version, files)))
    return ""


def _dependency_changes(old: Mapping[str, str], new: Mapping[str, str]) -> tuple[str, ...]:
    """A package that only one has is no change: an earlier case may have loaded it."""
    shared = sorted(old.keys() & new.keys())
    return tuple(f"{name} {old[name]} -> {new[name]}" for name in shared if old[name] != new[name])
