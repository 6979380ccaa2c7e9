"""Logging in to GKE by Application Default Credentials, with no kubeconfig and no gcloud."""

import functools
from typing import Any

import google.auth
import requests
from google.api_core import exceptions
from google.auth.transport.requests import Request

from raiden_perf.providers.google_cloud.errors import translated
from raiden_perf.providers.google_cloud.vms import API_TIMEOUT_S, is_loopback

SERVICE = "GKE"
#: The second makes the cluster see a service account under its e-mail address, as RBAC names it.
SCOPES = (
    "https://www.googleapis.com/auth/cloud-platform",
    "https://www.googleapis.com/auth/userinfo.email",
)


class GkeLogin:
    def __init__(self, cluster: str, endpoint: str) -> None:
        self._cluster = cluster
        self._endpoint = endpoint

    def kubeconfig(self) -> dict[str, Any]:
        """Where the cluster is and how it is recognised. It names no user: see `headers`."""
        scheme, headers = ("http", {}) if is_loopback(self._endpoint) else ("https", self.headers())
        with translated(SERVICE, f"read the cluster {self._cluster}"):
            url = f"{scheme}://{self._endpoint}/v1/{self._cluster}"
            reply = requests.get(url, headers=headers, timeout=API_TIMEOUT_S)
            if not reply.ok:
                raise exceptions.from_http_response(reply)  # type: ignore[no-untyped-call]
            found = reply.json()
        cluster = {
            "server": f"https://{found['endpoint']}",
            "certificate-authority-data": found["masterAuth"]["clusterCaCertificate"],
        }
        return {
            "clusters": [{"name": "gke", "cluster": cluster}],
            "contexts": [{"name": "gke", "context": {"cluster": "gke"}}],
            "current-context": "gke",
        }

    def headers(self) -> dict[str, str]:
        """For one request. A token lasts an hour, and a lease longer."""
        with translated(SERVICE, "get a token"):
            if not self._credentials.valid:
                self._credentials.refresh(Request())
        return {"Authorization": f"Bearer {self._credentials.token}"}

    @functools.cached_property
    def _credentials(self) -> Any:
        return google.auth.default(scopes=SCOPES)[0]
