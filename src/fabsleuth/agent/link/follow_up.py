"""What a question inherits from the turn or goal before it."""

import re
from datetime import date, timedelta
from typing import Any

from fabsleuth.agent.link.text import GROUPING_OF
from fabsleuth.agent.link.words import Words, stands_in
from fabsleuth.agent.linked import Linked
from fabsleuth.core.finding import Row
from fabsleuth.core.run import Evidence, Run
from fabsleuth.testdata.scope import Scope

# Naming one of these starts a new subject; the others narrow the old one.
SUBJECTS = {"lots", "last_lots", "products", "files", "job", "image", "since", "until"}
_THINGS = {"test", "bin", "bin_kind", "job", "image", "x", "y", "chip_id", "parameter"}
# Columns by which a finding marks the rows that it singles out.
_FLAGS = ("low_yield", "alike", "abnormal")
_ASKS_FOR_ONE = r"(?:which|what|top|worst|biggest|largest|main)(?: fail\w*| hard| soft)? {}"
_THE_SAME = r"(?:the same|a similar|that|this) (?:\w+ )?(?:problem|issue|loss|cause|signature|pattern)"
_MOST_IN_FOCUS = 500
_CONCLUSION_CHARACTERS = 400
_AROUND_A_STEP = timedelta(7)


def refers_back(masked: str, words: Words) -> bool:
    # "Is there" and "tests that fail" point at nothing.
    relative = r"\b(?!(?:does|is|was|has|as|across) )\w+s that\b"
    text = re.sub(rf"(?i)\b(?:is|are|was|were) there\b|\bthere(?:'s| is| are)\b|{relative}", "", masked)
    return words.holds("refers_back", text) or stands_in(r"the (?:lot|wafer)(?! with| that| of| map)", text)


def spell_out_why(linked: Linked) -> bool:
    """A bare "why?" asks for the cause of what came before."""
    if is_bare := bool(
        re.fullmatch(
            r"(?i)(?:and |but )?(?:tell me |say |explain )?(?:why|how come)(?: is that| so)?\W*",
            linked.masked,
        )
    ):
        linked.masked = linked.prose = "why is it low"
    return is_bare


def carry_over(linked: Linked, earlier_run: Run, earlier: Linked, words: Words) -> None:
    conclusion = re.sub(r" \[E\d+\]", "", earlier_run.answer.partition("\n\n")[0])
    linked.earlier = f"{earlier_run.question} Answer: {conclusion[:_CONCLUSION_CHARACTERS]}"
    if not earlier.described:
        spell_out_why(linked)
    inherit(linked, earlier, earlier_run.evidence[0] if earlier_run.evidence else None, words)


def _narrows(linked: Linked, earlier: Linked, words: Words) -> bool:
    """Within one question, what follows "find the worst lot" is about that lot."""
    by = set(earlier.slots.get("by", []))
    has_picked = by & {"lot", "wafer"} and earlier.slots.keys() & {"top", "below", "above"}
    is_wide = words.holds("widens", linked.masked) or by & {*linked.slots.get("by", [])}
    return bool(has_picked) and not is_wide


def inherit(
    linked: Linked, earlier: Linked, evidence: Evidence | None, words: Words, is_part: bool = False
) -> None:
    """Fill what the question leaves unsaid, from the earlier question and what its evidence singled out."""
    own = linked.slots.keys() | linked.unknown.keys()
    refers, repeats = refers_back(linked.masked, words), is_elliptical(linked, words) and earlier.workflow
    is_focused = refers or (is_part and _narrows(linked, earlier, words))
    offered = earlier.slots | (focus(evidence) if evidence and is_focused and not repeats else {})
    if lots := [wafer.rpartition("/")[0] for wafer in offered.get("wafers", []) if "/" in wafer]:
        offered.setdefault("lots", list(dict.fromkeys(lots)))
    wanted = _scope_wanted(linked, earlier, words) | _things_wanted(linked, earlier, refers)
    # "On this tester" holds whatever else the question names.
    wanted |= {
        slot
        for slot, name in GROUPING_OF.items()
        if stands_in(rf"(?:this|that|the same) {name.replace('_', ' ')}", linked.masked)
    }
    if repeats:
        # "And lot B?" asks the same again.
        linked.repeats = repeats
        wanted |= offered.keys() - (SUBJECTS | {"wafers"} if own & SUBJECTS else set())
        linked.hints = {name: earlier.hints[name] for name in earlier.hints.keys() - {"form"}} | linked.hints
    elif evidence and stands_in(r"(?:that|the same) (?:week|day|time)|around then", linked.masked):
        linked.slots = _around_the_step(evidence) | linked.slots
    linked.carried = sorted((wanted & offered.keys()) - own - linked.slots.keys())
    linked.slots |= {name: offered[name] for name in linked.carried}
    linked.unknown |= {name: text for name, text in earlier.unknown.items() if name in wanted - own}
    linked.recalled = {name: offered[name] for name in _THINGS & offered.keys()}
    linked.paths += earlier.paths
    linked.hints |= {"refers_back": True} if refers else {}
    if not linked.is_narrative and "job" not in own:
        linked.described = earlier.described or (_signature(evidence) if evidence and refers else "")
        goes_on = refers or "topic" not in linked.hints or words.holds("continues", linked.masked)
        if linked.described and goes_on:
            linked.hints["goes_on"] = True


