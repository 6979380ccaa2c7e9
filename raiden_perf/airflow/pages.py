"""Serving the dashboard from Airflow's API server, straight from the store."""

import threading
import time

from airflow.api_fastapi.core_api.security import requires_access_dag
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse

from raiden_perf.airflow import deciding
from raiden_perf.errors import RaidenPerfError, UsageError
from raiden_perf.model.config import load_config
from raiden_perf.report.dashboard import render_dashboard
from raiden_perf.report.run_details import pack_run
from raiden_perf.store import open_store
from raiden_perf.store.runs import get_run
from raiden_perf.store.triage import read_decisions
from raiden_perf.store.upkeep.log import read_entries

#: A page is reused for this many times as long as it took to make. A small history is then
#: always fresh, and readers of a large one cannot keep the API server busy.
_REUSE_FACTOR = 10
_PRIVATE = {"Cache-Control": "no-store"}
_REFUSAL = (
    "<!doctype html><title>raiden-perf</title><p>This page is for those who may read the DAG "
    'raiden_nightly. <a href="../" target="_top">Sign in to Airflow</a>, then open it again.'
)
_NO_DECISION = "Sign in to Airflow as a user who may edit the DAG raiden_nightly."


class _RecentPage:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._html = ""
        self._expires = 0.0
        self._decisions: object = None

    def get(self) -> str:
        with self._lock, open_store() as store:
            # A decision shows at once, whichever process took it.
            with store.read() as connection:
                decisions = (read_decisions(connection), read_entries(connection))
            started = time.monotonic()
            if started >= self._expires or decisions != self._decisions:
                self._html = render_dashboard(store, load_config(), served=True)
                ended = time.monotonic()
                self._expires = ended + _REUSE_FACTOR * (ended - started)
                self._decisions = decisions
            return self._html


def create_app() -> FastAPI:
    """Airflow leaves a plugin's routes open, so the check is on the app and covers them all."""
    may_read = Depends(requires_access_dag("GET", param_dag_id=deciding.DAG_ID))
    app = FastAPI(dependencies=[may_read], openapi_url=None)
    app.include_router(deciding.router)
    page = _RecentPage()

    @app.get("/")
    def dashboard() -> Response:
        return HTMLResponse(page.get(), headers=_PRIVATE)

    @app.get("/run")
    def run_details(id: str) -> Response:
        with open_store() as store, store.read() as connection:
            if get_run(connection, id) is None:
                return PlainTextResponse("there is no such run", 404)
            return PlainTextResponse(pack_run(connection, id), headers=_PRIVATE)

    @app.exception_handler(401)
    @app.exception_handler(403)
    def refuse(request: Request, error: HTTPException) -> Response:
        if request.method == "POST":
            return PlainTextResponse(_NO_DECISION, error.status_code)
        return HTMLResponse(_REFUSAL, error.status_code)

    @app.exception_handler(RaidenPerfError)
    def explain(request: Request, error: RaidenPerfError) -> Response:
        is_bad_request = request.method == "POST" and isinstance(error, UsageError)
        return PlainTextResponse(f"error: {error}", 400 if is_bad_request else 503)

    return app
