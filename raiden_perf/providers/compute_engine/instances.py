"""The VM that a pool asks for."""

from datetime import UTC, datetime, timedelta
from typing import Any

from google.cloud.compute_v1 import Instance

from raiden_perf.providers import labels
from raiden_perf.providers.base import Lease
from raiden_perf.providers.compute_engine import ComputeEnginePool, Nic

#: A VM outlives its lease by this much, in which the last results can be fetched.
GRACE = timedelta(minutes=10)
#: What the API allows a flex-start VM.
FLEX_WAIT_S = (90, 2 * 3600)
FLEX_RUN_S = (600, 7 * 24 * 3600)
PROVISIONING_MODELS = {
    "on_demand": "STANDARD",
    "spot": "SPOT",
    "flex_start": "FLEX_START",
    "reserved": "STANDARD",
    "reservation_bound": "RESERVATION_BOUND",
}


def describe_instance(pool: ComputeEnginePool, zone: str, name: str, lease: Lease) -> Instance:
    disk: dict[str, Any] = {"source_image": pool.image, "disk_size_gb": pool.disk_gb}
    if pool.disk_type:
        disk["disk_type"] = f"zones/{zone}/diskTypes/{pool.disk_type}"
    fields: dict[str, Any] = {
        "name": name,
        "machine_type": f"zones/{zone}/machineTypes/{pool.machine_type}",
        # A disk outlives its VM unless it says otherwise.
        "disks": [{"boot": True, "auto_delete": True, "initialize_params": disk}],
        "network_interfaces": [_interface(nic, zone) for nic in pool.nics],
        "labels": {**pool.labels, **labels.lease_labels(lease)},
        "metadata": {"items": [{"key": k, "value": v} for k, v in pool.vm_metadata.items()]},
        "tags": {"items": pool.tags},
        **_capacity(pool, lease),
    }
    if pool.external_ips:
        fields["network_interfaces"][0]["access_configs"] = [{"type_": "ONE_TO_ONE_NAT"}]
    if pool.service_account:
        scopes = ["https://www.googleapis.com/auth/cloud-platform"]
        fields["service_accounts"] = [{"email": pool.service_account, "scopes": scopes}]
    if pool.gpu_type:
        kind = f"zones/{zone}/acceleratorTypes/{pool.gpu_type}"
        gpus = {"accelerator_type": kind, "accelerator_count": pool.gpu_count}
        fields["guest_accelerators"] = [gpus]
    # This one type is refused with any other number.
    if pool.machine_type == "ct6e-standard-8t":
        fields["advanced_machine_features"] = {"threads_per_core": 1}
    return Instance(fields)


def _capacity(pool: ComputeEnginePool, lease: Lease) -> dict[str, Any]:
    """Where the VM comes from, and when Google deletes it."""
    ends_at = lease.expires_at + GRACE
    scheduling: dict[str, Any] = {
        "provisioning_model": PROVISIONING_MODELS[pool.capacity],
        # Accelerators cannot migrate, and a measurement must not change machines unseen.
        "on_host_maintenance": "TERMINATE",
        "instance_termination_action": "DELETE",
    }
    fields: dict[str, Any] = {"scheduling": scheduling}
    if pool.capacity == "flex_start":
        left_s = (ends_at - datetime.now(UTC)).total_seconds()
        scheduling["max_run_duration"] = _duration(left_s, FLEX_RUN_S)
        fields["params"] = {"request_valid_for_duration": _duration(pool.zone_wait_s, FLEX_WAIT_S)}
    elif pool.capacity != "reservation_bound":
        scheduling["termination_time"] = ends_at.isoformat(timespec="seconds")
    if pool.reservation:
        fields["reservation_affinity"] = {
            "consume_reservation_type": "SPECIFIC_RESERVATION",
            "key": "compute.googleapis.com/reservation-name",
            "values": [pool.reservation],
        }
    elif pool.capacity != "on_demand":
        fields["reservation_affinity"] = {"consume_reservation_type": "NO_RESERVATION"}
    return fields


def _duration(seconds: float, limits_s: tuple[int, int]) -> dict[str, int]:
    return {"seconds": int(min(max(seconds, limits_s[0]), limits_s[1]))}


def _interface(nic: Nic, zone: str) -> dict[str, Any]:
    region = zone.rpartition("-")[0]
    fields = {
        "network": _path("global/networks", nic.network),
        "subnetwork": _path(f"regions/{region}/subnetworks", nic.subnetwork),
        "nic_type": nic.nic_type,
    }
    return {key: value for key, value in fields.items() if value}


def _path(collection: str, name_or_path: str) -> str:
    is_name = name_or_path and "/" not in name_or_path
    return f"{collection}/{name_or_path}" if is_name else name_or_path
