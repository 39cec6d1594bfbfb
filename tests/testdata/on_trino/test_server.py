import pytest

from fabsleuth.core.errors import Unavailable, UsageError
from fabsleuth.store.trino import server
from fabsleuth.testdata import on_trino
from fabsleuth.testdata.tools import sql
from tests.knowledge.connectors.systems import System
from tests.stdf_records import Records, load, query
from tests.testdata.on_trino.engines import on
from tests.trino_server import free_port, running_trino


@pytest.mark.parametrize(
    ("url", "more", "message"),
    [
        ("127.0.0.1:8080", {}, "must look like"),
        ("http://127.0.0.1:8080/ui/", {}, "must look like"),
        ("https://ana:hunter2@127.0.0.1", {}, "may not hold a login"),
        ("http://127.0.0.1", {"password": "hunter2"}, "only to an https"),
        ("https://127.0.0.1", {"certificate": "ca.pem"}, "ca.pem does not exist"),
    ],
)
def test_bad_settings(lab, url, more, message):
    with pytest.raises(UsageError, match=message) as refusal:
        server.required(on(lab, url, **more).settings)
    assert "hunter2" not in str(refusal.value)


def test_loading_works_while_trino_is_down_and_queries_say_why_they_cannot(lab):
    down = on(lab, f"http://127.0.0.1:{free_port()}")
    assert load(down, Records().wafer({(0, 1): 1})).status == "added"
    with pytest.raises(Unavailable, match="cannot be reached"):
        query(down, "SELECT count(*) FROM parts")
    with pytest.raises(Unavailable, match="cannot be reached"):
        sql.sql(down, "SELECT count(*) FROM parts")


def test_a_server_that_is_still_starting_is_asked_again(lab):
    reply = {"id": "1", "infoUri": "", "stats": {}}
    starting = {"errorName": "NO_NODES_AVAILABLE", "errorType": "INTERNAL_ERROR", "message": "No nodes"}
    column = {"name": "n", "type": "integer", "typeSignature": {"rawType": "integer", "arguments": []}}
    system = System(reply | {"error": starting}, reply | {"columns": [column], "data": [[7]]})
    try:
        assert list(server.stream(server.required(on(lab, system.url).settings), "7")) == [[7]]
    finally:
        system.close()


@pytest.mark.server
def test_a_login_over_tls(lab, tmp_path):
    with running_trino(tmp_path / "trino", password="hunter2") as url:
        login = {"user": "ana", "password": "hunter2", "certificate": tmp_path / "trino" / "server.crt"}
        load(lab, Records().wafer({(0, 1): 1}))
        assert sql.query_rows(on(lab, url, **login), "SELECT y FROM parts") == [{"y": 1}]
        for wrong, message in (
            ({"password": "hunter3"}, "refused the login"),
            ({"certificate": None}, "trusted"),
        ):
            with pytest.raises(Unavailable, match=message):
                on_trino.check(on(lab, url, **login | wrong))
