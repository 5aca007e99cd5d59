"""The worker's durable state: how far it has read Orthanc's changes, and what became of each image."""

import hmac
import json
import secrets
import sqlite3
import time
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from milpe_runtime.errors import MilpeError

FORMAT_VERSION = 1
STATUSES = ("pending", "scored", "skipped", "failed")
_SCHEMA = f"""
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, value);
CREATE TABLE images (
    instance TEXT PRIMARY KEY, change INTEGER, status TEXT, reason TEXT, attempts INTEGER DEFAULT 0, due REAL DEFAULT 0
);
CREATE INDEX by_status ON images (status, change);
CREATE TABLE outbox (instance TEXT PRIMARY KEY, job TEXT, attempts INTEGER DEFAULT 0, due REAL DEFAULT 0);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Entry(NamedTuple):
    instance: str
    """Orthanc's own ID."""
    attempts: int
    note: str | None
    """For an image, why its last attempt failed. For a result to forward, Orthanc's job."""


class Ledger:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._audit_file, path = folder / "audit.jsonl", folder / "state.sqlite"
        try:
            self._db = sqlite3.connect(path, timeout=30)
            # A power cut can lose the last commits, but only whole; that work is then done again, to the same UIDs.
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
            if (version := self._one("PRAGMA user_version")) > FORMAT_VERSION:
                raise MilpeError(f"{path}: has format version {version}, newer than this release reads; upgrade milpe")
            if not version:
                self._db.executescript(_SCHEMA)
            self._write("INSERT OR IGNORE INTO facts VALUES ('cursor', 0), ('key', ?)", secrets.token_bytes(32))
        except sqlite3.Error as error:
            raise MilpeError(f"{path}: {error}") from error
        self._key = self._one("SELECT value FROM facts WHERE name = 'key'")

    @property
    def cursor(self) -> int:
        return int(self._one("SELECT value FROM facts WHERE name = 'cursor'"))

    def advance(self, cursor: int, arrivals: Iterable[tuple[str, int]] = ()) -> None:
        """Queue images with their changes' numbers, and move the cursor, in one step."""
        with self._db:
            self._db.executemany(
                "INSERT INTO images (instance, change, status) VALUES (?, ?, 'pending') ON CONFLICT DO UPDATE SET "
                "change = excluded.change, status = 'pending', attempts = 0, due = 0 WHERE change != excluded.change",
                arrivals,
            )
            self._db.execute("UPDATE facts SET value = ? WHERE name = 'cursor'", [cursor])

    def next_image(self) -> Entry | None:
        query = "SELECT instance, attempts, reason FROM images WHERE status = 'pending' AND due <= ? ORDER BY change"
        return next(map(Entry._make, self._db.execute(f"{query} LIMIT 1", [time.time()]).fetchall()), None)

    def record_attempts(self, instance: str, attempts: int, reason: str | None, delay: float = 0) -> None:
        query = "UPDATE images SET attempts = ?, reason = ?, due = ? WHERE instance = ?"
        self._write(query, attempts, reason, time.time() + delay, instance)

    def finish(self, instance: str, status: str, reason: str, to_forward: Sequence[str], **details: Any) -> None:
        """The audit line comes first: a crash may then repeat one, but never lose one."""
        line = {"time": datetime.now(UTC).isoformat(timespec="milliseconds"), "image": self.pseudonym(instance)}
        with self._audit_file.open("a", encoding="utf-8") as audit:
            audit.write(json.dumps(line | {"status": status, "reason": reason} | details) + "\n")
        with self._db:
            self._db.executemany("INSERT OR IGNORE INTO outbox (instance) VALUES (?)", ([it] for it in to_forward))
            self._db.execute("UPDATE images SET status = ?, reason = ? WHERE instance = ?", [status, reason, instance])

    def pseudonym(self, instance: str) -> str:
        """Orthanc's ID is a plain hash of the patient's ID and three UIDs, so the audit log gets a keyed one."""
        return hmac.new(self._key, instance.encode(), "sha256").hexdigest()[:32]

    def due_to_forward(self, most: int) -> list[Entry]:
        query = "SELECT instance, attempts, job FROM outbox WHERE due <= ? ORDER BY job IS NULL, rowid LIMIT ?"
        return list(map(Entry._make, self._db.execute(query, [time.time(), most])))

    def record_forwarding(self, instance: str, attempts: int, job: str | None, delay: float = 0) -> None:
        query = "UPDATE outbox SET attempts = ?, job = ?, due = ? WHERE instance = ?"
        self._write(query, attempts, job, time.time() + delay, instance)

    def forwarded(self, instance: str) -> None:
        self._write("DELETE FROM outbox WHERE instance = ?", instance)

    def count(self, status: str) -> int:
        return int(self._one("SELECT count(*) FROM images WHERE status = ?", status))

    def count_to_forward(self) -> int:
        return int(self._one("SELECT count(*) FROM outbox"))

    def failures(self) -> dict[str, str]:
        return dict(self._db.execute("SELECT instance, reason FROM images WHERE status = 'failed' ORDER BY change"))

    def requeue(self, status: str) -> int:
        return self._write("UPDATE images SET status = 'pending', attempts = 0, due = 0 WHERE status = ?", status)

    def close(self) -> None:
        self._db.close()

    def _one(self, query: str, *values: object) -> Any:
        return self._db.execute(query, values).fetchall()[0][0]

    def _write(self, query: str, *values: object) -> int:
        with self._db:
            return self._db.execute(query, values).rowcount
