import json
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fabsleuth.agent.differences import differences
from fabsleuth.cli.app import run as command
from fabsleuth.core.finding import Finding
from fabsleuth.knowledge.jobs import job_count
from fabsleuth.workspace import Workspace
from tests.standin import Call, ModelServer
from tests.web.served import client_of

BY_LOT = "SELECT lot, count(*) AS dies FROM parts GROUP BY lot ORDER BY lot"
NO_OPENING = {"opening": False, "retrieval": False}


@pytest.fixture
def workspace(tmp_path):
    with Workspace(tmp_path / "workspace", agent=NO_OPENING) as opened:
        load(opened, "B7", 1, [1, 1, 1, 5])
        yield opened


def load(workspace, lot, wafer, bins):
    file = workspace.lab.root.parent / f"{lot}-{wafer}.csv"
    rows = "".join(f"{lot},{wafer},{x},0,{number}\n" for x, number in enumerate(bins))
    file.write_text(f"Lot,Wafer,X,Y,Hard Bin\n{rows}")
    assert workspace.ingest(file).files[0].status == "added"


def changed(call):
    return [(c.row, c.figure, c.old, c.new) for c in call.changes if c.figure != "summary"]


def test_each_changed_figure_and_source_is_reported(workspace, capsys):
    load(workspace, "C9", 1, [1, 1])
    run = workspace.request("sql", query=BY_LOT)
    assert workspace.replay(run.id).model_dump(include={"summary", "since"}) == {
        "summary": "Of 1 call: 1 the same.",
        "since": [],
    }
    load(workspace, "A1", 1, [1])
    load(workspace, "B7", 2, [1, 5])
    workspace.remove_sources("C9-1.csv")
    replayed = workspace.using(sql={"seconds": 9}).replay(run.id)
    assert changed(replayed.calls[0]) == [
        ("lot B7", "dies", 4, 6),
        ("lot C9", "row", {"lot": "C9", "dies": 2}, None),
        ("lot A1", "row", None, {"lot": "A1", "dies": 1}),
    ]
    added, removed, setting = replayed.since
    assert "A1-1.csv and B7-2.csv" in added
    assert removed.startswith("Removed or replaced since: 1 ")
    assert setting == "The setting sql.seconds was not given and is 9."

    assert command(["runs", "replay", run.id, "-w", str(workspace.lab.root)]) == 0
    assert "lot B7: dies 4 → 6" in capsys.readouterr().out
    assert command(["runs", "replay", run.id, "-w", str(workspace.lab.root), "--json"]) == 0
    assert (
        json.loads(capsys.readouterr().out) == client_of(workspace).post(f"/api/runs/{run.id}/replay").json()
    )
    assert command(["runs", "show", run.id, "-w", str(workspace.lab.root)]) == 0
    assert "agent.opening=false" in capsys.readouterr().out
    assert len(workspace.runs.recent()) == 1


def test_a_figure_made_from_earlier_evidence_is_made_afresh(workspace):
    script = Call("sql", {"query": BY_LOT}), Call("calculate", {"expression": "sum(E1.dies)"}), "Done."
    with ModelServer(*script) as server:
        run = workspace.using(**server.settings).ask("Add up what there is")
    load(workspace, "B7", 2, [1, 5])
    assert changed(workspace.replay(run.id).calls[1]) == [("", "value", 4.0, 6.0)]


def test_a_models_query_is_repeated_without_the_model(workspace):
    with ModelServer({"query": BY_LOT}) as server:
        run = workspace.using(**server.settings).request("query_data", question="Dies by lot")
    load(workspace, "B7", 2, [1])
    assert changed(workspace.replay(run.id).calls[0]) == [("", "dies", 4, 5)]


def test_a_call_that_now_fails_is_not_passed_as_the_same(workspace):
    load(workspace, "C9", 1, [1])
    run = workspace.request("bin_pareto", lots="B7")
    workspace.remove_sources("B7-1.csv")
    (call,) = workspace.replay(run.id).calls
    assert call.outcome == "failed"
    assert "B7" in call.note


def test_nothing_is_written(workspace):
    waiting = [
        workspace.request("open_job", summary="Pin 4 is open"),
        workspace.request("sign_off", method="decapsulation", findings="Pin 4 is open"),
    ]
    for run in waiting:
        workspace.resolve(run.ticket, "approve", by="ana")
    assert [workspace.replay(run.id).calls[0].outcome for run in waiting] == ["skipped", "skipped"]
    assert (job_count(workspace.lab), len(workspace.reviews.tickets(decided=True))) == (1, 2)


def between(old, new):
    return differences(Finding(summary="", rows=old), Finding(summary="", rows=new))


@given(st.lists(st.tuples(st.sampled_from("ABC"), st.integers(1, 4)), min_size=2, unique=True), st.integers())
def test_order_and_rounding_are_no_change_and_one_cell_is_one(wafers, seed):
    random = Random(seed)
    old = [
        {"lot": lot, "wafer": wafer, "yield_pct": random.uniform(1, 100), "dies": 5} for lot, wafer in wafers
    ]
    new = [row | {"yield_pct": row["yield_pct"] * (1 + 1e-13)} for row in random.sample(old, len(old))]
    assert between(old, new) == []
    new[0]["dies"] = 6
    (change,) = between(old, new)
    assert (change.figure, change.old, change.new) == ("dies", 5, 6)
    assert change.row in (f"lot {new[0]['lot']}", f"lot {new[0]['lot']}, wafer {new[0]['wafer']}")


def test_rows_without_names_and_sentences():
    (change,) = between([{"v": 1.5}, {"v": 2.5}, {"v": 2.5}], [{"v": 2.5}, {"v": 3.5}, {"v": 1.5}])
    assert (change.old, change.new) == (2.5, 3.5)
    (change,) = differences(
        Finding(summary="It is 1.5 V. Of 4 dies."), Finding(summary="It is 1.5 V. Of 6 dies.")
    )
    assert (change.old, change.new) == ("Of 4 dies.", "Of 6 dies.")
