"""The one way to a lab's system: credentials, time limits, retries, bounded replies and outages."""

import base64
import hashlib
import json
import os
import ssl
import time
from contextlib import closing, suppress
from email.utils import parsedate_to_datetime
from functools import cache
from pathlib import Path
from typing import Any

import httpx
import tenacity

from fabsleuth.core.errors import Unavailable
from fabsleuth.core.settings import FILE_NAME
from fabsleuth.knowledge.connectors.settings import Connection
from fabsleuth.knowledge.job_wording import shorten
from fabsleuth.lab import Lab
from fabsleuth.store.artifacts import whole_file

CONNECT_SECONDS = 3
TRIES = 4
MOST_BYTES = 30_000_000
MOST_REDIRECTS = 3
REST_SECONDS = 300
_BACKOFF = tenacity.wait_exponential(0.2) + tenacity.wait_random(0, 0.1)


class Rejected(Unavailable):
    """The system works, and refused this request. `reason` is what it said."""

    def __init__(self, message: str, status: int, reason: str) -> None:
        super().__init__(message)
        self.status, self.reason = status, reason


class _Busy(Exception):
    def __init__(self, reason: str, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class Client:
    """Requests to one system. Nothing goes to any other host, whatever a link or a redirect says."""

    def __init__(self, lab: Lab, settings: Connection) -> None:
        self._lab, self._settings = lab, settings
        self.name = f"The {settings.title} at {settings.url}"
        # A file, because each question at the command line is a new process.
        configuration = hashlib.sha256(settings.model_dump_json().encode()).hexdigest()[:12]
        self._outage = lab.root / "connectors" / f"{settings.table}-{configuration}.down"

    def address(self, path: str) -> str:
        return f"{self._settings.url.rstrip('/')}/{path.lstrip('/')}"

    def serves(self, url: str | httpx.URL) -> bool:
        try:
            own, other = httpx.URL(self._settings.url), httpx.URL(url)
        except httpx.InvalidURL:
            return False
        return (other.scheme, other.netloc, other.userinfo) == (own.scheme, own.netloc, b"")

    def forget_outage(self) -> None:
        self._outage.unlink(missing_ok=True)

    def json(self, url: str, body: Any = None, params: dict[str, Any] | None = None) -> Any:
        """The JSON reply to a GET or, with a body, to a POST."""
        content = self.fetch(url, body, params, accept="application/json")
        try:
            return json.loads(content)
        except (ValueError, RecursionError):
            raise self.odd_reply("it is not JSON, and may be a login page") from None

    def odd_reply(self, problem: str) -> Unavailable:
        return Unavailable(f"{self.name} gave a reply that cannot be read: {problem}.")

    def fetch(
        self,
        url: str,
        body: Any = None,
        params: dict[str, Any] | None = None,
        accept: str = "*/*",
        most_bytes: int = MOST_BYTES,
    ) -> bytes:
        """The reply's content. Raises `Unavailable` however it fails, and at once during an outage."""
        self._check_outage()
        own_end = time.monotonic() + self._settings.timeout
        end = min(own_end, self._lab.deadline)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Busy),
            wait=_pause,
            stop=tenacity.stop_after_attempt(TRIES) | tenacity.stop_before_delay(end - time.monotonic()),
            reraise=True,
        )
        headers = {"Accept": accept, "Accept-Encoding": "identity", "User-Agent": "fabsleuth"}
        try:
            with httpx.Client(headers=headers | self._credentials(), verify=self._trust()) as http:
                request = http.build_request("GET" if body is None else "POST", url, json=body, params=params)
                return retrying(self._send, http, request, end, most_bytes)
        except _Busy as busy:
            raise self._down(f"is busy or down: {busy}", busy.retry_after or REST_SECONDS) from None
        except httpx.TimeoutException:
            if end < own_end:
                raise Unavailable(f"{self.name} was left out, as the run's time is used up.") from None
            raise self._down("did not answer in time") from None
        except httpx.TransportError as error:
            raise self._down(f"cannot be reached: {self._safe(str(error))}") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise self.odd_reply(self._safe(str(error))) from None

    def _send(self, http: httpx.Client, request: httpx.Request, end: float, most_bytes: int) -> bytes:
        for _ in range(MOST_REDIRECTS + 1):
            if not self.serves(request.url):
                place = f"{request.url.scheme}://{request.url.netloc.decode()}"
                raise Unavailable(
                    f"{self.name} points to {place}, which is not configured and was not asked."
                )
            left = max(end - time.monotonic(), 0.001)
            request.extensions["timeout"] = httpx.Timeout(left, connect=min(left, CONNECT_SECONDS)).as_dict()
            try:
                with closing(http.send(request, stream=True)) as response:
                    if response.next_request is None:
                        return self._accept(response, self._read(response, end, most_bytes))
                    request = response.next_request
            except (httpx.ReadError, httpx.RemoteProtocolError):
                raise _Busy("the connection broke") from None
        raise self.odd_reply("it redirects again and again")

    def _read(self, response: httpx.Response, end: float, most_bytes: int) -> bytes:
        content = bytearray()
        for chunk in response.iter_bytes():
            content += chunk
            if len(content) > most_bytes:
                raise self.odd_reply(f"it is over the limit of {most_bytes / 1e6:g} MB")
            if time.monotonic() > end:
                raise httpx.ReadTimeout("")
        return bytes(content)

    def _accept(self, response: httpx.Response, content: bytes) -> bytes:
        status = response.status_code
        if response.is_success:
            return content
        if status in (429, 502, 503, 504):
            raise _Busy(f"HTTP {status}", _seconds(response.headers.get("Retry-After", "")))
        if status in (401, 403):
            raise Unavailable(
                f"{self.name} refused access (HTTP {status}). Check user and key_variable in "
                f"{FILE_NAME}, and the account's rights."
            )
        reason = self._safe(_reason(content)) or response.reason_phrase
        raise Rejected(f"{self.name} answered HTTP {status}: {reason}.", status, reason)

    def _key(self) -> str:
        variable = self._settings.key_variable
        key = os.environ.get(variable, "").strip() if variable else ""
        if variable and not key:
            raise Unavailable(f"{self.name} needs its key, and the variable {variable} is not set.")
        if not self._settings.user and not (key.isascii() and key.isprintable()):
            raise Unavailable(f"{self.name} needs its key, and {variable} holds characters that no key has.")
        return key

    def _credentials(self) -> dict[str, str]:
        settings, key = self._settings, self._key()
        if settings.user:
            return {"Authorization": f"Basic {base64.b64encode(f'{settings.user}:{key}'.encode()).decode()}"}
        scheme = f"{settings.key_scheme} " if settings.key_header.casefold() == "authorization" else ""
        return {settings.key_header: scheme + key} if key else {}

    def _safe(self, text: str) -> str:
        """A server's words on one line, without any credential that it echoes."""
        sent = [value.rpartition(" ")[2] for value in self._credentials().values()]
        for secret in filter(None, [*sent, self._key()]):
            text = text.replace(secret, "…")
        return shorten(text, 500)

    def _trust(self) -> ssl.SSLContext:
        file = self._settings.ca_file and self._lab.root / self._settings.ca_file.expanduser()
        try:
            return _authorities(file)
        except OSError as error:
            raise Unavailable(f"{self.name} has a ca_file that cannot be read: {error}.") from None

    def _check_outage(self) -> None:
        try:
            until, message = json.loads(self._outage.read_bytes())
        except (OSError, ValueError):
            return
        if time.time() < until:
            raise Unavailable(message)

    def _down(self, problem: str, seconds: float = REST_SECONDS) -> Unavailable:
        until = time.time() + min(seconds, 3600)
        message = (
            f"{self.name} {problem}. It is left out until {time.strftime('%H:%M', time.localtime(until))}, "
            "or until `fabsleuth doctor` finds it working."
        )
        with suppress(OSError), whole_file(self._outage) as partial:
            partial.write_text(json.dumps([until, message]))
        return Unavailable(message)


