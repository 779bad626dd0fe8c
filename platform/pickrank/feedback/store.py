"""The feedback store: SQLite under PICKRANK_HOME, or the database at PICKRANK_FEEDBACK_URL."""

import hashlib
import json
import os
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy.dialects import postgresql, sqlite

from pickrank.data.item_lists import HISTORY_LENGTH, entry_json, history_json
from pickrank.errors import InputError, PickrankError, first_line, quote
from pickrank.feedback.tables import (
    ANSWERS,
    OF_IMPRESSIONS,
    contents,
    corrections,
    events,
    forgettings,
    forgotten,
    format_version,
    histories,
    impressions,
    picks,
    promises,
    reviews,
    schema,
    trials,
)
from pickrank.settings import home, is_writable, make_folder
from pickrank.system.storage import check_format_version

# Version 1 has only impressions, picks and contents. Version 4 takes all silence for no pick.
FORMAT_VERSION = 5
# A writer says again that it still shows a content at least this often.
CONTENT_REFRESH_SECONDS = 3600
_KEYS_PER_QUERY = 900
_PAGE = 500
_BUSY_SECONDS = 10
# SQLite lets one writer in at a time, and the others look for their turn ten times a second.
_PRUNE_ROWS = 10_000
_PRUNE_PAUSE_SECONDS = 0.15


class StoreDownError(PickrankError):
    """The database could not be reached, or it failed."""


class UnknownRequestError(InputError):
    """No stored impression has the request id that a pick names."""

    def __init__(self, request_id: str, cure: str = "") -> None:
        message = f"no ranking has the request_id {quote(request_id)}"
        super().__init__(f"{message}; {cure}" if cure else message)


