"""What the code relies on, on either database."""

import math
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa

from fabsleuth.core.errors import UsageError
from fabsleuth.store.copying import copy_tables
from fabsleuth.store.database import Database, workspace_format
from fabsleuth.store.sources import add_source, remove_source
from fabsleuth.store.tables.warehouse import setups, tests
from fabsleuth.workspace import Workspace


@pytest.fixture
def one(either_database):
    with Workspace(either_database) as workspace:
        yield workspace.lab.database


@pytest.fixture
def other(either_database):
    with Workspace(either_database) as workspace:
        yield workspace.lab.database


def add_tests(database, *names, number=1):
    with database.write() as connection:
        rows = [{"name": name, "number": number, "kind": "parametric", "version": 1} for name in names]
        connection.execute(tests.insert(), rows)


def column(database, query):
    with database.read() as connection:
        return connection.scalars(query).all()


def test_writers_take_turns(one, other):
    add_tests(one, "counter", number=0)

    def add_one(database):
        with database.write() as connection:
            connection.execute(tests.update().values(number=connection.scalar(sa.select(tests.c.number)) + 1))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add_one, [one, other] * 20))
    assert column(one, sa.select(tests.c.number)) == [40]


def test_a_reader_sees_one_state(one, other):
    add_tests(one, "a")
    with one.read() as connection:
        assert connection.scalars(sa.select(tests.c.name)).all() == ["a"]
        add_tests(other, "b")
        assert connection.scalars(sa.select(tests.c.name)).all() == ["a"]
    assert len(column(one, sa.select(tests.c.name))) == 2


def test_text_comes_back_as_it_went_and_sorts_by_its_bytes(one):
    names = ["b", "B", "a b", "a\0z", "ab", "_x", "100%", "µA", "漏电", "back\\slash", "it's"]
    add_tests(one, *names)
    assert set(column(one, sa.select(tests.c.name))) == set(names)
    assert column(one, sa.select(tests.c.name).where(tests.c.name == "a\0z")) == ["a\0z"]
    ordered = column(one, sa.select(tests.c.name).where(tests.c.name != "a\0z").order_by(tests.c.name))
    assert ordered == ["100%", "B", "_x", "a b", "ab", "b", "back\\slash", "it's", "µA", "漏电"]
    assert column(one, sa.select(tests.c.name).where(tests.c.name.startswith("BAC"))) == ["back\\slash"]


def test_numbers_have_64_bits_and_sums_stay_integers(one):
    add_tests(one, "a", "b", number=2**40)
    with one.write() as connection:
        connection.execute(tests.update().values(version=2**33))
        connection.execute(
            setups.insert(), {"id": 2**35, "lot_key": "a", "parts": 1, "temperature": math.nan}
        )
    (total,) = column(one, sa.select(sa.func.sum(tests.c.number) + sa.func.min(tests.c.version)))
    assert (total, type(total)) == (2**41 + 2**33, int)
    assert column(one, sa.select(setups.c.temperature)) == [None]
    assert len(column(one, sa.select(tests.c.name).where(tests.c.test_id.in_(range(30_000))))) == 2


def test_a_ticket_takes_any_key_and_details(either_database):
    key = secrets.token_urlsafe(20_000)
    with Workspace(either_database) as workspace:
        first = workspace.reviews.open("write", key, "s", "r", {"values": [math.nan, math.inf, 1.5, "a\0"]})
        assert workspace.reviews.open("write", key, "s", "r", {}).id == first.id
        assert workspace.reviews.get(first.id).details == {"values": [None, None, 1.5, "a\0"]}


@pytest.mark.parametrize(
    ("bad", "error"), [({"kind": None}, sa.exc.DBAPIError), ({"name": "\ud800"}, UnicodeError)]
)
def test_a_failed_statement_undoes_its_transaction_and_no_more(one, bad, error):
    with pytest.raises(error), one.write() as connection:
        connection.execute(tests.insert(), {"name": "a", "kind": "parametric", "version": 1})
        connection.execute(tests.update().values(bad))
    add_tests(one, "b")
    assert column(one, sa.select(tests.c.name)) == ["b"]


def test_a_copy_never_gives_out_a_removed_id_again(one, tmp_path):
    def add(database):
        with database.write() as connection:
            return add_source(connection, tmp_path / "a.stdf", "stdf", "digest", "")

    for name in ("before", "after"):
        (tmp_path / name).mkdir()
    with closing(Database(tmp_path / "before")) as before, closing(Database(tmp_path / "after")) as after:
        assert [add(before), add(before), add(before)] == [1, 2, 3]
        with before.write() as connection:
            remove_source(connection, 3)
        for source, target in ((before, one), (one, after)):
            with source.read() as reading, target.write() as writing:
                assert copy_tables(reading, writing)["sources"] == 2
        assert (add(one), add(after)) == (4, 4)


def test_a_newer_format_is_refused(one, either_database):
    with one.write() as connection:
        connection.execute(workspace_format.update().values(version=99))
    with pytest.raises(UsageError, match="format 99"):
        Workspace(either_database)
