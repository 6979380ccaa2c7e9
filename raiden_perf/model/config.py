"""The configuration file."""

import importlib.util
import os
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, Field

from raiden_perf.errors import UsageError, suggest
from raiden_perf.model.base import Model, parse
from raiden_perf.model.build_policy import BuildPolicy
from raiden_perf.model.limits import Limits
from raiden_perf.model.notifications import Notifications
from raiden_perf.model.pools import Framework
from raiden_perf.model.providers import Pool
from raiden_perf.model.user_files import read_toml

CONFIG_VARIABLE = "RAIDEN_PERF_CONFIG"
_OPTIONAL_FRAMEWORKS: tuple[Framework, ...] = ("jax", "torch")


def _check_cron(text: str) -> str:
    # Imported here, since `bench` loads this file on a worker's lean install.
    from croniter import croniter

    if text != "never" and not (croniter.is_valid(text) and len(text.split()) in (1, 5)):
        raise ValueError(f"'{text}' is neither a cron expression, such as '0 2 * * *', nor 'never'")
    return text


def _check_timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"'{name}' is not a time zone, such as 'Europe/Paris'") from None
    return name


def _check_pool_names(pools: dict[str, Pool]) -> dict[str, Pool]:
    for name in pools:
        plain = name.replace("-", "").replace("_", "")
        if not (plain.isascii() and plain.isalnum() and len(name) <= 40):
            raise ValueError(f"a pool's name is up to 40 letters, digits, - and _, not '{name}'")
    return pools


Cron = Annotated[str, AfterValidator(_check_cron)]


class Schedule(Model):
    nightly: Cron = "0 2 * * *"
    watchdog: Cron = "*/15 * * * *"
    timezone: Annotated[str, AfterValidator(_check_timezone)] = "UTC"


class SuitePolicy(Model):
    #: Patterns of the suites that may hold commands. A pool's own `suite` always may.
    allow: tuple[str, ...] = ()


class Config(Model):
    #: The label on all that the deployment creates; by default an id that its database keeps.
    owner: Annotated[str, Field(pattern=r"^[a-z][a-z0-9-]{0,22}[a-z0-9]$")] | None = None
    pools: Annotated[dict[str, Pool], AfterValidator(_check_pool_names)] = {}
    schedule: Schedule = Schedule()
    builds: BuildPolicy = BuildPolicy()
    suites: SuitePolicy = SuitePolicy()
    limits: Limits = Limits()
    notifications: Notifications = Notifications()


class LoadedConfig(Config):
    """A configuration with its defaults filled in, and where it came from."""

    #: What the file's relative paths start from.
    folder: Path = Field(default_factory=Path.cwd)
    #: What the default pool would use if it were installed.
    frameworks_left_out: tuple[Framework, ...] = ()

    def select_pools(self, name: str | None) -> dict[str, Pool]:
        """The pool of this name, or all of them."""
        if name and name not in self.pools:
            raise UsageError(f"there is no pool '{name}'; {suggest(name, self.pools)}")
        return {name: self.pools[name]} if name else self.pools


def config_path(path: Path | None = None) -> Path | None:
    named = path or os.environ.get(CONFIG_VARIABLE)
    return Path(named).expanduser().absolute() if named else None


def load_config(path: Path | None = None) -> LoadedConfig:
    """Read the file given, else the one in the environment. Without pools, there is `local`."""
    path = config_path(path)
    fields = dict(parse(Config, read_toml(path), str(path)) if path else Config())
    if path:
        fields["folder"] = path.parent
    if not fields["pools"]:
        absent = [name for name in _OPTIONAL_FRAMEWORKS if not importlib.util.find_spec(name)]
        present = [name for name in _OPTIONAL_FRAMEWORKS if name not in absent]
        fields["pools"] = {"local": {"frameworks": ("numpy", *present)}}
        fields["frameworks_left_out"] = absent
    return LoadedConfig(**fields)
