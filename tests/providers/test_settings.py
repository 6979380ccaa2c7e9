import re
import socket
import subprocess
import sys
from unittest.mock import Mock

import pytest

from raiden_perf.errors import UsageError
from raiden_perf.model.base import parse
from raiden_perf.model.config import load_config
from raiden_perf.model.providers import Pool
from raiden_perf.providers import open_provider
from tests.support.needs import CHECKOUT
from tests.support.probe import new_lease

SSH = {"provider": "ssh", "sender": "a", "receiver": "fd00::2"}
CLOUD = {
    "provider": "cloud_tpu",
    "project": "p",
    "zones": ["us-east5-b"],
    "accelerator_type": "v6e-4",
    "runtime_version": "v2-alpha-tpuv6e",
}
VMS = {
    "provider": "compute_engine",
    "project": "p",
    "zones": ["us-central1-c"],
    "machine_type": "tpu7x-standard-4t",
    "image": "global/images/ours",
}
CLUSTER = {"provider": "kubernetes", "image": "worker"}


def pool(settings):
    return parse(Pool, {"frameworks": ["jax"], **settings}, "config")


@pytest.mark.parametrize("settings", [{}, SSH, CLOUD, VMS, CLUSTER])
def test_settings_can_be_stored_and_read_back(settings):
    assert pool(pool(settings).model_dump(mode="json")) == pool(settings)
    assert pool(settings).provider == settings.get("provider", "local")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"provider": "cloud-tpu"}, "did you mean 'cloud_tpu'"),
        ({"provider": ["ssh"]}, "there is no provider"),
        ({**SSH, "keyfile": "k"}, "did you mean 'key_file'"),
        ({**SSH, "sender": {"hots": "a"}}, "'sender.hots'; did you mean 'host'"),
        ({**SSH, "sender": "me@a"}, "give the host alone"),
        ({**SSH, "sender": "a:22"}, "give the host alone"),
        ({**SSH, "sender": "a b"}, "sender: expected something like"),
        ({**SSH, "jump_host": "ssh -W gate"}, "jump_host: expected something like"),
        ({**SSH, "jump_host": "gate", "proxy_command": ["nc"]}, "not both"),
        ({**SSH, "proxy_command": ["nc", "{hots}"]}, "did you mean 'host'"),
        ({**SSH, "proxy_command": ["gcloud", "{zone}"]}, "cannot hold {zone}"),
        ({**CLOUD, "zones": []}, "zones"),
        ({**CLOUD, "zones": ["us-east5"]}, "like 'us-east5-b', not 'us-east5'"),
        ({**CLOUD, "zones": ["us-east5-b"] * 2}, "listed twice"),
        ({**CLOUD, "accelerator_type": "tpu7x-8"}, "use a kubernetes pool"),
        ({**CLOUD, "accelerator_type": "v5e-4"}, "not an accelerator type"),
        ({**CLOUD, "accelerator_type": "v6e-16"}, "spans several hosts"),
        ({**CLOUD, "accelerator_type": "v6e-10"}, "no slice of hosts with 4 chips"),
        ({**SSH, "senders": 4}, "give `sender` a list of hosts"),
        ({**SSH, "sender": []}, "sender: .* at least 1 item"),
        ({**SSH, "sender": ["a", "me@b"]}, "sender.1: give the host alone"),
        ({"senders": 0}, "senders"),
        ({**CLOUD, "reservation": "r"}, 'capacity = "reserved"'),
        ({**CLOUD, "labels": {"raiden-perf-owner": "x"}}, "labels"),
        ({**CLOUD, "labels": {"team": "KV"}}, "labels.team"),
        ({**VMS, "image": "ubuntu-2404"}, "image: expected something like"),
        ({**VMS, "capacity": "reserved"}, "go together"),
        ({**VMS, "reservation": "r"}, "go together"),
        ({**VMS, "gpu_type": "nvidia-l4"}, "needs `gpu_count`"),
        ({**VMS, "extra_nics": [{}]}, "needs a `network`"),
        ({**VMS, "extra_nics": [{"subnet": "a"}]}, "did you mean 'subnetwork'"),
        ({**CLUSTER, "gke_cluster": "perf"}, "like 'projects/P/locations/L/clusters/C'"),
        ({**CLUSTER, "job_labels": {"raiden-perf-owner": "x"}}, "job_labels"),
        (
            {
                **CLUSTER,
                "pod_template": {
                    "spec": {
                        "containers": [
                            {"name": "worker", "securityContext": {"capabilities": ["IPC_LOCK"]}}
                        ]
                    }
                },
            },
            "write capabilities as",
        ),
        ({**CLUSTER, "accelerator": "tpu7x"}, "go together"),
        ({**CLUSTER, "accelerator": "tpu7x", "topology": "2x2x2"}, "spans several hosts"),
        ({**CLUSTER, "pod_template": {"containers": {}}}, "'metadata' or 'spec'"),
        ({**CLUSTER, "pod_template": {"spec": {"containers": {}}}}, "must be a list"),
        ({**CLUSTER, "pod_template": {"spec": {"containers": [{}]}}}, "named 'worker'"),
    ],
)
def test_a_bad_setting_is_one_line_that_names_it(settings, message):
    with pytest.raises(UsageError, match=message) as caught:
        pool(settings)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(("kind", "chips"), [("v6e-1", 1), ("v5litepod-8", 8), ("v5p-8", 4)])
