"""Wheels, workers' logs and the secret, for machines that share only the database."""

import secrets
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from datetime import datetime

import sqlalchemy as sa

from raiden_perf.store.database import Store
from raiden_perf.store.statements import fetch, select_fields, upsert
from raiden_perf.store.tables.shared_files import deployment_secret, wheel_parts, worker_logs


@dataclass(frozen=True)
class WorkerLog:
    """The end of one of a worker's logs."""

    run_id: str
    pool: str
    #: As its folder is named, such as `measure-0-try1`.
    attempt: str
    member: str
    file: str
    fetched_at: datetime
    #: What was cut from the start of the fetched file.
    omitted_bytes: int
    text: str


def serves_other_machines(store: Store) -> bool:
    """Only a server does. Whoever has an SQLite file has the disk that it is on."""
    return store.path is None


def has_wheel(connection: sa.Connection, sha256: str) -> bool:
    return bool(connection.scalar(sa.select(sa.exists().where(wheel_parts.c.sha256 == sha256))))


def save_wheel(connection: sa.Connection, sha256: str, parts: Iterable[bytes]) -> None:
    if not has_wheel(connection, sha256):
        for number, data in enumerate(parts):
            row = {"sha256": sha256, "number": number, "data": data}
            connection.execute(wheel_parts.insert(), row)


def read_wheel(connection: sa.Connection, sha256: str) -> Iterator[bytes]:
    """A query for each part, since a driver holds all of a query's rows in memory."""
    own = wheel_parts.c.sha256 == sha256
    numbers = connection.scalars(sa.select(wheel_parts.c.number).where(own)).all()
    for number in sorted(numbers):
        query = sa.select(wheel_parts.c.data).where(own, wheel_parts.c.number == number)
        yield connection.execute(query).scalar_one()


def delete_wheels(connection: sa.Connection, sha256s: Iterable[str]) -> None:
    stored = set(connection.scalars(sa.select(wheel_parts.c.sha256).distinct()))
    for sha256 in stored.intersection(sha256s):
        connection.execute(wheel_parts.delete().where(wheel_parts.c.sha256 == sha256))


def save_logs(connection: sa.Connection, logs: Iterable[WorkerLog]) -> None:
    upsert(connection, worker_logs, [asdict(log) for log in logs])


def read_logs(connection: sa.Connection, run_id: str, **equal: str) -> list[WorkerLog]:
    """Oldest first. `equal` may name the pool, the attempt, the member and the file."""
    query = select_fields(WorkerLog, worker_logs).filter_by(run_id=run_id, **equal)
    return fetch(connection, WorkerLog, query.order_by(*worker_logs.c["fetched_at", "file"]))


def delete_logs(connection: sa.Connection, run_id: str, pool: str, attempt: str) -> None:
    connection.execute(worker_logs.delete().filter_by(run_id=run_id, pool=pool, attempt=attempt))


def runs_with_logs(connection: sa.Connection) -> list[str]:
    """By their newest logs, oldest first."""
    query = sa.select(worker_logs.c.run_id).group_by(worker_logs.c.run_id)
    return list(connection.scalars(query.order_by(sa.func.max(worker_logs.c.fetched_at))))


def delete_logs_of_run(connection: sa.Connection, run_id: str) -> None:
    connection.execute(worker_logs.delete().filter_by(run_id=run_id))


def stored_secret(store: Store) -> str:
    """It is made on first use."""
    query = sa.select(deployment_secret.c.secret)
    with store.write() as connection:
        if (secret := connection.scalar(query)) is None:
            secret = secrets.token_hex(32)
            connection.execute(deployment_secret.insert(), {"secret": secret})
    return str(secret)
