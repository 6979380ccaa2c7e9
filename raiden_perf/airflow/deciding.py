"""Accepting, muting and undoing from the dashboard inside Airflow."""

from datetime import UTC, datetime
from typing import Literal
from urllib.parse import urlsplit

from airflow.api_fastapi.core_api.security import GetUserDep, requires_access_dag
from airflow.configuration import conf
from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from pydantic import BaseModel, Field

from raiden_perf.analysis import triage
from raiden_perf.model.config import load_config
from raiden_perf.model.spans import parse_span
from raiden_perf.pipeline.publishing import publish
from raiden_perf.store import open_store

DAG_ID = "raiden_nightly"
_require_editor = requires_access_dag("PUT", param_dag_id=DAG_ID)

router = APIRouter()


class _Decision(BaseModel):
    action: Literal["accept", "mute", "undo"]
    reason: str = Field(max_length=2000)
    #: Of an alert, or of an incident.
    number: int = 0
    incident: bool = False
    span: str = Field(default="", max_length=20)
    #: Those to undo.
    decisions: list[int] = Field(default=[], max_length=100_000)


def _require_own_page(request: Request) -> None:
    """A browser may send the login's cookie with a request that another site's page makes."""
    site, origin = (request.headers.get(name) for name in ("sec-fetch-site", "origin"))
    if site is not None:
        is_own = site == "same-origin"
    else:
        # Over plain HTTP a browser names only the origin. A script names neither.
        hosts = (request.url.netloc, urlsplit(conf.get("api", "base_url", fallback="")).netloc)
        is_own = origin is None or origin.partition("://")[2] in filter(None, hosts)
    if not is_own:
        raise HTTPException(400, "a decision must come from this Airflow's own page")


@router.get("/viewer")
def viewer(request: Request, user: GetUserDep) -> Response:
    try:
        _require_editor(request, user)
        may_decide = True
    except HTTPException:
        may_decide = False
    answer = {"name": user.get_name(), "may_decide": may_decide}
    return JSONResponse(answer, headers={"Cache-Control": "no-store"})


@router.post("/decide", dependencies=[Depends(_require_own_page), Depends(_require_editor)])
def decide(asked: _Decision, user: GetUserDep) -> Response:
    config, number, reason, author = load_config(), asked.number, asked.reason, user.get_name()
    with open_store() as store:
        if asked.action == "accept":
            triage.accept(
                store, config.limits, number, reason, incident=asked.incident, author=author
            )
        elif asked.action == "mute":
            until = datetime.now(UTC) + parse_span("span", asked.span)
            triage.mute(store, number, until, reason, incident=asked.incident, author=author)
        elif asked.decisions:
            triage.undo(store, config.limits, asked.decisions, reason, author=author)
        else:
            raise HTTPException(400, "name the decisions to undo")
        publish(store, config, dashboard=True)
    return PlainTextResponse("done")
