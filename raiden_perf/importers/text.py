"""A file's text, however it was saved."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TextIO

from raiden_perf.importers.source import BadInputError
from raiden_perf.model.user_files import encoding_of

#: Counted after decompression. It holds for each line of an export, and for any other file whole.
MAX_TEXT_CHARS = 256 * 2**20

_OTHER_KINDS = {
    b"PK\x03\x04": "a zip archive or a spreadsheet; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "a spreadsheet; save it as CSV",
    b"SQLite format 3": "a database; import what `raiden-perf export` writes from it",
    b"PAR1": "a Parquet file; save it as CSV",
}
_UNDECODED = re.compile("[\ud800-\udfff]")


class UnknownFormatError(BadInputError):
    """The formats that are known are added where the file is opened."""


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[TextIO]:
    """Decompressed, decoded, and with every kind of line end as a newline."""
    try:
        with ExitStack() as stack:
            file: io.BufferedReader | gzip.GzipFile = stack.enter_context(path.open("rb"))
            if file.peek(2).startswith(b"\x1f\x8b"):
                file = stack.enter_context(gzip.GzipFile(fileobj=file))
            encoding = _encoding(file.peek(16), encoding)
            # Bytes that do not decode are let through, so that `checked` can name their line.
            yield io.TextIOWrapper(file, encoding, errors="surrogateescape")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise BadInputError(f"its gzip data is damaged: {error}") from None
    except UnicodeError:
        raise BadInputError(f"it is cut short, or not {encoding}; pass --encoding") from None
    except OSError as error:
        raise BadInputError(f"cannot read it: {error.strerror}") from None


def checked(text: str, first_line: int = 1) -> str:
    """Text that was read with a limit of `MAX_TEXT_CHARS + 1`, if it is whole and decoded."""
    if len(text) > MAX_TEXT_CHARS:
        raise BadInputError(f"it has more than {MAX_TEXT_CHARS >> 20} MiB of text; split it")
    if not text.isascii() and (undecoded := _UNDECODED.search(text)):
        raise BadInputError(
            "it is not UTF-8; name its encoding, such as --encoding cp1252",
            first_line + text.count("\n", 0, undecoded.start()),
        )
    return text


def _encoding(start: bytes, named: str | None) -> str:
    for signature, kind in _OTHER_KINDS.items():
        if start.startswith(signature):
            raise BadInputError(f"it is {kind}")
    return encoding_of(start, named)
