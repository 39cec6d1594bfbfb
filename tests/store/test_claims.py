import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from fabsleuth.store import database as database_module
from fabsleuth.store.accounts import Accounts
from fabsleuth.store.claims import Claims, Lost, path_text, text_path
from fabsleuth.store.tables.claims import claims
from fabsleuth.workspace import Workspace


@pytest.fixture
def database(either_database):
    with Workspace(either_database) as workspace:
        yield workspace.lab.database


def change(database, **values):
    with database.write() as connection:
        connection.execute(claims.update().values(values))


def test_of_many_at_once_one_gets_the_claim(database):
    with ThreadPoolExecutor(8) as pool:
        taken = list(pool.map(lambda _: Claims(database).take("load", "a", {}), range(8)))
    (claim,) = filter(None, taken)
    with claim:
        assert Claims(database).take_over("load", "a") is None
    assert Claims(database).listed() == []


def test_a_holder_that_wakes_after_its_lease_writes_nothing_and_frees_nothing(database):
    with Claims(database).take("load", "a", {"paths": ["x"]}) as first:
        change(database, expires=0)
        Accounts(first.database).put("late", "admin", None)
        second = Claims(database).take_over("load", "a")
        with pytest.raises(Lost):
            Accounts(first.database).put("stale", "admin", None)
    assert (second.details, second.tries) == ({"paths": ["x"]}, 2)
    Accounts(second.database).put("new", "admin", None)
    assert [user.name for user in Accounts(database).users()] == ["late", "new"]


def test_a_heartbeat_renews_the_lease(either_database):
    with Workspace(either_database, database={"lease_seconds": 0.5}) as workspace:
        database = workspace.lab.database
        with Claims(database).take("load", "a", {}):
            change(database, expires=0)
            assert any(
                threading.Event().wait(0.05) or not Claims(database).listed()[0]["abandoned"]
                for _ in range(600)
            )


def test_a_long_write_uses_up_no_lease(database, monkeypatch):
    Claims(database).take("load", "a", {})
    with database.write() as connection:
        connection.execute(claims.update().values(expires=claims.c.expires - 100))
        monkeypatch.setattr(
            database_module, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 100)
        )
    assert not Claims(database).listed()[0]["abandoned"]


def test_a_missing_process_frees_its_claim_only_on_its_own_machine(database):
    Claims(database).take("load", "a", {})
    change(database, pid=2**22 + 1)
    assert Claims(database).listed()[0]["abandoned"]
    change(database, machine="another host")
    assert not Claims(database).listed()[0]["abandoned"]


def test_the_same_work_waits_for_its_turn(database):
    events, waiting = [], threading.Event()

    def first(_database):
        second = pool.submit(
            Claims(database).once, "load", {}, lambda _: events.append("second"), waiting.set
        )
        assert waiting.wait(30)
        events.append("first")
        return second

    with ThreadPoolExecutor(1) as pool:
        Claims(database).once("load", {}, first, pytest.fail).result()
    assert events == ["first", "second"]


def test_any_path_survives_in_the_details(database):
    path = Path("lot 7", "100%", "caf\udce9 漏电.stdf")
    Claims(database).take("load", "a", {"paths": [path_text(path)]})
    assert list(map(text_path, Claims(database).details("load", "a")["paths"])) == [path]
