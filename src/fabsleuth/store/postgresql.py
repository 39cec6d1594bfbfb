"""PostgreSQL, made to give SQLite's guarantees and answers, so that one code path serves both."""

import getpass
import math
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.postgresql.base import PGDDLCompiler, PGTypeCompiler
from sqlalchemy.dialects.postgresql.pg8000 import PGCompiler_pg8000, PGDialect_pg8000

from fabsleuth.core.errors import Unavailable, UsageError
from fabsleuth.core.wording import listing
from fabsleuth.store.backend import LOCK_WAIT_SECONDS, to_json

CONNECT_SECONDS = 10
REPLY_SECONDS = 300
# The server ends a writer that stalls for this long, which frees the lock before those who wait give up.
STALL_SECONDS = 45
CONNECTIONS = 10
QUEUE_SECONDS = 5

_PARAMETERS = ("sslmode", "sslrootcert", "sslcert", "sslkey", "options")
_SSL_MODES = ("disable", "prefer", "require", "verify-ca", "verify-full")
# Text cannot hold NUL, which tester files do. It is stored as a code that Unicode keeps for internal use.
_NUL = "\ufdd0"
_TEXT, _NUMERIC = 25, 1700
_READ = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY"
# Each statement after the lock must see all that was written before it, hence READ COMMITTED.
_WRITE = f"""
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET LOCAL lock_timeout = '{LOCK_WAIT_SECONDS}s';
    SET LOCAL idle_in_transaction_session_timeout = '{STALL_SECONDS}s';
    SELECT pg_advisory_xact_lock({0xFAB5 << 32} + oid::bigint)
    FROM pg_namespace WHERE nspname = current_schema()
"""
# By SQLSTATE, or its class: https://www.postgresql.org/docs/current/errcodes-appendix.html
_LOST = "dropped the connection: {}. Try again when it is back."
_TROUBLES = {
    "55P03": f"stayed locked by another process for {LOCK_WAIT_SECONDS} s. Try again.",
    "28": "refused the login: {}. Check the user in the URL, and FABSLEUTH_DATABASE__PASSWORD.",
    "3D": "cannot be used: {}. Create it with `createdb`.",
    "3F": "cannot be used: {}. Create the schema, and grant it to this user.",
    "42501": "refused this user: {}.",
    "25006": "is read-only: {}. Name the primary server.",
    "25P03": _LOST,
    "08": _LOST,
    "57": _LOST,
    "53": "is out of resources: {}.",
    "54": "cannot hold this: {}.",
    "58": "has a fault on its machine: {}.",
    "XX": "is damaged: {}. Restore it from a backup.",
}


class _Types(PGTypeCompiler):
    """Integers have 64 bits, and text sorts by its bytes, whatever the server's locale."""

    def visit_integer(self, type_: Any, **options: Any) -> str:
        return "BIGINT"

    def visit_string(self, type_: Any, **options: Any) -> str:
        return 'TEXT COLLATE "C"' if isinstance(options.get("type_expression"), sa.Column) else "TEXT"

    visit_text = visit_unicode = visit_string


class _Statements(PGCompiler_pg8000):
    """LIKE ignores the case of ASCII letters."""

    visit_like_op_binary = PGCompiler_pg8000.visit_ilike_op_binary
    visit_not_like_op_binary = PGCompiler_pg8000.visit_not_ilike_op_binary


class _Definitions(PGDDLCompiler):
    def get_column_specification(self, column: Any, **options: Any) -> str:
        text: str = super().get_column_specification(column, **options)  # type: ignore[no-untyped-call]
        return text.replace(" SERIAL", " BIGSERIAL")


class Dialect(PGDialect_pg8000):
    type_compiler_cls = _Types
    ddl_compiler = _Definitions
    statement_compiler = _Statements
    supports_statement_cache = True
    # The driver's executemany makes three round trips a row.
    use_insertmanyvalues_wo_returning = True

    def do_commit(self, dbapi_connection: Any) -> None:
        """One round trip, where the driver's own makes three."""
        dbapi_connection.execute_simple("COMMIT")


registry.register("postgresql.fabsleuth", __name__, "Dialect")


