"""Wheels in Google Cloud Storage."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from raiden_perf.builds.listing import ListedWheel
from raiden_perf.builds.sources import Source
from raiden_perf.builds.web import is_on_loopback
from raiden_perf.errors import RunError, UsageError
from raiden_perf.model.build_policy import BuildPolicy

_RETRY_S = 60


def find(source: Source, policy: BuildPolicy) -> ListedWheel:
    if source.location.endswith(".whl"):
        return _listed(source.location, policy)
    if not (wheels := _oldest_first(source.location, policy)):
        raise UsageError(f"there is no wheel in the folder {source}")
    return wheels[-1]


def beside(wheel: ListedWheel, policy: BuildPolicy) -> list[ListedWheel]:
    return _oldest_first(wheel.source.location.rpartition("/")[0], policy)


def _oldest_first(folder: str, policy: BuildPolicy) -> list[ListedWheel]:
    bucket, _, prefix = f"{folder}/".removeprefix("gs://").partition("/")
    with _client(policy, f"list {folder}") as (client, retry):
        blobs = list(client.list_blobs(bucket, prefix=prefix, delimiter="/", retry=retry))
    blobs.sort(key=lambda blob: (blob.time_created, blob.name))
    return [_listed(f"gs://{bucket}/{b.name}", policy) for b in blobs if b.name.endswith(".whl")]


def _listed(url: str, policy: BuildPolicy) -> ListedWheel:
    fetch = functools.partial(_download, url, policy)
    return ListedWheel(url.rpartition("/")[2], Source("bucket", url), fetch)


def _download(url: str, policy: BuildPolicy, folder: Path) -> Path:
    bucket, _, name = url.removeprefix("gs://").partition("/")
    path = folder / name.rpartition("/")[2]
    with _client(policy, f"download {url}") as (client, retry):
        client.bucket(bucket).blob(name).download_to_filename(str(path), retry=retry)
    return path


@contextlib.contextmanager
def _client(policy: BuildPolicy, action: str) -> Iterator[tuple[Any, Any]]:
    """A client and its policy of retries."""
    try:
        from google.cloud.storage import Client  # type: ignore[import-untyped]
        from google.cloud.storage.exceptions import DataCorruption  # type: ignore[import-untyped]
        from google.cloud.storage.retry import DEFAULT_RETRY  # type: ignore[import-untyped]

        from raiden_perf.providers.google_cloud.errors import translated
    except ImportError:
        raise UsageError(f"cannot {action}: install raiden-perf's extra `gcs`") from None
    is_local = is_on_loopback(f"//{policy.storage_endpoint}")
    endpoint = f"{'http' if is_local else 'https'}://{policy.storage_endpoint}"
    with translated("Cloud Storage", action):
        client = Client(
            project=None,
            client_options={"api_endpoint": endpoint.removesuffix(":443")},
            use_auth_w_custom_endpoint=not is_local,
        )
        try:
            yield client, DEFAULT_RETRY.with_timeout(_RETRY_S)
        except DataCorruption:
            raise RunError(f"cannot {action}: it arrived with another checksum") from None
        finally:
            client.close()
