"""What a question inherits from the turn or step before it."""

import re
from typing import Any

from fabsleuth.agent.linked import Linked
from fabsleuth.core.run import Evidence, Run
from fabsleuth.testdata.scope import Scope

# Naming one of these starts a new subject; the others narrow the old one.
_SUBJECTS = {"lots", "last_lots", "products", "files", "job", "image", "since", "until"}
_THINGS = {"test", "bin", "bin_kind", "job", "image", "x", "y", "chip_id", "parameter"}
_REFERS = re.compile(
    r"(?i)\b(it|its|that|those|them|their|they|these|this|there|same|the (lots?|wafers?|ones?)\b(?! (with|that|of)))"
)
_WIDENS = re.compile(
    r"(?i)\b(overall|everything|(all|every|each|other|across|which|what|any) (the |our )?(lots?|data|products?))\b"
)
MOST_IN_FOCUS = 500


def refers_back(text: str) -> bool:
    return bool(_REFERS.search(text))


def carry_over(linked: Linked, earlier_run: Run, earlier: Linked) -> None:
    conclusion = re.sub(r" \[E\d+\]", "", earlier_run.answer.partition("\n\n")[0])
    linked.earlier = f"{earlier_run.question} Answer: {conclusion[:400]}"
    found = focus(earlier_run.evidence[0]) if earlier_run.evidence else {}
    inherit(linked, earlier, found)


def inherit(linked: Linked, earlier: Linked, found: dict[str, Any]) -> None:
    """Fill what the question leaves unsaid. `found` is what the earlier evidence singled out."""
    own = linked.slots.keys() | linked.unknown.keys()
    refers = refers_back(linked.masked)
    offered = earlier.slots | (found if refers else {})
    if lots := [wafer.rpartition("/")[0] for wafer in offered.get("wafers", []) if "/" in wafer]:
        offered.setdefault("lots", list(dict.fromkeys(lots)))
    wanted = set()
    if not own & _SUBJECTS and not _WIDENS.search(linked.masked):
        wanted |= set(Scope.model_fields) - {f"{name}s" for name in linked.slots.get("by", [])}
        wanted -= {"wafers"} if re.search(r"(?i)\b(that|the|this|whole) lot\b", linked.masked) else set()
    if not own & _THINGS:
        wanted |= {
            name for name in _THINGS if re.search(rf"(?i)\b(that|this|the same) {name}\b", linked.masked)
        }
        wanted |= _THINGS & earlier.slots.keys() if refers else {"job", "image"}
    if is_elliptical(linked) and earlier.workflow:
        # "And lot B?" asks the same again.
        linked.repeats = earlier.workflow
        wanted |= offered.keys() - (_SUBJECTS | {"wafers"} if own & _SUBJECTS else set())
    linked.carried = sorted(name for name in wanted & offered.keys() if name not in own)
    linked.slots |= {name: offered[name] for name in linked.carried}
    linked.unknown |= {
        name: text for name, text in earlier.unknown.items() if name in wanted and name not in own
    }
    linked.paths += earlier.paths


def is_elliptical(linked: Linked) -> bool:
    """Whether the question gives new names or conditions and nothing else."""
    filler = r"<\w+>|and|what|how|about|for|of|on|in|at|the|same|now|also|then|only|just|please|pls|ok|instead|again|but|with|that|it"
    conditions = (
        r"by|per|first|pass|final|test|sort|top|last|lots?|wafers?|sites?|testers?|soft|hard|bins|\d+"
    )
    rest = re.sub(rf"(?i)(?<!\w)({filler}|{conditions})(?!\w)", "", linked.masked)
    return bool(linked.slots or linked.unknown) and not re.search(r"\w", rest)


def focus(evidence: Evidence) -> dict[str, Any]:
    """The lots, wafers, bin, test or job that a finding singles out."""
    finding = evidence.finding
    conclusion = re.split(r"(?<=\.)\s", finding.summary)[0]
    selective = {"below", "above", "top"} & evidence.arguments.keys()
    found: dict[str, Any] = {}
    rows = [row for row in finding.rows if row.get("lot") or row.get("wafer")]
    named = [
        row
        for row in rows
        if re.search(rf"(?<!\w){re.escape(str(row.get('wafer') or row['lot']))}(?!\w)", conclusion)
    ]
    if rows := (rows if selective else named)[:MOST_IN_FOCUS]:
        if all(row.get("wafer") for row in rows):
            found["wafers"] = list(
                dict.fromkeys(f"{row.get('lot') or ''}/{row['wafer']}".lstrip("/") for row in rows)
            )
        if all(row.get("lot") for row in rows):
            found["lots"] = list(dict.fromkeys(row["lot"] for row in rows))
    first = finding.rows[0] if finding.rows else {}
    for slot, column in (("bin", "bin"), ("test", "test"), ("job", "id")):
        if first.get(column) is not None:
            found[slot] = first[column]
    return found
