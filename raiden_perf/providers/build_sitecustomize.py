"""Copied into a build's folder, where Python runs it at every start: imports come from the build.

Leading the path is not enough. An editable install answers before the path is searched, and a
namespace package (one with no `__init__.py`) loses to, or merges with, the pool's own copy.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, all_suffixes
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
MODULE_SUFFIXES = tuple(all_suffixes())


class NamespacePath(list[str]):
    def __repr__(self) -> str:
        # importlib.resources knows a namespace package by this word.
        return f"NamespacePath({super().__repr__()})"


class BuildFirst:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        *parents, last = name.split(".")
        folder = HERE.joinpath(*parents)
        if name == __name__ or name in sys.builtin_module_names or not folder.is_dir():
            return None
        spec = PathFinder.find_spec(name, [str(folder)], target)
        if spec and spec.loader:
            return watched(spec)
        # A folder of data is no reason to hide a package of its name.
        if spec and any(modules_in(folder / last)):
            relative = Path(*parents, last)
            others = (Path(entry, last) for entry in path or sys.path if isinstance(entry, str))
            shared = [str(e) for e in others if e != HERE / relative and is_shared(e, relative)]
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = NamespacePath([str(HERE / relative), *shared])
            return spec
        if list(path or ()) == [str(folder)]:
            self._refuse_other_copies(name, folder)
        return None

    def _refuse_other_copies(self, name: str, folder: Path) -> None:
        """An editable install would supply the modules that the build's package lacks."""
        for finder in sys.meta_path:
            if type(finder).__name__ != type(self).__name__ and hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, [str(folder)])
                if spec and spec.has_location and HERE not in Path(spec.origin or "").parents:
                    raise ModuleNotFoundError(f"No module named {name!r} in the build", name=name)


def modules_in(folder: Path) -> Iterator[Path]:
    """Relative to the build's folder."""
    for parent, _, names in os.walk(folder):
        for name in names:
            if name.endswith(MODULE_SUFFIXES) and not name.endswith(".pyc"):
                yield Path(parent, name).relative_to(HERE)


def is_shared(folder: Path, relative: Path) -> bool:
    """Whether a folder of a namespace holds other projects' modules, or just a copy of ours."""
    if not folder.is_dir():
        return False
    site = folder.parents[len(relative.parts) - 1]
    ours = {str(module) for module in modules_in(HERE / relative)}
    our_names = {project_of(record) for record in HERE.glob("*.dist-info/RECORD")}
    is_other_project = []
    for record in site.glob("*.dist-info/RECORD"):
        if f"\n{relative}/" in "\n" + (text := record.read_text(errors="replace")):
            files = (line.partition(",")[0] for line in text.splitlines())
            is_other_project.append(project_of(record) not in our_names and ours.isdisjoint(files))
    if is_other_project:
        return any(is_other_project)
    return not (folder / "__init__.py").exists() and not any((site / m).exists() for m in ours)


def project_of(record: Path) -> str:
    return record.parent.name.partition("-")[0].lower()


def watched(spec: ModuleSpec) -> ModuleSpec:
    """Leave word, if it is asked for, once the module is imported or run; finding it is no use."""
    use_file = os.environ.get("RAIDEN_PERF_BUILD_USE_FILE")
    # The pipeline's own worker is installed in the same way, and is not the build.
    if not use_file or os.environ.get("RAIDEN_PERF_BUILD_DIR") != str(HERE):
        return spec

    def noting(method: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def note_and_call(argument: Any) -> Any:
            Path(use_file).touch()
            return method(argument)

        return note_and_call

    for name in ("create_module", "get_code"):
        setattr(spec.loader, name, noting(getattr(spec.loader, name)))
    return spec


def run_hidden_sitecustomize() -> None:
    later = sys.path[sys.path.index(str(HERE)) + 1 :]
    if (hidden := PathFinder.find_spec("sitecustomize", later)) and hidden.loader:
        hidden.loader.exec_module(module_from_spec(hidden))


if __name__ == "sitecustomize":
    run_hidden_sitecustomize()
    sys.meta_path.insert(0, BuildFirst())
