"""Making a commit's wheel with a command from the configuration, on the pipeline's machine."""

import contextlib
import hashlib
import os
import signal
import subprocess
from pathlib import Path

from raiden_perf.builds import repositories
from raiden_perf.builds.sources import parse_source
from raiden_perf.builds.wheels import distribution_of, keep_wheel, plain
from raiden_perf.errors import BuildError, UsageError, suggest
from raiden_perf.files import locked, write_atomically
from raiden_perf.model.build_policy import BuildPolicy, Recipe
from raiden_perf.model.builds import Build
from raiden_perf.providers.local import PRIVATE_VARIABLES
from raiden_perf.resources import home_dir

_LOG_TAIL_BYTES = 4096
_MAX_CAUSE_CHARACTERS = 300


def repository_of(name: str, policy: BuildPolicy) -> str:
    if name not in policy.recipes:
        raise UsageError(f"[builds.recipes] has no '{name}'; {suggest(name, policy.recipes)}")
    source = parse_source("git+" + policy.recipes[name].repository.removeprefix("git+"), Path())
    if source.revision:
        raise UsageError(
            f"builds.recipes.{name}.repository cannot name a revision; "
            f"write the build as recipe:{name}@{source.revision}"
        )
    return source.location


def make_wheel(name: str, sha: str, policy: BuildPolicy) -> Build:
    """A commit is built once, for as long as its wheel is kept and its recipe is the same."""
    url, recipe = repository_of(name, policy), policy.recipes[name]
    folder = _folder(name, policy)
    folder.mkdir(parents=True, exist_ok=True)
    record = folder / f"{sha}.json"
    # All commits share one checkout, since Bazel's cache goes by its path.
    with locked(folder, wait=True):
        with contextlib.suppress(OSError, ValueError):
            if Path((made := Build.model_validate_json(record.read_bytes())).source).is_file():
                return made
        checkout, what = folder / "checkout", f"the recipe {name} at {sha[:12]}"
        repositories.check_out(url, sha, checkout)
        _run(what, recipe, checkout, folder / f"{sha}.log", _environment(policy))
        wheels = sorted(checkout.glob(recipe.wheel))
        if len(wheels) != 1:
            found = ", ".join(wheel.name for wheel in wheels) or "none"
            raise BuildError(f"{what} must leave one wheel at {recipe.wheel}, and left {found}")
        kept = keep_wheel(wheels[0])
        made = kept.model_copy(update={"id": f"{plain(name)}-{sha[:12]}-{kept.revision[:6]}"})
        write_atomically(record, made.model_dump_json())
    return made


def package_of(name: str, policy: BuildPolicy) -> str:
    """The distribution that a recipe last made; empty before its first build."""
    repository_of(name, policy)
    records = sorted(_folder(name, policy).glob("*.json"), key=lambda path: path.stat().st_mtime)
    if not records:
        return ""
    return distribution_of(Build.model_validate_json(records[-1].read_bytes()).source)


def _folder(name: str, policy: BuildPolicy) -> Path:
    recipe = policy.recipes[name].model_dump_json(exclude={"timeout_s"})
    return home_dir() / "recipes" / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"


def _environment(policy: BuildPolicy) -> dict[str, str]:
    passwords = {index.password_env for index in policy.indexes.values()}
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(PRIVATE_VARIABLES) and name not in passwords
    }


def _run(what: str, recipe: Recipe, checkout: Path, log: Path, env: dict[str, str]) -> None:
    with log.open("wb") as output:
        try:
            process = subprocess.Popen(
                recipe.command,
                cwd=checkout,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            raise BuildError(f"{what} cannot run {recipe.command[0]}: {error.strerror}") from None
    try:
        status = process.wait(recipe.timeout_s)
    except subprocess.TimeoutExpired:
        message = f"{what} ran past its timeout_s of {recipe.timeout_s:g}; see {log}"
        raise BuildError(message) from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    if status:
        raise BuildError(
            f"{what} does not build ({_last_line(log) or f'status {status}'}); see {log}"
        )


def _last_line(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _LOG_TAIL_BYTES))
        lines = file.read().decode(errors="replace").strip().splitlines()
    return lines[-1][:_MAX_CAUSE_CHARACTERS] if lines else ""
