"""What the commands share."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.text import Text

from raiden_perf.model.words import printable


class _SafeConsole(Console):
    """Names and reasons are users' text, so a string has no markup and no escape codes."""

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str("\n".join(map(printable, text.split("\n"))), **options)


stdout = _SafeConsole(markup=False, highlight=False, emoji=False)
stderr = _SafeConsole(markup=False, highlight=False, emoji=False, stderr=True, soft_wrap=True)

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", help="The configuration file; else $RAIDEN_PERF_CONFIG."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2, default=str, allow_nan=False))
