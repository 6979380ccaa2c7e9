"""Reading a configuration, a suite or a model's config.json, within limits."""

import json
import os
import re
import select
import stat
import time
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from raiden_perf.errors import UsageError

MAX_FILE_BYTES = 4 * 2**20
MAX_DEPTH = 64
#: Far more than any setting needs, and few enough for a float and for a message.
MAX_DIGITS = 100
#: How long a pipe, such as the shell's `<(command)`, may take.
PIPE_TIMEOUT_S = 10.0

_TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep"
TOO_MANY_DIGITS = f"a number has more than {MAX_DIGITS} digits"
#: A key such as `a.b.c` nests too, and costs tomllib the square of its length.
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+{_KEY_PART}[ \t]*+){{{MAX_DEPTH}}}")


def encoding_of(start: bytes, named: str | None = None) -> str:
    """UTF-8, 16 or 32, as any user's file shows by its first bytes; else the one named."""
    shown = json.detect_encoding(start)
    return named if named and shown == "utf-8" else shown


def read_toml(path: Path) -> dict[str, Any]:
    table: dict[str, Any] = _read(path, "TOML", _parse_toml)
    return table


def read_json(path: Path) -> Any:
    return _read(path, "JSON", json.loads)


class _PastLimitError(Exception):
    pass


def _read(path: Path, language: str, parse: Callable[[str], Any]) -> Any:
    try:
        raw = _read_bytes(path)
        data = parse(raw.decode(encoding_of(raw)))
        _require_small(data)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: byte {error.start} is not UTF-8; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, json.JSONDecodeError) as error:
        raise UsageError(f"{path} is not valid {language}: {error}") from None
    except _PastLimitError as error:
        raise UsageError(f"{path}: {error}") from None
    except RecursionError:
        raise UsageError(f"{path}: {_TOO_DEEP}") from None
    except ValueError:
        # Python's own limit on an integer's digits, which both parsers let through.
        raise UsageError(f"{path}: {TOO_MANY_DIGITS}") from None
    return data


def _read_bytes(path: Path) -> bytes:
    if "\0" in str(path):
        raise _PastLimitError("a file's name cannot hold a NUL")
    content = bytearray()
    deadline_s = time.monotonic() + PIPE_TIMEOUT_S
    # Without the flag, opening a pipe would wait for a writer for ever.
    with open(
        path, "rb", 0, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)
    ) as file:
        readable = select.poll()
        readable.register(file, select.POLLIN)
        while (chunk := file.read(2**16)) != b"":
            if chunk is None and not readable.poll(max(0, deadline_s - time.monotonic()) * 1000):
                raise _PastLimitError(f"it is a pipe that did not end within {PIPE_TIMEOUT_S:g} s")
            content += chunk or b""
            if len(content) > MAX_FILE_BYTES:
                raise _PastLimitError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
        if not content and stat.S_ISFIFO(os.fstat(file.fileno()).st_mode):
            raise _PastLimitError("it is a pipe that nothing writes to; give a file")
    return bytes(content)


def _parse_toml(text: str) -> dict[str, Any]:
    if _DEEP_KEY.search(text):
        raise _PastLimitError(_TOO_DEEP)
    return tomllib.loads(text)


def _require_small(value: object, depth: int = 0) -> None:
    if isinstance(value, int) and abs(value) >= 10**MAX_DIGITS:
        raise _PastLimitError(TOO_MANY_DIGITS)
    if isinstance(value, dict | list):
        if depth == MAX_DEPTH:
            raise _PastLimitError(_TOO_DEEP)
        for child in value.values() if isinstance(value, dict) else value:
            _require_small(child, depth + 1)
