"""One namespace of a cluster, with a deadline on each call and errors of this package's own.

Objects are plain JSON, so that a user's template may hold fields newer than the client.
"""

import functools
import json
import os
from pathlib import Path
from typing import Any, Literal

import urllib3
import yaml
from kubernetes import config
from kubernetes.client.api_client import ApiClient
from kubernetes.client.configuration import Configuration
from kubernetes.client.exceptions import ApiException
from kubernetes.dynamic import DynamicClient
from kubernetes.dynamic.exceptions import DynamicApiError

from raiden_perf.errors import UsageError
from raiden_perf.providers.base import NoCapacityError, ServiceUnreachableError
from raiden_perf.providers.kubernetes import KubernetesPool

Object = dict[str, Any]
Kind = Literal["jobs", "pods", "secrets", "events"]
API_TIMEOUT_S = 30


class Namespace:
    def __init__(self, pool: KubernetesPool) -> None:
        self._pool = pool
        self._gke = None
        if pool.gke_cluster:
            # Other clusters need none of Google's libraries.
            from raiden_perf.providers.kubernetes.gke import GkeLogin

            self._gke = GkeLogin(pool.gke_cluster, pool.gke_endpoint)

    def find(self, kind: Kind, labels: str = "", fields: str = "") -> list[Object]:
        reply = self._send("GET", kind, "", labelSelector=labels, fieldSelector=fields)
        return list(json.loads(reply)["items"]) if reply else []

    def create(self, kind: Kind, body: Object) -> None:
        """Create an object, unless one has its name. A misspelt field is an error."""
        self._send("POST", kind, "", body, fieldValidation="Strict")

    def patch(self, kind: Kind, name: str, changes: Object) -> None:
        self._send("PATCH", kind, name, changes)

    def delete(self, kind: Kind, name: str) -> None:
        """A Job stays listed until its pods are gone."""
        policy = "Foreground" if kind == "jobs" else "Background"
        self._send("DELETE", kind, name, propagationPolicy=policy)

    def log(self, pod: str, container: str, **query: int) -> bytes:
        return self._send("GET", "pods", f"{pod}/log", None, container=container, **query)

    def _send(
        self, method: str, kind: Kind, name: str, body: Object | None = None, **query: object
    ) -> bytes:
        group = "apis/batch/v1" if kind == "jobs" else "api/v1"
        path = f"/{group}/namespaces/{self._pool.namespace}/{kind}/{name}".rstrip("/")
        try:
            reply = self._client.request(
                method,
                path,
                body,
                query_params=[(key, value) for key, value in query.items() if value],
                content_type="application/merge-patch+json" if method == "PATCH" else None,
                header_params=self._gke.headers() if self._gke else {},
                serialize=False,
                _request_timeout=API_TIMEOUT_S,
            )
            return bytes(reply.data)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise ServiceUnreachableError(
                f"Kubernetes did not answer {method} {path}: {error}"
            ) from None
        except (ApiException, DynamicApiError) as error:
            # A create also gets 409 when it races for the namespace's quota, and creates nothing.
            exists = _status(error).get("reason") == "AlreadyExists"
            if exists if method == "POST" else error.status == 404:
                return b""
            raise _translate(error, f"{method} {path}") from None

    @functools.cached_property
    def _client(self) -> Any:
        # These parts of the client have no types.
        loader: Any = config
        dynamic_client: Any = DynamicClient
        settings = Configuration()
        named = self._pool.kubeconfig_file or os.environ.get("KUBECONFIG")
        file = os.path.expanduser(named or "~/.kube/config")  # noqa: PTH111 (it may be a list)
        try:
            if self._gke:
                loader.load_kube_config_from_dict(self._gke.kubeconfig(), None, settings, False)
            elif named or Path(file).exists() or "KUBERNETES_SERVICE_HOST" not in os.environ:
                loader.load_kube_config(file, self._pool.context, settings, persist_config=False)
            else:
                loader.load_incluster_config(settings)
        except (config.ConfigException, OSError, yaml.YAMLError, ValueError, TypeError) as error:
            cause = " ".join(str(error).split())
            raise UsageError(f"cannot use the kubeconfig {file}: {cause}") from None
        # The caller decides when to try again.
        settings.retries = False
        return dynamic_client(ApiClient(settings), discoverer=lambda *_: None)


def _status(error: Any) -> Object:
    try:
        return dict(json.loads(error.body))
    except (TypeError, ValueError):
        return {}


def _translate(error: Any, request: str) -> Exception:
    cause = _status(error).get("message") or str(error.reason)
    if "exceeded quota" in cause:
        return NoCapacityError(f"Kubernetes: {cause}")
    if error.status in (401, 403):
        return UsageError(
            f"Kubernetes refused {request}: {cause}; check the role and the login (a kubeconfig "
            "whose plug-in fails goes on as anonymous; on GKE, `gke_cluster` needs none)"
        )
    # 0 is a failure below HTTP. Of a log, 400 means that the container is not there just now.
    if error.status in (0, 409, 429) or error.status >= 500 or request.endswith("/log"):
        return ServiceUnreachableError(f"Kubernetes could not serve {request}: {cause}")
    return UsageError(f"Kubernetes refused {request}: {cause}")