class FeedbackStore:
    """The database of impressions, which are the rankings shown, and of the picks from them.

    It connects, and makes its tables, on the first transaction.
    """

    def __init__(self, url: str | None = None) -> None:
        url = url or os.environ.get("PICKRANK_FEEDBACK_URL")
        try:
            if url:
                self.url = sql.make_url(url.replace("postgres://", "postgresql://", 1))
            else:  # Not as a string, in which the path's `%` and `?` would mean something.
                self.url = sql.URL.create("sqlite", database=str(home() / "feedback.db"))
        except (sql.exc.ArgumentError, ValueError):
            raise InputError("PICKRANK_FEEDBACK_URL is not a database URL") from None
        if self.url.get_backend_name() not in ("sqlite", "postgresql"):
            raise InputError("PICKRANK_FEEDBACK_URL must start with postgresql:// or sqlite:///")
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self.insert = sqlite.insert if self.is_sqlite else postgresql.insert
        server_waits = {"connect_timeout": 3, "tcp_user_timeout": 5000}
        waits = {"timeout": _BUSY_SECONDS} if self.is_sqlite else server_waits
        # Errors would quote their parameters, which are users' queries.
        self._engine = sql.create_engine(
            self.url, connect_args=waits, pool_pre_ping=True, hide_parameters=True
        )
        self._file = Path(self.url.database or "").absolute()
        self._read_only_engine = sql.create_engine(
            "sqlite://",
            creator=partial(_open_read_only, self._file),
            poolclass=sql.NullPool,
            hide_parameters=True,
        )
        self._version: int | None = None  # Known after the first transaction.

    @property
    def is_current(self) -> bool:
        """Whether a transaction has found the store in this format, or has brought it there."""
        return self._version == FORMAT_VERSION

    @property
    def place(self) -> str:
        """Where the store is, for messages. A server's URL may hold a password."""
        return str(self._file) if self.is_sqlite else "PICKRANK_FEEDBACK_URL"

    def is_made(self) -> bool:
        """Tells whether the store has its tables, and makes none."""
        if self.is_sqlite:
            return self.exists()
        with _as_store_errors(), self._engine.connect() as connection:
            return bool(_stored_version(connection))

    def exists(self) -> bool:
        """Tells whether there is a store to read. A database server is taken to exist.

        Readers ask this first, because a transaction would make an SQLite store, and reading should
        not.
        """
        return not self.is_sqlite or self._file.exists()

    @contextmanager
    def transaction(self) -> Iterator[sql.Connection]:
        """Yields a connection in a transaction. A database error becomes a StoreDownError."""
        is_read_only = self.is_sqlite and not is_writable(self._file)
        engine = self._read_only_engine if is_read_only else self._engine
        with _as_store_errors():
            if not self._version:
                self._version = self._read_version() if is_read_only else self._set_up()
            with engine.begin() as connection:
                yield connection

    def add_impressions(
        self,
        rows: list[dict[str, Any]],
        new_contents: list[dict[str, Any]],
        promised: Sequence[dict[str, Any]] = (),
    ) -> list[str]:
        """Stores impressions, with the queries and candidates that they use. A repeat is safe.

        One whose user was forgotten while it waited is dropped. Returns the stored contents' keys.
        """
        self.upgrade()
        with self.transaction() as connection:
            self._lock(connection, is_shared=True)
            if len(kept := _not_forgotten(connection, rows)) < len(rows):
                used = {key for row in kept for key in contents_of(json.loads(row["request"]))}
                new_contents = [row for row in new_contents if row["key"] in used]
                request_ids = {row["request_id"] for row in kept}
                promised = [row for row in promised if row["request_id"] in request_ids]
            if new_contents:
                insert = self.insert(contents)
                seen = {"last_shown_at": insert.excluded.last_shown_at}
                # All writers use one order, or two could each wait for the other's row.
                ordered = sorted(new_contents, key=lambda row: row["key"])
                connection.execute(
                    insert.on_conflict_do_update(index_elements=["key"], set_=seen), ordered
                )
            if kept:
                connection.execute(self.insert(impressions).on_conflict_do_nothing(), kept)
            if in_trial := list(_trial_rows(kept)):
                connection.execute(self.insert(trials).on_conflict_do_nothing(), in_trial)
            if promised:
                connection.execute(self.insert(promises).on_conflict_do_nothing(), promised)
        return [row["key"] for row in new_contents]

    def add_picks(
        self,
        request_id: str,
        chosen: Sequence[str] | None,
        replace: bool = False,
        may_commit: Callable[[], bool] = lambda: True,
        value: float | None = None,
        is_review: bool = False,
    ) -> tuple[str, str]:
        """Stores which of a ranking's results were chosen, by their ids, and names its version.

        The picks are committed when it returns. A repeated pick counts once. With `replace` they
        are the whole answer: they take the place of earlier ones, and may lie past `top_n`.
        `chosen` of None takes every answer back, so that the ranking waits for one again.
        `may_commit` is asked last, and lets a caller that has given up prevent the change.
        A reviewer's answer is not the user's pick, so it joins no history and no live count.
        """
        self.upgrade()
        with self.transaction() as connection:
            # Locked, so that two answers that come at once are not mixed.
            query = impressions.select().filter_by(request_id=request_id).with_for_update()
            stored = connection.execute(query).first()
            if stored is None:
                raise UnknownRequestError(request_id)
            if replace and value is None:  # Picks that a correction keeps keep their worth.
                kept = sql.select(events.c.position, events.c.value).filter_by(
                    request_id=request_id
                )
                values = {row.position: row.value for row in connection.execute(kept)}
                positions = _positions(json.loads(stored.request), chosen or (), replace)
                value = sum(values.get(position) or 0 for position in positions) or None
            if replace or chosen is None:
                for table in ANSWERS:
                    connection.execute(table.delete().filter_by(request_id=request_id))
            if chosen is not None:
                positions = self._insert_picks(connection, stored, chosen, replace)
                if is_review:
                    connection.execute(reviews.insert().values(request_id=request_id))
                elif positions:
                    self._insert_events(connection, stored, positions, value)
            if not may_commit():
                raise StoreDownError("the feedback store was too slow, so the pick is not stored")
        return stored.model, stored.version

    def _insert_picks(
        self, connection: sql.Connection, stored: sql.Row[Any], chosen: Sequence[str], replace: bool
    ) -> set[int]:
        request, request_id = json.loads(stored.request), stored.request_id
        positions = _positions(request, chosen, replace)
        if replace:
            connection.execute(corrections.insert().values(request_id=request_id))
        rows = [{"position": position} for position in sorted(positions)]
        insert = self.insert(picks).values(request_id=request_id, picked_at=time.time())
        if rows:
            connection.execute(insert.on_conflict_do_nothing(), rows)
        return positions

    def _insert_events(
        self,
        connection: sql.Connection,
        stored: sql.Row[Any],
        positions: set[int],
        value: float | None,
    ) -> None:
        request = json.loads(stored.request)
        if entries := _history_rows(stored, request, positions):
            connection.execute(self.insert(histories).on_conflict_do_nothing(), entries)
        ids, group, has_ids = request["ids"], request.get("group"), _has_own_ids(request)
        shared = {"request_id": stored.request_id, "model": stored.model, "kind": "reply"}
        shared |= {"at": stored.shown_at, "group_key": group and group_key(group)}
        shared["shown"] = (
            json.dumps(ids[: max(request["shown"], max(positions) + 1)]) if has_ids else None
        )
        shared["value"] = value and value / len(positions)
        rows = [
            shared | {"position": at, "item": json.dumps(ids[at]) if has_ids else None}
            for at in sorted(positions)
        ]
        connection.execute(self.insert_events(), rows)

    def insert_events(self) -> Any:
        """A pick is stored once. Its value may come later, as a purchase follows its click."""
        insert = self.insert(events)
        later = {"value": sql.func.coalesce(insert.excluded.value, events.c.value)}
        return insert.on_conflict_do_update(index_elements=["request_id", "position"], set_=later)

    def history(self, model: str, group: str, most: int = HISTORY_LENGTH) -> str:
        """Returns the group's newest picks from any version of the model, as a list's history."""
        self.upgrade()
        newest_first = histories.c.shown_at.desc(), histories.c.request_id.desc()
        query = sql.select(histories.c.shown_at, histories.c.entry).order_by(*newest_first)
        query = query.filter_by(group_key=group_key(group), model=model).limit(most)
        with self.transaction() as connection:
            # Ties in time are broken by the entry, as in a history that is taken from a log.
            return history_json(entry for _, entry in sorted(map(tuple, connection.execute(query))))

    def refuse_earlier_impressions(self, group: str) -> float:
        """Keeps out the group's impressions that still wait in any queue, and returns the time."""
        self.upgrade()
        with self.transaction() as connection:
            self._lock(connection)
            now = time.time()
            row = {"key": _forgotten_key(group, now), "at": now}
            connection.execute(self.insert(forgotten).on_conflict_do_nothing(), row)
            connection.execute(forgettings.insert().values(at=now))
        return now

    def erase_deleted_rows(self) -> None:
        """Writes an SQLite store anew, as deleted rows stay in its free pages and in its log."""
        if not self.is_sqlite:
            return
        with self.transaction() as connection:
            connection.exec_driver_sql("VACUUM")
            if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                raise PickrankError(
                    f"another program is reading {self._file}, so the deleted rows stay in that "
                    "file and its write-ahead log"
                )

    def last_forgetting(self) -> float | None:
        self.upgrade()
        with self.transaction() as connection:
            last: float | None = connection.scalar(sql.func.max(forgettings.c.at))
        return last

    def pages(self, query: sql.Select[Any]) -> Iterator[Sequence[sql.Row[Any]]]:
        """Gives the impressions that a query selects, oldest first, a transaction a page."""
        order = impressions.c.model, impressions.c.shown_at, impressions.c.request_id
        after = "", 0.0, ""
        while True:
            later = query.where(sql.tuple_(*order) > after).order_by(*order).limit(_PAGE)
            with self.transaction() as connection:
                page = connection.execute(later).all()
            if not page:
                return
            yield page
            after = page[-1].model, page[-1].shown_at, page[-1].request_id

    def upgrade(self) -> None:
        """Brings an older store to this format, whole or not at all. Exporting needs none."""
        if self.is_current:
            return
        with self.transaction() as connection:
            if self.is_current:
                return
            self._lock(connection)
            if (version := _stored_version(connection)) < FORMAT_VERSION:
                schema.create_all(connection)
                if version == 1:
                    self._fill_histories(connection)
                connection.execute(promises.update().values(needs_pick=False))
                connection.execute(format_version.update().values(version=FORMAT_VERSION))
        self._version = FORMAT_VERSION

    def _fill_histories(self, connection: sql.Connection) -> None:
        positions = defaultdict(set)
        for request_id, position, _ in connection.execute(picks.select()):
            positions[request_id].add(position)
        for request_ids in chunks(list(positions)):
            rows = []
            for stored in list(where_in(connection, impressions.c.request_id, request_ids)):
                rows += _history_rows(
                    stored, json.loads(stored.request), positions[stored.request_id]
                )
            if rows:
                connection.execute(histories.insert(), rows)

    def pick_counts(
        self, *conditions: sql.ColumnElement[bool]
    ) -> dict[tuple[str, str], tuple[int, int]]:
        """Counts, for each model and version, its impressions and those that got a pick."""
        has_pick = sql.exists().where(picks.c.request_id == impressions.c.request_id)
        keys = impressions.c.model, impressions.c.version
        query = sql.select(*keys, sql.func.count(), sql.func.count().filter(has_pick))
        with self.transaction() as connection:
            rows = connection.execute(query.where(*conditions).group_by(*keys))
            return {(name, version): (shown, picked) for name, version, shown, picked in rows}

    def prune(self, before: float, model: str | None = None) -> int:
        """Removes the impressions shown before that time, and returns how many there were.

        Their picks go too, and so do the contents that are no longer in use.
        """
        if not self.exists():
            return 0
        is_old = impressions.c.shown_at < before
        if model:
            is_old = is_old & (impressions.c.model == model)
        self.upgrade()
        removed = self._remove(impressions.c.request_id, is_old, *OF_IMPRESSIONS)
        is_past = (events.c.at < before) & (events.c.model == model if model else sql.true())
        self._remove(events.c.request_id, is_past, histories.c.request_id)
        with self.transaction() as connection:
            names = connection.scalars(sql.select(contents.c.model).distinct()).all()
            first = sql.select(sql.func.min(impressions.c.shown_at))
            oldest = {
                name: connection.scalar(first.where(impressions.c.model == name)) for name in names
            }
        for name, oldest_shown_at in oldest.items():
            # Writers refresh `last_shown_at` only now and then, so it needs a margin.
            cutoff = (oldest_shown_at or time.time()) - 2 * CONTENT_REFRESH_SECONDS
            unused = contents.c.last_shown_at < cutoff
            self._remove(contents.c.key, unused & (contents.c.model == name))
        return removed

    def _remove(
        self, key: sql.Column[str], condition: sql.ColumnElement[bool], *others: sql.Column[str]
    ) -> int:
        """Deletes the rows of `key`'s table that meet the condition, and returns their count.

        `others` are columns of other tables: rows that hold one of those keys there go too. It
        works in short transactions, so that other writers get their turn.
        """
        removed = 0
        while True:
            with self.transaction() as connection:
                keys = connection.scalars(sql.select(key).where(condition).limit(_PRUNE_ROWS)).all()
                # The condition again: a server may have shown a content since it was selected.
                connection.execute(key.table.delete().where(key.in_(keys), condition))
                for other in others:
                    connection.execute(other.table.delete().where(other.in_(keys)))
            removed += len(keys)
            if len(keys) < _PRUNE_ROWS:
                return removed
            time.sleep(_PRUNE_PAUSE_SECONDS)

    def _read_version(self) -> int:
        with self._read_only_engine.connect() as connection:
            return _stored_version(connection)

    def _set_up(self) -> int:
        """Makes the tables if there are none. Returns the store's format version."""
        if self.is_sqlite:
            make_folder(self._file.parent)
            if not self._file.exists():
                self._file.touch(0o600)
        with self._engine.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            self._lock(connection)
            version = _stored_version(connection)
            if not version:
                schema.create_all(connection)
                connection.execute(format_version.insert().values(version=FORMAT_VERSION))
        return version or FORMAT_VERSION

    def _lock(self, connection: sql.Connection, is_shared: bool = False) -> None:
        """Waits for its turn. Writers share it, but making tables or forgetting a user is alone."""
        if self.is_sqlite:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            lock = (
                sql.func.pg_advisory_xact_lock_shared
                if is_shared
                else sql.func.pg_advisory_xact_lock
            )
            connection.execute(sql.select(lock(0x7069636B)))


