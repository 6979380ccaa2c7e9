"""Wheels in a folder of this machine."""

from pathlib import Path

from raiden_perf.builds.listing import ListedWheel
from raiden_perf.builds.sources import Source
from raiden_perf.errors import UsageError
from raiden_perf.model.build_policy import BuildPolicy


def find(source: Source, _: BuildPolicy) -> ListedWheel:
    path = Path(source.location)
    if path.is_dir():
        if not (wheels := _wheels_in(path)):
            raise UsageError(f"there is no wheel in the folder {path}")
        return _listed(max(wheels, key=lambda wheel: (wheel.stat().st_mtime_ns, wheel.name)))
    if not path.exists():
        raise UsageError(f"there is no wheel or folder {path}")
    return _listed(path)


def beside(wheel: ListedWheel, _: BuildPolicy) -> list[ListedWheel]:
    return list(map(_listed, _wheels_in(Path(wheel.source.location).parent)))


def _wheels_in(folder: Path) -> list[Path]:
    return [wheel for wheel in folder.glob("*.whl") if wheel.is_file()]


def _listed(path: Path) -> ListedWheel:
    return ListedWheel(path.name, Source("path", str(path)), lambda _: path)