def test_chips_are_counted_as_each_family_names_them(kind, chips):
    assert pool({**CLOUD, "accelerator_type": kind}).chips_per_host == chips


def test_reading_settings_loads_no_client_library():
    code = f"""if True:
        import sys
        from raiden_perf.model.config import Config

        for settings in {[{}, SSH, CLOUD, VMS, CLUSTER]}:
            Config(pools=dict(a=dict(settings, frameworks=["jax"])))
        print([m for m in ("paramiko", "google.auth", "grpc", "kubernetes") if m in sys.modules])
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_a_missing_client_names_its_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "raiden_perf.providers.ssh.provider", raising=False)
    monkeypatch.delitem(sys.modules, "raiden_perf.providers.ssh.connection", raising=False)
    monkeypatch.setitem(sys.modules, "paramiko", None)
    with pytest.raises(UsageError, match="paramiko; install raiden-perf with its `ssh` extra"):
        open_provider(pool(SSH))


@pytest.mark.parametrize("text", [None, "", "{", "- a list", "current-context: gone"])
def test_a_kubeconfig_that_cannot_be_used_is_named(tmp_path, text):
    path = tmp_path / "kubeconfig"
    if text is not None:
        path.write_text(text)
    with pytest.raises(UsageError, match=f"cannot use the kubeconfig {path}"):
        open_provider(pool({**CLUSTER, "kubeconfig_file": str(path)})).held("ours")


def test_the_documented_pools_are_valid(tmp_path):
    page = (CHECKOUT / "docs/workers.md").read_text()
    (tmp_path / "config.toml").write_text(
        "".join(re.findall(r"```toml\n(.*?)```", page, re.DOTALL))
    )
    pools = load_config(tmp_path / "config.toml").pools.values()
    assert {each.provider for each in pools} == {
        "local",
        "ssh",
        "cloud_tpu",
        "compute_engine",
        "kubernetes",
    }
    for each in pools:
        assert open_provider(each).plan(new_lease())


@pytest.mark.parametrize(
    ("kind", "hosts", "chips"), [("v6e-8", 1, 8), ("v6e-16", 4, 4), ("v5p-16", 2, 4)]
)
def test_each_host_of_a_slice_keeps_to_its_own_chips(kind, hosts, chips):
    slices = pool({**CLOUD, "accelerator_type": kind, "senders": 3})
    assert (slices.hosts_per_vm, slices.chips_per_host) == (hosts, chips)
    assert slices.worker_env.get("TPU_PROCESS_BOUNDS") == ("1,1,1" if hosts > 1 else None)


def test_a_local_pool_measures_with_cubic_where_the_kernel_allows_it(monkeypatch):
    assert pool({"congestion_control": "bbr"}).congestion_control == "bbr"
    assert pool(SSH).congestion_control is None
    monkeypatch.setattr(socket.socket, "setsockopt", lambda *_: None)
    assert pool({}).congestion_control == "cubic"
    monkeypatch.setattr(socket.socket, "setsockopt", Mock(side_effect=PermissionError))
    assert pool({}).congestion_control is None