class PostgreSQL:
    clock: sa.ColumnElement[float] = sa.literal_column("date_part('epoch', clock_timestamp())", sa.Float())

    def __init__(self, url: str, password: str | None) -> None:
        self._url = _parsed(url)
        self._password = password or self._url.password or ""
        self.name = f"{self._url.host}:{self._url.port or 5432}/{self._url.database}"
        self._tls = _tls(self._url)
        self._places = threading.Semaphore(CONNECTIONS)
        self._thread = threading.local()
        try:
            self.engine = sa.create_engine(
                "postgresql+fabsleuth://",
                creator=self._connect,
                json_serializer=to_json,
                pool_pre_ping=True,
                pool_size=CONNECTIONS,
                max_overflow=-1,
            )
        except ImportError:
            raise UsageError("PostgreSQL needs its driver: pip install 'fabsleuth[postgresql]'") from None
        sa.event.listen(self.engine, "handle_error", _drop_if_out_of_step)

    @contextmanager
    def transaction(self, *, writing: bool) -> Iterator[sa.Connection]:
        with self._turn(), self.engine.begin() as connection:
            connection.exec_driver_sql(_WRITE if writing else _READ)
            yield connection

    def explain(self, error: sa.exc.DBAPIError) -> str | None:
        said = error.orig.args[0] if error.orig and error.orig.args else ""
        if isinstance(said, dict):
            trouble, said = _TROUBLES.get(said["C"]) or _TROUBLES.get(said["C"][:2]), said["M"]
        elif error.connection_invalidated or "network error" in str(said):
            trouble = _LOST
        else:
            trouble = "cannot be used: {}." if isinstance(error, sa.exc.InterfaceError) else None
        return trouble and f"The database {self.name} {trouble.format(str(said).rstrip('.'))}"

    def check(self) -> str:
        with self.transaction(writing=True) as connection:
            version, encrypted = connection.exec_driver_sql(
                "SELECT current_setting('server_version'), ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
            ).one()
        return f"PostgreSQL {version} at {self.name} takes writes, {'with' if encrypted else 'without'} TLS."

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """A server has hundreds of threads, and PostgreSQL takes 100 connections unless told otherwise.

        A pool with a hard limit would deadlock on transactions that nest.
        """
        depth = getattr(self._thread, "depth", 0)
        placed = not depth and self._places.acquire(timeout=QUEUE_SECONDS)
        self._thread.depth = depth + 1
        try:
            yield
        finally:
            self._thread.depth = depth
            if placed:
                self._places.release()

    def _connect(self) -> Any:
        import pg8000

        url = self._url
        try:
            line = socket.create_connection((url.host, url.port or 5432), CONNECT_SECONDS)
        except OSError as error:
            raise Unavailable(
                f"The database {self.name} cannot be reached: {error.strerror or error}."
            ) from None
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        session = {"client_encoding": "UTF8", "DateStyle": "ISO", "extra_float_digits": "3"}
        try:
            connection = pg8000.Connection(
                url.username or getpass.getuser(),
                host=url.host,
                database=url.database,
                password=self._password,
                sock=line,
                ssl_context=self._tls,
                application_name="fabsleuth",
                startup_params=session | {"options": url.query.get("options")},
            )
        except OSError as error:
            line.close()
            raise Unavailable(f"The database {self.name} cannot be reached: {error}.") from None
        # The driver has one time-out for logging in and for queries, and no way to change it.
        connection._usock.settimeout(REPLY_SECONDS)
        connection.register_out_adapter(str, _stored_text)
        connection.register_out_adapter(float, lambda value: None if math.isnan(value) else repr(value))
        connection.register_in_adapter(_TEXT, lambda text: text.replace(_NUL, "\0"))
        connection.register_in_adapter(_NUMERIC, lambda text: float(text) if "." in text else int(text))
        return connection


def _drop_if_out_of_step(context: sa.engine.ExceptionContext) -> None:
    """An error inside the driver, as for text that is not Unicode, leaves replies unread on the line."""
    if not isinstance(context.original_exception, context.dialect.loaded_dbapi.Error):
        context.is_disconnect, context.invalidate_pool_on_disconnect = True, False


def _stored_text(text: str) -> str:
    return text.replace("\0", _NUL)


def _parsed(text: str) -> sa.URL:
    """No message repeats the URL, as it may hold a password."""
    shape = "postgresql://USER@HOST:PORT/DATABASE"
    try:
        url = sa.make_url(text.strip())
    except (sa.exc.ArgumentError, ValueError):
        raise UsageError(f"The database URL cannot be read. Write it as {shape}.") from None
    if url.get_backend_name() not in ("postgresql", "postgres") or not url.host or not url.database:
        raise UsageError(f"The database URL must have the form {shape}.")
    if "@" in url.host + url.database or (url.port or 0) > 0xFFFF:
        raise UsageError(
            f"The database URL cannot be read. Write it as {shape}, and an @ in a password as %40."
        )
    if set(url.query) - set(_PARAMETERS):
        raise UsageError(f"The database URL takes no parameters but {listing(_PARAMETERS)}.")
    return url


def _tls(url: sa.URL) -> ssl.SSLContext | bool | None:
    """The driver's form of libpq's `sslmode`."""
    given = {name: values[-1] for name, values in url.normalized_query.items()}
    mode = given.get("sslmode", "prefer")
    if mode not in _SSL_MODES:
        raise UsageError(f"The database URL's sslmode is {listing(_SSL_MODES, joiner='or')}.")
    if mode == "disable" or (mode == "prefer" and not given.keys() & {"sslcert", "sslrootcert"}):
        return None if mode == "prefer" else False
    try:
        context = ssl.create_default_context(cafile=given.get("sslrootcert"))
        if "sslcert" in given:
            context.load_cert_chain(given["sslcert"], given.get("sslkey"))
    except OSError as error:
        raise UsageError(f"A certificate that the database URL names cannot be read: {error}.") from None
    context.check_hostname = mode == "verify-full"
    if not mode.startswith("verify") and "sslrootcert" not in given:
        context.verify_mode = ssl.CERT_NONE
    return context
