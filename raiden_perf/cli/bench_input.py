"""From the flags of `raiden-perf bench` to cases and settings."""

import itertools
import math
import re
from typing import Any

from raiden_perf.cli.bench_flags import Common, Peering
from raiden_perf.cli.case_flags import SWEPT_KEYS
from raiden_perf.errors import UsageError
from raiden_perf.model.base import parse
from raiden_perf.model.cases import Case, Dtype, case_type
from raiden_perf.model.pools import Framework, WorkerSettings
from raiden_perf.model.serving import with_geometry
from raiden_perf.model.suites import Suite, load_suite

#: With `--suite`, these flags choose among its cases.
_SELECTORS = ("framework", "engine", "dtype")
_MAX_SETTINGS = 64


def given(**flags: Any) -> dict[str, Any]:
    return {key: value for key, value in flags.items() if value is not None}


def choose_cases(benchmark: str, fields: dict[str, Any], common: Common) -> tuple[Case, ...]:
    source = f"bench {benchmark.replace('_', '-')}"
    kind = case_type(benchmark)
    if common.suite is None:
        if common.filters:
            raise UsageError("--filter chooses among the cases of --suite, so give that too")
        sampling = {"min_samples": kind.samples_by_hand}
        tables = [
            with_geometry({"benchmark": benchmark, "sampling": sampling, **fields, **setting})
            for setting in _settings(fields)
        ]
    else:
        tables = _from_suite(benchmark, fields, common.suite)
    default_mode = kind.model_fields["cache_mode"].default
    cases: list[Case] = [
        parse(kind, _with_timing(table, default_mode, common), source) for table in tables
    ]
    unique = {case.label: case for case in cases}
    chosen = Suite(name=common.suite or "", all_cases=tuple(unique.values()))
    return chosen.cases([cases[0].framework], common.filters or ())


def worker_settings(framework: str | None, device: str, peering: Peering) -> WorkerSettings:
    tls_files = (peering.tls_certificate, peering.tls_key, peering.tls_ca)
    certificate, key, ca = (str(path or "") for path in tls_files)
    if any(tls_files) and not (ca if peering.peer else certificate and key):
        raise UsageError(
            "TLS needs --tls-ca beside --peer, or else --tls-certificate and --tls-key"
        )
    settings = {
        "devices": {framework: device} if framework else {},
        "data_interfaces": re.findall(r"[^,\s]+", peering.data),
        "data_port": peering.data_port,
        "congestion_control": peering.congestion_control,
        "peer_timeout_s": peering.timeout_s,
    }
    if any(tls_files):
        settings["tls"] = {"certificate_file": certificate, "key_file": key, "ca_file": ca}
    return parse(WorkerSettings, settings, "the flags")


def _settings(fields: dict[str, Any]) -> list[dict[str, int]]:
    """Every combination of the flags that were given a list."""
    axes = {key: fields[key] for key in SWEPT_KEYS if isinstance(fields.get(key), list)}
    if (count := math.prod(map(len, axes.values()))) > _MAX_SETTINGS:
        raise UsageError(f"the lists make {count} settings, and a sweep may have {_MAX_SETTINGS}")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _from_suite(benchmark: str, fields: dict[str, Any], name: str) -> list[dict[str, Any]]:
    if others := sorted(fields.keys() - set(_SELECTORS)):
        raise UsageError(f"a suite sets --{others[0].replace('_', '-')}; use --filter to choose")
    wanted = {"framework": case_type(benchmark).model_fields["framework"].default, **fields}
    for key, kind in (("framework", Framework), ("dtype", Dtype)):
        if key in fields:
            wanted[key] = parse(kind, fields[key], f"--{key}")
    tables = [
        table
        for case in load_suite(name).all_cases
        if case.benchmark == benchmark
        and wanted.items() <= (table := case.model_dump(by_alias=True)).items()
    ]
    if not tables:
        choice = "".join(f", {key} {value}" for key, value in wanted.items() if value)
        taken = case_type(benchmark).frameworks_for(wanted)
        names = " or ".join(map(str, taken))
        advice = "" if wanted["framework"] in taken else f"; add --framework {names}"
        raise UsageError(f"the suite {name} has no case of {benchmark}{choice}{advice}")
    return tables


def _with_timing(table: dict[str, Any], default_mode: str, common: Common) -> dict[str, Any]:
    sampling = dict(table["sampling"]) | given(budget_s=common.budget_s)
    if common.samples is not None:
        sampling |= {"min_samples": common.samples, "max_samples": common.samples}
    mode = common.cache_mode or table.get("cache_mode", default_mode)
    size = common.rotating_buffer_size
    # As in FlashInfer, the two flags switch rotation and flushing by themselves.
    if mode in ("warm", "rotate", "flush", "both"):
        rotates = mode in ("rotate", "both") if size is None else size != 0
        if common.cache_mode and rotates != (mode in ("rotate", "both")):
            raise UsageError(f"--rotating-buffer-size {size} contradicts --cache-mode {mode}")
        flushes = mode in ("flush", "both") or common.l2_flush
        mode = ("both" if flushes else "rotate") if rotates else ("flush" if flushes else "warm")
    return table | {"sampling": sampling, "cache_mode": mode} | given(rotating_buffer_size=size)