@contextmanager
def _as_store_errors() -> Iterator[None]:
    try:
        yield
    except sql.exc.SQLAlchemyError as error:
        cause = first_line(getattr(error, "orig", None) or error)
        raise StoreDownError(f"the feedback store failed: {cause}") from error


def _forgotten_key(group: str | None, at: float) -> str:
    return group_key(f"{at:.3f} {group!a}")


def _not_forgotten(connection: sql.Connection, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Returns the impressions whose user has not been forgotten since they were shown."""
    oldest = min(row["shown_at"] for row in rows)
    for key, at in connection.execute(forgotten.select().where(forgotten.c.at >= oldest)).all():
        rows = [
            row
            for row in rows
            if row["shown_at"] > at
            or _forgotten_key(json.loads(row["request"]).get("group"), at) != key
        ]
    return rows


def contents_of(request: dict[str, Any]) -> list[str]:
    """Returns the keys of an impression's query and candidates, in the table of contents."""
    return [request["query"], *request["items"]]


def group_key(group: str) -> str:
    """Returns a key of a fixed length, which any database can index whatever the group's name."""
    return hashlib.sha256(group.encode()).hexdigest()[:32]


def _positions(request: dict[str, Any], chosen: Sequence[str], replace: bool) -> set[int]:
    """Returns where the picks stand in an impression, or raises if one may not be picked."""
    position_of = {id_: position for position, id_ in enumerate(request["ids"])}
    for id_ in sorted(chosen):
        if id_ not in position_of:
            among = "the request's candidates" if replace else "the results returned"
            raise InputError(f"chosen: {quote(id_)} was not among {among}")
        if position_of[id_] >= request["shown"] and not replace:
            raise InputError(
                f"chosen: {quote(id_)} was not among the results returned; to name a candidate "
                'past top_n, add "replace": true'
            )
    return {position_of[id_] for id_ in chosen}


def _has_own_ids(request: dict[str, Any]) -> bool:
    ids = request["ids"]
    return bool(request.get("has_own_ids", set(ids) != set(map(str, range(len(ids))))))


def _trial_rows(rows: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for row in rows:
        if '"trial":' in row["request"] and "trial" in (request := json.loads(row["request"])):
            (champion, challenger, share), group = request["trial"], request.get("group")
            yield (
                {"request_id": row["request_id"], "model": row["model"], "at": row["shown_at"]}
                | {"user": group_key(group) if group else row["request_id"], "share": share}
                | {"champion": champion, "challenger": challenger}
                | {"is_challenger": row["version"] == challenger}
            )


def _history_rows(
    impression: sql.Row[Any], request: dict[str, Any], positions: Iterable[int]
) -> list[dict[str, Any]]:
    """Returns the rows that those picks from an impression add to the table of histories."""
    if not request.get("group"):
        return []
    ids, hashes = request["ids"], request.get("content_hashes")
    has_own_ids = _has_own_ids(request)
    shared = {name: getattr(impression, name) for name in ("request_id", "model", "shown_at")}
    shared["group_key"] = group_key(request["group"])
    return [
        shared
        | {
            "position": at,
            "entry": entry_json(ids[at] if has_own_ids else None, hashes and hashes[at]),
        }
        for at in sorted(positions)
    ]


def _stored_version(connection: sql.Connection) -> int:
    """Returns the store's format version, or 0 if it has no tables. Refuses one that is too new."""
    version = 0
    if sql.inspect(connection).has_table(format_version.name):
        version = connection.scalar(sql.func.max(format_version.c.version)) or 0
    check_format_version("the feedback store", version, FORMAT_VERSION)
    return version


def _open_read_only(file: Path) -> sqlite3.Connection:
    """Opens an SQLite file for reading, without writing anything in its folder.

    To read in WAL mode, SQLite makes a log beside the file, unless it is told that the file is
    immutable. If there is no log, no writer has the file open, so it is told that. A writer may
    come later, so such a connection lasts only one transaction.
    """
    mode = "mode=ro" if Path(f"{file}-wal").exists() else "immutable=1"
    return sqlite3.connect(f"{file.as_uri()}?{mode}", uri=True, timeout=_BUSY_SECONDS)


def where_in(
    connection: sql.Connection, column: sql.Column[str], keys: Sequence[str]
) -> Iterator[sql.Row[Any]]:
    """Yields the rows of the column's table that have one of those keys in the column."""
    for part in chunks(keys):
        yield from connection.execute(column.table.select().where(column.in_(part)))


def chunks(keys: Sequence[str]) -> Iterator[Sequence[str]]:
    """Cuts keys into parts that each fit in one statement."""
    return (keys[at : at + _KEYS_PER_QUERY] for at in range(0, len(keys), _KEYS_PER_QUERY))
