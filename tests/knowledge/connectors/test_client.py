import logging
import time
from dataclasses import replace
from email.utils import formatdate

import pytest

from fabsleuth.core.errors import Unavailable, UsageError
from fabsleuth.core.settings import Settings
from fabsleuth.knowledge.connectors.client import Client, dig
from fabsleuth.knowledge.connectors.settings import WikiSettings, connectors
from fabsleuth.lab import Lab
from tests.knowledge.connectors.systems import DROP, HANG, Answer, configure

KEY = "s3cr3t-t0ken"


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    monkeypatch.setenv("LAB_KEY", f"{KEY}\n")
    slept = []
    monkeypatch.setattr("tenacity.nap.time", type("Clock", (), {"sleep": slept.append}))
    return slept


def get(lab, server, **settings):
    return Client(lab, WikiSettings(url=server.url, key_variable="LAB_KEY", **settings)).json(
        f"{server.url}/a"
    )


@pytest.mark.parametrize(
    ("settings", "header", "value"),
    [
        ({}, "Authorization", f"Bearer {KEY}"),
        ({"key_scheme": "ApiKey"}, "Authorization", f"ApiKey {KEY}"),
        ({"user": "ann"}, "Authorization", "Basic YW5uOnMzY3IzdC10MGtlbg=="),
        ({"key_header": "X-Api-Key"}, "X-Api-Key", KEY),
    ],
)
def test_credentials_are_sent(lab, system, settings, header, value):
    server = system({"a": 1})
    assert get(lab, server, **settings) == {"a": 1}
    assert server.requests[0].headers[header] == value


def test_a_busy_system_is_asked_again_after_the_time_it_names(lab, system, pauses):
    later = formatdate(time.time() + 8, usegmt=True)
    server = system(
        Answer(429, headers={"Retry-After": 3}), Answer(503, headers={"Retry-After": later}), DROP, []
    )
    assert get(lab, server) == []
    assert pauses == [3, pytest.approx(7.5, abs=2), pytest.approx(0.85, abs=0.05)]


def test_a_wait_beyond_the_time_limit_is_kept_to_without_waiting(lab, system, pauses):
    server = system(Answer(429, headers={"Retry-After": 120}))
    for _ in range(2):
        with pytest.raises(Unavailable, match="busy or down: HTTP 429"):
            get(lab, server)
    assert (len(server.requests), pauses) == (1, [])


def test_a_dead_system_is_left_out_by_later_processes_for_a_while(lab, system, monkeypatch):
    server = system(HANG, {"up": True})
    with pytest.raises(Unavailable, match="did not answer in time"):
        get(lab, server, timeout=0.5)
    other = Lab.open(Settings.load(lab.root))
    with pytest.raises(Unavailable, match="left out until"):
        get(other, server, timeout=0.5)
    assert len(server.requests) == 1
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + 301)
    assert get(other, server, timeout=0.5) == {"up": True}
    other.close()


def test_a_stopped_system_cannot_be_reached(lab, system):
    server = system({})
    server.close()
    with pytest.raises(Unavailable, match="cannot be reached"):
        get(lab, server)


def test_a_run_out_of_time_is_not_the_systems_outage(lab, system):
    server = system(HANG, {})
    with pytest.raises(Unavailable, match="run's time"):
        get(replace(lab, deadline=time.monotonic() + 0.3), server)
    server.script = [{}]
    assert get(lab, server) == {}


def test_a_redirect_is_followed_only_on_the_same_host(lab, system):
    elsewhere = system({})
    server = system(Answer(302, headers={"Location": "/b"}), Answer(307, headers={"Location": elsewhere.url}))
    with pytest.raises(Unavailable, match="not configured and was not asked"):
        get(lab, server, key_header="X-Api-Key")
    assert [request.path for request in server.requests] == ["/a", "/b"]
    assert elsewhere.requests == []


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (Answer(400, {"message": f"bad token {KEY}"}), "HTTP 400: bad token …"),
        (Answer(401, {"message": KEY}), "refused access"),
        (Answer(200, b"<html>Log in</html>"), "login page"),
        (Answer(302, headers={"Location": "/a"}), "redirects again"),
        (Answer(200, b"not gzip", {"Content-Encoding": "gzip"}), "cannot be read"),
    ],
)
def test_failures_name_the_cause_and_never_the_key(lab, system, caplog, answer, message):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(Unavailable, match=message) as failure:
        get(lab, system(answer))
    assert KEY not in f"{failure.value}{caplog.text}"


def test_a_reply_is_bounded(lab, system):
    server = system(Answer(200, b"x" * 2_000))
    with pytest.raises(Unavailable, match=r"over the limit of 0\.001 MB"):
        Client(lab, WikiSettings(url=server.url)).fetch(server.url, most_bytes=1_000)


@pytest.mark.parametrize(("key", "message"), [("", "LAB_KEY is not set"), ("a\nb", "characters that no key")])
def test_an_unusable_key_sends_nothing(lab, system, monkeypatch, key, message):
    monkeypatch.setenv("LAB_KEY", key)
    server = system({})
    with pytest.raises(Unavailable, match=message):
        get(lab, server)
    assert server.requests == []


@pytest.mark.parametrize(
    "given",
    [{"url": f"https://ann:{KEY}@wiki.invalid"}, {"url": f"https://wiki.invalid?t={KEY}"}, {"key": KEY},
     {"key_variable": KEY}, {"url": "wiki.invalid"}],
)  # fmt: skip
def test_a_secret_in_the_settings_is_refused_and_not_repeated(lab, given):
    configure(lab, "wiki", **{"url": "https://wiki.invalid"} | given)
    with pytest.raises(UsageError, match=r"\[connectors\]: wiki\.") as failure:
        connectors(lab)
    assert KEY not in str(failure.value)


def test_dotted_paths():
    reply = {"a": [{"b": 1}], "c.d": 2}
    assert [dig(reply, path) for path in ("a.0.b", "c.d", "a.1.b", "a.b", "")] == [1, 2, None, None, reply]
