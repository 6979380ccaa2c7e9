"""The dashboard: one HTML page that holds its data, its script and its charting library."""

import base64
import contextlib
import functools
import hashlib
import importlib.resources
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import jinja2

from raiden_perf.errors import RunError
from raiden_perf.files import write_atomically
from raiden_perf.model.config import Config
from raiden_perf.model.words import minute
from raiden_perf.report.contents import read_contents
from raiden_perf.report.packing import pack, pack_json
from raiden_perf.resources import home_dir
from raiden_perf.store import Store

_ASSETS = Path(__file__).with_name("assets")
#: They are joined into one module, in this order.
_SCRIPTS = (
    *("data", "numbers", "words", "address", "parts", "tables", "filters", "charts", "triage"),
    *("incidents", "losses", "series", "overlay", "counters", "compare", "experiments"),
    *("hops", "scaling", "benchmarks", "runs", "overview", "app"),
)
_NOTICE = jinja2.Template(
    '<!doctype html><meta charset="utf-8"><title>raiden-perf</title>'
    "<h1>The status is not known</h1><p>{{ written }}: {{ cause }}</p>"
    "<p><code>raiden-perf report</code> writes the dashboard again.</p>",
    autoescape=True,
)


def default_path() -> Path:
    return home_dir() / "report.html"


def write_dashboard(store: Store, config: Config) -> Path:
    """Write the page where a night leaves it."""
    path = default_path()
    try:
        write_atomically(path, render_dashboard(store, config))
    except OSError as error:
        cause = f"cannot write the dashboard to {path}: {error.strerror}"
        withdraw_dashboard(cause)
        raise RunError(cause) from None
    except Exception as error:
        withdraw_dashboard(str(error))
        raise
    return path


def withdraw_dashboard(cause: str) -> None:
    """Put a notice in place of a page that cannot be brought up to date, and might say "fine"."""
    path = default_path()
    notice = _NOTICE.render(cause=cause, written=minute(datetime.now(UTC)))
    with contextlib.suppress(OSError):
        if path.is_file():
            # On a full disk, this makes room for the notice.
            path.unlink()
            path.write_text(notice, encoding="utf-8", errors="replace")


def render_dashboard(
    store: Store, config: Config, *, runs: Sequence[str] = (), served: bool = False
) -> str:
    """The page, with the samples of `runs` for certain. A served one fetches those it lacks."""
    now = datetime.now(UTC)
    with store.read() as connection:
        data, trends = read_contents(connection, config, runs, now)
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    plotly, plotly_digest = _plotly()
    # Only our own two scripts can run, and the file reaches no other address.
    policy = (
        f"default-src 'none'; script-src {_digest(script.encode())} {plotly_digest}; "
        "style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'"
    )
    template: jinja2.Template = jinja2.Template(_asset("page.html"), autoescape=True)
    return template.render(
        policy=policy + ("; connect-src 'self'" if served else ""),
        written=minute(now),
        style=_asset("page.css") + _asset("parts.css"),
        script=script,
        data=pack_json({**data, "served": served}),
        trends="\n".join(trends),
        plotly=plotly,
    )


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


@functools.cache
def _plotly() -> tuple[str, str]:
    """Packed, so that the first screen does not wait for the browser to parse it."""
    source = (importlib.resources.files("plotly") / "package_data" / "plotly.min.js").read_bytes()
    return pack(source), _digest(source)


def _digest(script: bytes) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script).digest()).decode()}'"
