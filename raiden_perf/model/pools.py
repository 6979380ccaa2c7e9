"""What every pool has, whatever provides its hosts."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from raiden_perf.model.base import Model

Framework = Literal["numpy", "jax", "torch"]
#: Up to the engine's longest wait, which is over eleven days.
Seconds = Annotated[float, Field(gt=0, le=1e6)]


class Tls(Model):
    """Files on the workers that secure the control connection."""

    certificate_file: str
    key_file: str
    ca_file: str
    #: The name in the certificate, when it is not the sender's address.
    server_name: str | None = None


class WorkerSettings(Model):
    """The part of a pool's settings that its workers read."""

    #: The device of each framework, such as `jax = "tpu"` or `torch = "xla"`; else `cpu`.
    devices: dict[Framework, str] = {}
    #: A Python on the workers for each framework that cannot share the worker's own.
    interpreters: dict[Framework, str] = {}
    #: The link's class, for the series. Loopback is always recorded as `loopback`.
    link: str = "network"
    data_interfaces: tuple[str, ...] = ()
    #: 0 lets the system choose.
    data_port: int = Field(default=0, ge=0, le=65535)
    congestion_control: str | None = None
    tls: Tls | None = None
    #: How long a worker waits for a silent peer.
    peer_timeout_s: Seconds = 120
    #: How long one attempt at a suite may take.
    timeout_s: Seconds = 3 * 3600
    #: Whether a preflight sends a block through every engine; by default, with an accelerator.
    round_trips: bool | None = None
    #: Whether idle CPUs are kept from sleeping during a job, where the host allows that.
    keep_cpus_awake: bool = Field(default=True, exclude_if=lambda keeps: keeps)

    @property
    def has_accelerator(self) -> bool:
        return any(device != "cpu" for device in self.devices.values())

    @property
    def wants_round_trips(self) -> bool:
        return self.has_accelerator if self.round_trips is None else self.round_trips


class PoolBase(WorkerSettings):
    """A sender and a receiver, and what to run on them."""

    #: Each must be there, or the night fails.
    frameworks: tuple[Framework, ...] = Field(min_length=1)
    #: By default `tpu` where a device is an accelerator, else `cpu`.
    suite: str | None = None
    build: str | None = None
    #: In place of `build`, for the cases of an engine or a framework. The engine's wins.
    builds: dict[str, str] = {}
    #: Variables for the workers' processes. They are stored with the run: put no secret here.
    env: dict[str, str] = {}
    #: How often a pair is started before its cases count as failed.
    attempts: PositiveInt = 2
    #: How long to wait for hosts that are busy or out of stock.
    capacity_timeout_s: Seconds = 1800
    #: When the watchdog may release the hosts, whatever the run is doing.
    lease_s: Seconds = 6 * 3600
    #: The most chip-hours that one run may use.
    max_chip_hours: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    #: The time for rerunning suspect cases; 0 turns that off.
    confirm_budget_s: float = Field(default=300, ge=0)
    #: The time for bisecting the alerts that a night puts down to the build; 0 turns that off.
    bisect_budget_s: float = Field(default=0, ge=0)
    #: Which alerts fail a night: every `open` one, or only a `new` one.
    fail_on: Literal["open", "new"] = "open"
    #: When the watchdog reports that the pool has no fresh data.
    stale_after_s: Seconds = 36 * 3600
