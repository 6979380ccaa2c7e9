"""The dashboard as a page of Airflow's UI."""

import functools
from typing import Any

from airflow.plugins_manager import AirflowPlugin

_ROUTE = "raiden-perf"


class RaidenPerfPlugin(AirflowPlugin):
    name = "raiden_perf"

    def __init__(self) -> None:
        # A relative address holds wherever `[api] base_url` puts the UI.
        self.external_views = [
            {
                "name": "Raiden",
                "href": f"{_ROUTE}/",
                "url_route": _ROUTE,
                "nav_top_level": True,
            }
        ]

    @functools.cached_property
    def fastapi_apps(self) -> list[Any]:  # type: ignore[override]
        """Made on demand: every Airflow process loads plugins, and only one serves pages."""
        from raiden_perf.airflow.pages import create_app

        return [{"name": "raiden-perf", "app": create_app(), "url_prefix": f"/{_ROUTE}"}]