def dig(value: Any, path: str) -> Any:
    """What a dotted path leads to in a reply, or None."""
    if isinstance(value, dict) and path in value:
        return value[path]
    for key in filter(None, path.split(".")):
        if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            value = value.get(key) if isinstance(value, dict) else None
    return value


@cache
def _authorities(file: Path | None) -> ssl.SSLContext:
    """By default the system's, where a company installs its own."""
    return ssl.create_default_context(cafile=file)


def _pause(state: tenacity.RetryCallState) -> float:
    busy = state.outcome.exception() if state.outcome else None
    return max(_BACKOFF(state), busy.retry_after if isinstance(busy, _Busy) else 0)


def _seconds(retry_after: str) -> float:
    """Retry-After is a number of seconds or a date (RFC 9110, 10.2.3)."""
    if retry_after.isdecimal():
        return float(retry_after)
    try:
        return max(parsedate_to_datetime(retry_after).timestamp() - time.time(), 0)
    except ValueError:
        return 0


def _reason(content: bytes) -> str:
    """The message in an error of Elasticsearch, Confluence, Neo4j or a plain JSON API."""
    try:
        reply = json.loads(content)
    except (ValueError, RecursionError):
        return ""
    paths = (
        "error.root_cause.0.reason",
        "error.caused_by.reason",
        "error.reason",
        "error",
        "errors.0.message",
        "message",
        "detail",
    )
    return "; ".join(dict.fromkeys(text for path in paths if isinstance(text := dig(reply, path), str)))
