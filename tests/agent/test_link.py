from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fabsleuth.agent.link import link
from fabsleuth.agent.link.dates import read_dates
from fabsleuth.agent.link.text import Reading
from fabsleuth.agent.link.words import load_words
from fabsleuth.agent.names import LabNames
from fabsleuth.agent.workflows.library import library
from fabsleuth.core.errors import InputError
from fabsleuth.core.wording import percent


@pytest.mark.parametrize(
    ("question", "slots"),
    [
        ("yield of lot a102", {"lots": ["A102"]}),
        ("A102 vs a104", {"lots": ["A102", "A104"]}),
        ("map of W03 in A102", {"lots": ["A102"], "wafers": ["3"]}),
        ("map of a102-w03", {"wafers": ["A102/A102-W03"]}),
        ("wafers 1-3 of A102", {"lots": ["A102"], "wafers": ["1", "2", "3"]}),
        ("A102 without site 3", {"lots": ["A102"], "sites": [1, 2, 4]}),
        ("soft bin 12 by site", {"bin": 12, "bin_kind": "soft", "by": ["site"]}),
        ("worst 3 lots", {"top": 3, "order": "lowest", "by": ["lot"]}),
        ("which lot has the highest yield", {"top": 1, "order": "highest", "by": ["lot"]}),
        ("any wafers under 90%?", {"below": 90, "by": ["wafer"]}),
        ("first-pass yeild of the last five lots", {"first_pass": True, "last_lots": 5}),
        ("wafers 1 thru 3 of A102", {"lots": ["A102"], "wafers": ["1", "2", "3"]}),
        ("A102 excl. site 3", {"lots": ["A102"], "sites": [1, 2, 4]}),
        ("yield in H1 2026", {"since": "2026-01-01", "until": "2026-06-30", "split_date": "2026-01-01"}),
        ("per-site pass rates", {"by": ["site"]}),
        ("for the monthly review, yield by site", {"by": ["site"]}),
        ("yield of the three newest SYN100 lots", {"last_lots": 3, "products": ["SYN100"]}),
        ("Our target is 88%. Which lots miss it?", {"below": 88, "by": ["lot"]}),
        ("yield prior to 1 June 2026", {"until": "2026-05-31", "split_date": "2026-06-01"}),
        ("cpk of iddq stress", {"test": "IDDQ_STRESS"}),
        ("move the IDDQ high limit from 5 to 4.5 mA", {"test": "IDDQ", "high": 0.0045}),
        ("yield on tester 2", {"testers": ["T02"]}),
        ("IDDQ (test 1040) in the SRAM bin", {"test": "IDDQ", "bin": 8}),
        ("cpk of 1040", {"test": "1040"}),
        ("mean leakage", {"test": "leak"}),
        ("histogram of IIL_LEAK pin A3", {"test": "IIL_LEAK", "pin": "A3"}),
        ("VOH vs VOL", {"test": "VOH", "other_test": "VOL"}),
        ("wafers with over 10% fallout", {"below": 90, "by": ["wafer"]}),
        ("which site has the highest fail rate", {"top": 1, "order": "lowest", "by": ["site"]}),
        ("static PAT for skewed IDDQ", {"limits": "static", "skewed": True, "test": "IDDQ"}),
        ("GDBN with five failing neighbours", {"neighbours": 5}),
        ("is there a 3x2 repeater", {"shot_width": 3, "shot_height": 2}),
        ("any donuts?", {"pattern": "Donut"}),
        ("blame an etch chamber", {"factor": "chamber", "step": "etch"}),
        ("what if the VOH limit were 2300 mV", {"test": "VOH", "to": 2.3}),
        ("raise the VOH low limit by 50 mV", {"test": "VOH", "side": "low", "widen": -0.05}),
        ("relax IDDQ by 10%", {"test": "IDDQ", "widen_pct": 10}),
        ("VREF limits of 1.1 to 1.3 V", {"test": "VREF", "low": 1.1, "high": 1.3}),
        ("how many open jobs are QFN", {"status": "open", "packages": ["QFN"]}),
        ("does pad.png stay under 15 %", {"image": "pad.png", "max_void_pct": 15}),
        ("WHAT IS THE YIELD OF A102", {"lots": ["A102"]}),
        ("A102 W1 x11 y-9", {"lots": ["A102"], "wafers": ["1"], "x": 11, "y": -9}),
    ],
)
def test_names_and_conditions_are_read(small_lab, question, slots):
    linked = link(small_lab[0].lab, question)
    assert (linked.slots, linked.unknown, linked.unread) == (slots, {}, [])


@pytest.mark.parametrize(
    "question",
    [
        "What is the yield of lot ZZ999?",
        "yield of zz999",
        "yield for lot banana",
        "yield of lot A102.1",
        "yield of lot 4711",
        "yield of A102 wafer 19",
        "yield on site 9",
        "yield on tester T77",
        "cpk of VREF_X",
        "cpk of wobble",
        "yield of falcon",
        "yield of 7781234",
        "How did the Falcon lots do?",
        "top bins in missing.stdf",
        "yield at hot",
        "Have we seen this before?",
        "What is the mean?",
        "Why is this lot low?",
        "map of wafer 2",
        "yield since 03/04/2026",
    ],
)
def test_what_does_not_exist_or_is_ambiguous_never_widens(ask, question):
    run = ask(question)
    assert (run.status, run.evidence) == ("cannot_answer", [])


def test_a_condition_that_cannot_be_applied_is_not_answered_as_if_it_were(ask):
    run = ask("yield by shift")
    assert run.status == "cannot_answer" and "by shift" in run.answer.partition("\n\n")[0]


