"""The token that lets the two sides of one attempt, and nobody else, talk to each other."""

import contextlib
import hashlib
import hmac
import os
import secrets
import tempfile
from pathlib import Path

from raiden_perf.errors import UsageError
from raiden_perf.resources import home_dir
from raiden_perf.store import Store
from raiden_perf.store.shared_files import serves_other_machines, stored_secret

SECRET_VARIABLE = "RAIDEN_PERF_SECRET"
_MIN_SECRET_CHARACTERS = 16


def attempt_token(store: Store, attempt_id: str) -> str:
    """Derived, so that any task can know it and nothing has to store it."""
    return _derive(store, f"token:{attempt_id}")


def secret_fingerprint(store: Store, attempt_id: str) -> str:
    """Safe to store: it tells whether two machines have the same secret, and not the token."""
    return _derive(store, f"fingerprint:{attempt_id}")[:8]


def keep_secret(path: Path) -> str:
    """The secret in a file that only its owner can read, which is made on first use."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as file:
            file.write(secrets.token_hex(32))
            file.flush()
            # A link never replaces a file, so two first uses at once agree.
            with contextlib.suppress(FileExistsError):
                os.link(file.name, path)
    return path.read_text().strip()


def _derive(store: Store, message: str) -> str:
    path = home_dir() / "secret"
    given = os.environ.get(SECRET_VARIABLE)
    is_stored = serves_other_machines(store) and not path.exists()
    secret = given or (stored_secret(store) if is_stored else keep_secret(path))
    if len(secret) < _MIN_SECRET_CHARACTERS:
        where = f"${SECRET_VARIABLE}" if given else str(path)
        raise UsageError(f"{where} must hold at least {_MIN_SECRET_CHARACTERS} characters")
    return hmac.new(secret.encode(), message.encode(), hashlib.sha256).hexdigest()
