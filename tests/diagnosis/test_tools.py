import pytest

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.diagnosis.tools.diagnose import diagnose, next_steps, sign_off
from fabsleuth.diagnosis.tools.lookup import describe_mechanism, failure_modes
from fabsleuth.store.reviews import NeedsReview
from fabsleuth.workspace import Workspace

POPCORN = "QFN opens after reflow. The reel was out of its dry bag for weeks, and the package bulges."


def likelihood(found, name):
    return next((row["likelihood_pct"] for row in found.rows if name in row["mechanism"]), 0)


@pytest.fixture
def lab_with_jobs(lab, tmp_path):
    lines = [f"J-{n},QFN,Pin open after temperature cycling,Stitch bond lift," for n in range(1, 41)]
    lines += [
        "J-41,QFN,Package bulges and opens after reflow; dry bag open for weeks,Popcorning,",
        "J-42,QFN,Opens after reflow and the package bulges,,C-SAM",
    ]
    export = tmp_path / "jobs.csv"
    export.write_text("\n".join(["Job ID,Package,Summary,Mechanism,Method", *lines]))
    with Workspace(lab.root) as workspace:
        workspace.ingest(export)
    return lab


def test_a_clear_case(lab):
    found = diagnose(lab, POPCORN)
    assert found.summary.startswith("The most likely mechanism is popcorn cracking")
    assert found.causes[0] == found.rows[0]["mechanism"]
    assert "bulge" in found.rows[0]["evidence_for"]
    assert sum(row["likelihood_pct"] for row in found.rows) <= 95.2


def test_a_denied_sign_counts_against(lab):
    plain = diagnose(lab, "Opens after reflow, floor life was exceeded.")
    denied = diagnose(lab, "Opens after reflow, floor life was exceeded. No bulge. C-SAM is clean.")
    assert likelihood(denied, "Popcorn") < likelihood(plain, "Popcorn")
    against = next(row["evidence_against"] for row in denied.rows if "Popcorn" in row["mechanism"])
    assert "not found: bulge" in against


@pytest.mark.parametrize("findings", ["Pin 3 is open", "leakage", "fails after temperature cycling"])
def test_thin_findings_give_a_spread(lab, findings):
    found = diagnose(lab, findings)
    assert found.summary.startswith("The findings are too thin")
    assert found.rows[0]["likelihood_pct"] < 25
    assert found.causes == []


@pytest.mark.parametrize(
    "findings",
    ["", "it failed", "QFN", "no delamination, no corrosion", "Wires look intact, die surface clean"],
)
def test_nothing_to_go_on(lab, findings):
    with pytest.raises(CannotAnswer, match="to go on"):
        diagnose(lab, findings)


def test_the_labs_history_shifts_the_priors(lab_with_jobs, tmp_path):
    findings = "Pin open after temperature cycling"
    with Workspace(tmp_path / "new") as empty:
        before = empty.tool("diagnose", findings=findings)
    after = diagnose(lab_with_jobs, findings)
    assert likelihood(after, "Stitch") > likelihood(before, "Stitch")
    assert "41 past jobs" in after.caveats[1]


def test_a_job_brings_its_findings_steps_and_precedents(lab_with_jobs):
    found = diagnose(lab_with_jobs, job="j-42")
    assert "Popcorn" in found.rows[0]["mechanism"]
    assert found.rows[0]["similar_jobs"] == "J-41"
    assert not any("C-SAM" in step for step in next_steps(lab_with_jobs, job="J-42").steps)
    assert diagnose(lab_with_jobs, job="J-41").rows[0]["similar_jobs"] == ""
    with pytest.raises(CannotAnswer, match="no job J-99"):
        diagnose(lab_with_jobs, POPCORN, job="J-99")


@pytest.mark.parametrize(("decision", "verb"), [("approve", "approved"), ("reject", "rejected")])
def test_sign_off_waits_for_a_person(lab, decision, verb):
    for _ in range(2):
        with pytest.raises(NeedsReview) as waiting:
            sign_off(lab, "decap", POPCORN)
    (ticket,) = lab.reviews.tickets()
    assert (ticket, ticket.kind) == (waiting.value.ticket, "destructive")
    assert "rules out C-SAM" in ticket.reason
    lab.reviews.decide(ticket.id, decision, "Mara", "only one unit")
    assert sign_off(lab, "Decapsulation", POPCORN).summary.startswith(f"Mara {verb} decapsulation")
    with pytest.raises(NeedsReview):
        sign_off(lab, "decap", "Another unit, shorted")


def test_sign_off_of_other_steps(lab):
    assert sign_off(lab, "X-ray", POPCORN).summary.startswith("No sign-off is needed")
    with pytest.raises(CannotAnswer, match="no method juggling"):
        sign_off(lab, "juggling", POPCORN)


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("What is Kirkendall voiding?", "gold and aluminium interdiffuse"),
        ("what does obirch show", "ohmic shorts"),
        ("Is dye and pry destructive?", "tears off the part"),
        ("what is HAST", "pressurised humidity test"),
        ("what is a hillock", "no entry of that name. It has related ones: electromigration"),
    ],
)
def test_look_up(lab, query, words):
    assert words in describe_mechanism(lab, query).summary.partition("\n\n")[0]


def test_look_up_says_when_it_has_no_entry(lab):
    with pytest.raises(CannotAnswer, match="has no mechanism"):
        describe_mechanism(lab, "what is quantum foam")
    with pytest.raises(CannotAnswer, match="no failure modes"):
        failure_modes(lab, "bananas")


@pytest.mark.parametrize(
    ("query", "expected", "unexpected"),
    [
        ("MLCC", "flex cracking", "Popcorn"),
        ("QFN in temperature cycling", "delamination", "MLCC"),
        ("IGBT module under power cycling", "lift-off", "MEMS"),
    ],
)
def test_failure_modes(lab, query, expected, unexpected):
    mechanisms = [row["mechanism"] for row in failure_modes(lab, query).rows]
    assert any(expected in name for name in mechanisms[:3])
    assert not any(unexpected in name for name in mechanisms)