@pytest.mark.parametrize(
    ("text", "since", "until"),
    [
        ("in March", "2026-03-01", "2026-03-31"),
        ("in November", "2025-11-01", "2025-11-30"),
        ("last week", "2026-06-08", "2026-06-14"),
        ("the last 7 days", "2026-06-11", "2026-06-17"),
        ("this quarter", "2026-04-01", "2026-06-17"),
        ("since 3 May 2026", "2026-05-03", None),
        ("before 2026-02-01", None, "2026-01-31"),
        ("between Feb 2 and 25.02.2026", "2026-02-02", "2026-02-25"),
        ("Q1 2026", "2026-01-01", "2026-03-31"),
        ("it may be low", None, None),
        ("after 2000 hours", None, None),
        ("since last month", "2026-05-01", "2026-06-17"),
    ],
)
def test_time_windows(lab, text, since, until):
    names = LabNames(last_tested=date(2026, 6, 16))
    reading = Reading(text, load_words(lab.root), names, library(lab).vocabulary)
    read_dates(reading, date(2026, 6, 17))
    assert [str(reading.slots.get(end)) for end in ("since", "until")] == [str(since), str(until)]


def test_a_follow_up_keeps_the_lot_and_an_ellipsis_keeps_the_question(ask, small_lab):
    first = ask("What is the yield of lot A102?")
    bins = ask("Show the bin Pareto", conversation=first.conversation)
    other = ask("and A104?", conversation=first.conversation)
    assert (bins.evidence[0].tool, bins.evidence[0].arguments) == ("bin_pareto", {"lots": ["A102"]})
    assert (other.evidence[0].tool, other.evidence[0].arguments) == ("bin_pareto", {"lots": ["A104"]})


def test_it_means_what_the_last_answer_singled_out(ask, small_lab):
    worst = min(small_lab[1].lots.values(), key=lambda lot: lot.counts.yield_pct)
    first = ask("Which lot has the lowest yield?")
    assert percent(worst.counts.yield_pct) in first.answer
    assert ask("Show its bin Pareto", conversation=first.conversation).evidence[0].arguments == {
        "lots": [worst.lot]
    }


@pytest.mark.parametrize(
    "question",
    ["Which lot has the lowest yield, and what are its top bins?", "Show the bin Pareto of the worst lot"],
)
def test_one_steps_lots_are_the_next_steps_scope(ask, small_lab, question):
    worst = min(small_lab[1].lots.values(), key=lambda lot: lot.counts.yield_pct)
    found = ask(question).evidence
    assert [item.tool for item in found] == ["yield_summary", "bin_pareto"]
    assert found[1].arguments["lots"] == [worst.lot]


def test_a_lab_adds_its_own_words(lab):
    assert "by" not in link(lab, "yield per nest").slots
    (lab.root / "question_words.toml").write_text('[groupings]\nsite = "nest, test position"')
    assert link(lab, "yield per nest").slots == {"by": ["site"]}


@pytest.mark.parametrize("text", ['[groupings]\nsight = "nest"', "[lists]\nlowest = 3", "choices = 1", "[x"])
def test_a_fault_in_the_labs_words_names_the_file(lab, text):
    (lab.root / "question_words.toml").write_text(text)
    with pytest.raises(InputError, match=r"question_words\.toml"):
        link(lab, "yield")


WORDS = [
    "lot",
    "wafer",
    "A102",
    "3",
    "99",
    "%",
    "by",
    "top",
    "last",
    "bin",
    "limit",
    "to",
    "from",
    "since",
    "may",
    "31",
    "feb",
    "/",
    "-",
    "x",
    "y",
    "(",
    ")",
    ",",
    "and",
    "not",
    "IDDQ",
    "week",
    "0",
    "q4",
]


@given(st.lists(st.sampled_from(WORDS) | st.text(max_size=4), max_size=12))
def test_any_text_can_be_read(small_lab, words):
    linked = link(small_lab[0].lab, " ".join(words))
    assert set(linked.slots.get("lots", [])) <= small_lab[1].lots.keys()


@pytest.mark.parametrize(
    ("question", "slots"),
    [
        ("wafermap A102 #1", {"wafers": ["1"]}),
        ("which lot was probed most recently, yield?", {"last_lots": 1}),
    ],
)
def test_a_wafer_after_a_hash_and_the_newest_lot(small_lab, question, slots):
    read = link(small_lab[0].lab, question).slots
    assert slots.items() <= read.items() and "order" not in read


def test_two_months_apart_are_not_taken_for_one_window(small_lab):
    assert link(small_lab[0].lab, "yield in May 2026 against July 2026").unread
    assert not link(small_lab[0].lab, "yield in May 2026 against June 2026").unread
    assert not link(small_lab[0].lab, "yield between May 2026 and July 2026").unread


def test_a_follow_up_narrows_to_a_wafer_or_to_the_site_just_found(ask, small_lab):
    first = ask("Which tests fail most in A102?")
    narrowed = ask("narrow it to wafer 2", conversation=first.conversation).evidence[0]
    assert (narrowed.tool, narrowed.arguments) == ("test_pareto", {"lots": ["A102"], "wafers": ["2"]})
    (low,) = small_lab[1].with_cause("site")
    found = ask(f"Find the worst site of {low.lot} and show the bin Pareto for that site").evidence
    assert [f"site {site}" for site in found[-1].arguments["sites"]] == [low.cause.name]


def test_stray_words_get_no_diagnosis(ask):
    run = ask("approve my overtime for saturday")
    assert (run.status, run.claims) == ("cannot_answer", [])


def test_this_tester_holds_beside_a_product_named_again(ask):
    found = ask(
        "Which tester has the lowest SYN200 yield, and show the bin Pareto of SYN200 on this tester"
    ).evidence
    assert found[-1].arguments["testers"] == [found[0].finding.rows[0]["tester"]]
