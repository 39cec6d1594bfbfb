"""Questions whose answer needs a second source: a job's lot, a parent lot, or a document."""

import pytest

from fabsleuth.workspace import Workspace
from tests.standin import ModelServer, Status

FILES = {
    # K10 yields 3 of 4, K11 1 of 4 and K12 2 of 4.
    "sort.csv": "\n".join(
        ["Lot,Product,Wafer,X,Y,Hard Bin,Bin Name,Gain"]
        + [
            f"{lot},ALPHA,1,{x},1,{'1,PASS' if x < good else '7,SHORTS'},{x + 1}"
            for lot, good in (("K10", 3), ("K11", 1), ("K12", 2))
            for x in range(4)
        ]
    ),
    "final.csv": "Lot,Product,Part ID,Hard Bin,Noise\nP20,ALPHA,1,1,1\nP20,ALPHA,2,1,2",
    "genealogy.csv": "Parent Lot,Child Lot\nK11,P20",
    "jobs.csv": "Job ID,Package,Summary,Lot,Customer,Opened,Status\n"
    "J-501,QFN,Open pin after reflow,K10,Vela Drives,2024-03-01,Open\n"
    "J-502,BGA,Cracked corner ball,,Vela Drives,2025-05-01,Closed\n"
    "J-503,BGA,Whisker between leads,K12,Orin Labs,2025-06-01,Closed",
    "hold procedure.md": "# Hold procedure\n\nOnly Mara Oyelaran may sign the release of a held lot.",
    "handover.md": "# Handover\n\nThe chiller tripped while lot K12 was on the prober.",
}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chains")
    for name, text in FILES.items():
        (folder / name).write_text(text)
    with Workspace(folder / "workspace") as opened:
        opened.ingest(*(folder / name for name in FILES))
        yield opened


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("What was the yield of the lot in J-501?", ["K10", "75.0 %"]),
        ("What did P20 yield at wafer sort?", ["K11", "25.0 %"]),
        ("Under the hold procedure, who signs the release of a held lot?", ["Mara Oyelaran"]),
        (
            "Which lot was on the prober when the chiller tripped, per the handover, and its yield?",
            ["K12", "50.0 %"],
        ),
        ("Vela Drives is dropping by. How many jobs have we done for them altogether?", ["2 jobs"]),
        ("Number of jobs dated 2025", ["2 jobs"]),
        ("bin 7 % in K11", ["3 of 4 dies"]),
        ("How many dies did K12 lose to shorts?", ["Bin 7", "2 of 4 dies"]),
        ("K10 came up in the morning meeting. What did it yield?", ["75.0 %"]),
        ("Counting only K11, what is the yield?", ["25.0 %"]),
    ],
)
def test_the_conclusion_holds_what_was_asked_for(workspace, question, expected):
    run = workspace.ask(question)
    assert run.status == "answered", run.answer
    assert [text for text in expected if text not in run.answer.partition("\n\n")[0]] == [], run.answer


@pytest.mark.parametrize(
    ("question", "reason"),
    [
        ("What was the yield of the lot in J-502?", "records no lot"),
        ("What is the yield of the lot in the memo?", "cannot apply"),
        ("What did the rejects of K11 cost in euros?", "not"),
        ("How many dies did K12 lose to gremlins?", "lose to gremlins"),
    ],
)
def test_a_missing_link_never_widens_to_all_lots(workspace, question, reason):
    run = workspace.ask(question)
    assert run.status == "cannot_answer"
    assert reason in run.answer.partition("\n\n")[0]


def test_a_small_model_cannot_displace_the_findings_conclusion(workspace):
    with ModelServer(Status(400), "Lot K10 has a final yield of 75.0 % [E1].") as server:
        run = workspace.using(**server.settings, roles={"default": {"window": 4096}}).ask("Good dies in K10?")
    assert run.usage.model_calls == 1
    assert "3 of 4 dies" in run.answer.partition("\n\n")[0]


def test_a_small_model_does_not_answer_a_cost_with_a_yield(workspace):
    with ModelServer(Status(400)) as server:
        run = workspace.using(**server.settings).ask("What did the foundry charge us for K10?")
    assert (run.status, run.evidence, run.usage.model_calls) == ("cannot_answer", [], 0)


def test_that_job_is_the_one_just_shown(workspace):
    first = workspace.ask("Show J-503")
    run = workspace.ask("What was found in that job?", conversation=first.conversation)
    assert [(item.tool, item.arguments) for item in run.evidence] == [("get_job", {"job": "J-503"})]
