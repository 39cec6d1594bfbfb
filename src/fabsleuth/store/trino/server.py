"""The settings of a Trino server, and the running of statements on it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic import SecretStr

from fabsleuth.core.errors import Unavailable, UsageError
from fabsleuth.core.settings import Section, Settings

_CONNECT_SECONDS, _REPLY_SECONDS, _STARTING_SECONDS = 5, 60, 30
_STARTING = ("NO_NODES_AVAILABLE", "SERVER_STARTING_UP")


class TrinoSettings(Section):
    """`[trino]`: the server that runs queries on test data, in place of DuckDB.

    Attributes:
        url: The coordinator, such as "https://trino.example:8443".
        catalog: A Hive catalog in which the user may create schemas and tables.
        certificate: A file of the authorities to trust for the server's certificate.
        workspace: The workspace's folder as Trino's nodes see it, if they mount it elsewhere.
    """

    url: str
    catalog: str = "fabsleuth"
    user: str = "fabsleuth"
    password: SecretStr | None = None
    certificate: Path | None = None
    workspace: str | None = None


class Failed(Unavailable):
    """Trino took a statement and could not finish it. `code` is Trino's name for the cause."""

    def __init__(self, message: str, code: str, in_statement: bool) -> None:
        super().__init__(message)
        self.code, self.in_statement = code, in_statement


def required(settings: Settings) -> TrinoSettings:
    """The `[trino]` table, checked."""
    trino = settings.section("trino", TrinoSettings)
    if "@" in trino.url:
        raise UsageError("[trino] url may not hold a login. Set user and password instead.")
    try:
        address = urlsplit(trino.url)
        sound = address.scheme in ("http", "https") and address.hostname and address.port != 0
    except ValueError:
        sound = False
    if not sound or address.path.strip("/") or address.query:
        raise UsageError("[trino] url must look like https://trino.example:8443.")
    if trino.password and address.scheme != "https":
        raise UsageError("[trino] has a password, which is sent only to an https:// url.")
    if not (find_spec("trino") and find_spec("sqlglot")):
        raise Unavailable("[trino] is set, but its client is missing: pip install 'fabsleuth[trino]'.")
    certificate = trino.certificate and settings.workspace / trino.certificate.expanduser()
    if certificate and not certificate.is_file():
        raise UsageError(f"[trino] certificate: {certificate} does not exist.")
    return trino.model_copy(update={"url": trino.url.rstrip("/"), "certificate": certificate})


def stream(settings: TrinoSettings, sql: str, seconds: float = math.inf) -> Iterator[list[Any]]:
    """A statement's rows. Trino stops it after `seconds`, or when the iterator is closed."""
    import tenacity
    import trino

    password = settings.password and settings.password.get_secret_value()
    limit = {"query_max_run_time": f"{max(seconds, 0.001):.3f}s"} if seconds < math.inf else {}
    session = trino.client.TrinoRequest.http.Session()
    if settings.certificate:
        # Otherwise REQUESTS_CA_BUNDLE would outrank the setting.
        session.verify, session.trust_env = str(settings.certificate), False
    connection = trino.dbapi.Connection(
        host=settings.url,
        user=settings.user,
        auth=trino.auth.BasicAuthentication(settings.user, password) if password else None,
        http_session=session,
        source="fabsleuth",
        timezone="UTC",
        session_properties=limit,
        request_timeout=(_CONNECT_SECONDS, _REPLY_SECONDS),
        # Spooled results would be fetched from an address that the user did not configure.
        encoding=None,  # type: ignore[arg-type]
    )
    patiently = tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: getattr(error, "error_name", "") in _STARTING),
        wait=tenacity.wait_fixed(0.5),
        stop=tenacity.stop_after_delay(min(seconds, _STARTING_SECONDS)),
        reraise=True,
    )
    with _explained(settings.url), closing(connection), closing(connection.cursor()) as cursor:
        patiently(cursor.execute, sql)
        yield from iter(cursor.fetchone, None)


@contextmanager
def _explained(url: str) -> Iterator[None]:
    from trino import exceptions

    try:
        yield
    except exceptions.TrinoQueryError as error:
        message = f"Trino at {url} could not run the query: {error.message[:500]}"
        raise Failed(message, error.error_name or "", error.error_type == "USER_ERROR") from None
    except (exceptions.Error, exceptions.HttpError, OSError, ValueError, KeyError) as error:
        text = str(error)
        if "CERTIFICATE_VERIFY_FAILED" in text:
            problem = "has a certificate that is not trusted. Set [trino] certificate to its authority's file"
        elif text.startswith(("error 401", "error 403")):
            problem = "refused the login. Check [trino] user and password"
        elif isinstance(error, exceptions.TrinoConnectionError | OSError):
            problem = "cannot be reached. Start it, or remove [trino] from the settings to use DuckDB"
        else:
            problem = "did not answer as Trino does. Check [trino] url"
        raise Unavailable(f"Trino at {url} {problem}.") from None
