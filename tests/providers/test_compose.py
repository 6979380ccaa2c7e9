import json
import shutil
import subprocess

import pytest

from tests.support.kube import cached_tool
from tests.support.needs import CHECKOUT

pytestmark = pytest.mark.full


@pytest.fixture
def folder(tmp_path):
    private = shutil.ignore_patterns("*.env", "config")
    return shutil.copytree(CHECKOUT / "docker", tmp_path / "docker", ignore=private)


def compose(folder):
    words = [cached_tool("docker-compose"), "config", "--format", "json"]
    return subprocess.run(words, cwd=folder, env={}, capture_output=True, text=True, check=False)


def test_there_is_no_built_in_secret(folder):
    assert "missing a value" in compose(folder).stderr
    subprocess.run([folder / "make-env"], check=True)
    made = (folder / ".env").read_text()
    subprocess.run([folder / "make-env"], check=True)
    assert (folder / ".env").read_text() == made
    assert (folder / ".env").stat().st_mode & 0o077 == 0
    secrets = [line.partition("=")[2] for line in made.splitlines()]
    assert len(set(secrets)) == len(secrets)
    for service in json.loads(compose(folder).stdout)["services"].values():
        for name, value in service["environment"].items():
            if name.endswith(("PASSWORD", "SECRET", "KEY")):
                assert value in secrets
        assert not any(secret in str(service["command"]) for secret in secrets)


def test_services_are_not_root_listen_on_loopback_and_find_their_files(folder):
    subprocess.run([folder / "make-env"], check=True)
    stages = (folder / "Dockerfile").read_text().split("\nFROM ")
    for service in json.loads(compose(folder).stdout)["services"].values():
        if "build" in service:
            (stage,) = (text for text in stages if f" AS {service['build']['target']}\n" in text)
            assert "\nUSER 10001" in stage
        else:
            assert service["user"] not in ("0", "root")
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        binds = [volume for volume in service["volumes"] if volume["type"] == "bind"]
        assert all((folder / volume["source"]).exists() for volume in binds)


def test_airflow_gets_the_teams_variables_and_grafana_keeps_its_data(folder):
    subprocess.run([folder / "make-env"], check=True)
    (folder / "airflow.env").write_text("SLACK_URL=slack://a/b/c\n")
    services = json.loads(compose(folder).stdout)["services"]
    for service in services.values():
        url = service["environment"].get("SLACK_URL")
        assert url == ("slack://a/b/c" if "build" in service else None)
    kinds = {volume["target"]: volume["type"] for volume in services["grafana"]["volumes"]}
    assert kinds["/var/lib/grafana"] == "volume"
