"""What the commands share."""

import json
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

#: Markup is off because names and reasons are users' text.
stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True, soft_wrap=True)

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", help="The configuration file; else $RAIDEN_PERF_CONFIG."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2, default=str, allow_nan=False))