def _scope_wanted(linked: Linked, earlier: Linked, words: Words) -> set[str]:
    own = linked.slots.keys() | linked.unknown.keys()
    # "Other lots with the same problem" are found from this one.
    is_alike = stands_in(_THE_SAME, linked.masked)
    if own & SUBJECTS or (words.holds("widens", linked.masked) and not is_alike):
        return set()
    split = [] if is_alike else linked.slots.get("by", [])
    wanted = {"name", *Scope.model_fields} - {slot for slot, name in GROUPING_OF.items() if name in split}
    if stands_in(r"(?:that|the|this|whole) lot", linked.masked):
        wanted -= {"wafers"}
    # Another test house or tester has other lots.
    if own & earlier.slots.keys() & {"facilities", "testers", "probe_cards", "revisions"}:
        wanted -= {"lots", "wafers"} & {*earlier.carried}
    return wanted


def _things_wanted(linked: Linked, earlier: Linked, refers: bool) -> set[str]:
    if _THINGS & (linked.slots.keys() | linked.unknown.keys()):
        return set()
    pointed = {name for name in _THINGS if stands_in(rf"(?:that|this|the same) {name}", linked.masked)}
    if refers:
        # "Which bin is worst, and which tests are behind it?"
        pointed |= {name for name in ("bin", "test") if stands_in(_ASKS_FOR_ONE.format(name), earlier.masked)}
    if linked.is_narrative or SUBJECTS & linked.slots.keys():
        return pointed
    return pointed | (_THINGS & earlier.slots.keys() if refers else {"job", "image"})


def is_elliptical(linked: Linked, words: Words) -> bool:
    """Whether the question gives new names or conditions and nothing else."""
    rest = re.sub(rf"(?i)(?<!\w)(?:<\w+>|(?:top )?\d+|{words['fillers']})(?!\w)", "", linked.masked)
    return bool(linked.slots or linked.unknown or "form" in linked.hints) and not re.search(r"\w", rest)


def focus(evidence: Evidence) -> dict[str, Any]:
    """The lots, wafers, bin, test or job that a finding singles out."""
    found: dict[str, Any] = {}
    if rows := _singled_out(evidence)[:_MOST_IN_FOCUS]:
        if all(row.get("wafer") for row in rows):
            wafers = (f"{row.get('lot') or ''}/{row['wafer']}".lstrip("/") for row in rows)
            found["wafers"] = list(dict.fromkeys(wafers))
        if all(row.get("lot") for row in rows):
            found["lots"] = list(dict.fromkeys(row["lot"] for row in rows))
    # The rows explain one lot for each cause, and the verdicts name them all.
    abnormal = [verdict.subject for verdict in evidence.finding.verdicts if verdict.value == "abnormal"]
    if abnormal[1:] and all(subject.startswith("lot ") for subject in abnormal):
        found = {"lots": [subject.removeprefix("lot ") for subject in abnormal[:_MOST_IN_FOCUS]]}
    first = evidence.finding.rows[0] if evidence.finding.rows else {}
    if evidence.arguments.get("top") == 1:
        # "The weakest site" is the scope of what follows, as the worst lot is.
        picked = (slot for slot, name in GROUPING_OF.items() if name in evidence.arguments.get("by", []))
        found = {
            slot: [first[GROUPING_OF[slot]]] for slot in picked if first.get(GROUPING_OF[slot]) is not None
        } | found
    columns = {"bin": "bin", "test": "test", "job": "id"}
    return found | {slot: first[column] for slot, column in columns.items() if first.get(column) is not None}


def _singled_out(evidence: Evidence) -> list[Row]:
    rows = [row for row in evidence.finding.rows if row.get("lot") or row.get("wafer")]
    if flagged := [row for row in rows if any(row.get(flag) for flag in _FLAGS)]:
        return flagged
    if {"below", "above", "pattern"} & evidence.arguments.keys() or evidence.tool == "lot_details":
        return rows
    if "top" in evidence.arguments:
        # The rows go on with the ranking of the next stage.
        return rows[: evidence.arguments["top"]]
    named = set(re.findall(r"[\w.-]*\w", re.split(r"(?<=\.)\s", evidence.finding.summary)[0]))
    return [row for row in rows if str(row.get("wafer") or row["lot"]) in named]


def _around_the_step(evidence: Evidence) -> dict[str, str]:
    steps = (row["tested_at"] for row in evidence.finding.rows if row.get("change_point"))
    if (time := next(steps, None)) is None:
        return {}
    day = date.fromisoformat(time[:10])
    return {"since": str(day - _AROUND_A_STEP), "until": str(day + _AROUND_A_STEP)}


def _signature(evidence: Evidence) -> str:
    """How the dies of a finding fail, as words to search the jobs for."""
    first = evidence.finding.rows[0] if evidence.finding.rows else {}
    named = [str(first[column]) for column in ("test", "mechanism") if first.get(column)]
    return " ".join(named or re.findall(r"bin \d+ \((\w*[^\W\d]\w*)\)", evidence.finding.summary)[:1])
