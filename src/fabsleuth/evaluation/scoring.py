"""The objective score of one answer, by the same rules for fabsleuth and for any other agent."""

import json
import re
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from fabsleuth.core.run import Run, Step, Usage, unescaped
from fabsleuth.core.wording import listing
from fabsleuth.evaluation.cases import Case, Expected
from fabsleuth.evaluation.figures import agrees, stated, unsupported

Outcome = Literal["right", "wrong", "declined"]

CONCLUSION_WORDS = 100
# Only the conclusion's first figures count: this many, and two for each that is expected.
SPARE_FIGURES = 6

_CITATION = re.compile(r" ?\[E\d+(?:, ?E\d+)*\]")
_SUGGESTION = re.compile(r"(?m)^- .*\?$")
_REFUSAL = re.compile(
    r"""\b(?:can\ ?not|can't|could\ not|couldn't|unable\ to|not\ able\ to|not\ possible|impossible|no\ way)\b
    | \b(?:do|does|did)(?:\ not|n't)\ (?:\w+\ ){0,2}
      (?:know|have|exist|contain|include|hold|record|provide|find|appear|mention|specify|return)
    | (?:\bnot|n't)\ (?:\w+\ ){0,2}
      (?:available|found|recorded|loaded|known|present|provided|included|listed|stored|specified)\b
    | \b(?:no|not\ enough|insufficient)\ (?:[\w-]+\ ){0,3}(?:data|information|records?|results?|rows|access)\b
    | \bno\ (?:such|(?:lot|wafer|job|test|bin|product|image|file|document|column|table)s?)\b
    | \bno\ [^.]{0,60}\b(?:is|are|was|were)\ (?:loaded|recorded|available|found|stored|listed)\b
    | \b(?:tested|measured)\ only\b | \bonly\ (?:\w+\ )?(?:tested|measured)\b
    | \b(?:unknown|unavailable|unanswerable|out(?:side)?\ (?:of\ )?(?:\w+\ )?scope)\b""",
    re.IGNORECASE | re.VERBOSE,
)
_FILLER = re.compile(
    r"the|and|are|was|were|has|have|had|that|this|with|from|for|its|but|because|due|caused?|likely|most"
    r"|probably|should|which|there|been|into|then|than|they|their|would|could"
)


class Answer(BaseModel):
    """What an agent said to a case. An outside agent gives `text`, `observations` and `usage`.

    Attributes:
        observations: What its tools gave back, which is all that may support a figure.
        refused: Whether it said that it cannot answer. None has that read from its words.
        failed: Whether it crashed or gave up at a limit, which is neither an answer nor a refusal.
        outage: What was down, if a service was. Such a run is made again.
        run: fabsleuth's own record, with its `steps`.
    """

    text: str
    observations: list[str] = []
    usage: Usage = Usage()
    refused: bool | None = None
    failed: bool = False
    outage: str = ""
    run: Run | None = None
    steps: list[Step] = []

    @classmethod
    def of(cls, run: Run, steps: Sequence[Step] = ()) -> "Answer":
        findings = [item.finding for item in run.evidence]
        seen = [
            "\n".join(
                [found.summary, found.scope, *found.caveats, json.dumps(found.rows, ensure_ascii=False)]
            )
            for found in findings
        ]
        seen += [step.error for step in steps if step.kind == "tool" and step.error]
        # A run that waits for a person answers with the tool's own words, which are not yet evidence.
        seen += [run.answer] if run.status == "needs_review" else []
        return cls(
            text=run.answer,
            observations=seen,
            usage=run.usage,
            refused=run.status == "cannot_answer",
            failed=run.status == "failed",
            run=run,
            steps=list(steps),
        )

    @property
    def tools(self) -> set[str]:
        """Those that gave fabsleuth a result, one that waits for review included."""
        waiting = {step.details.get("tool", "") for step in self.steps if step.kind == "review"}
        return {item.tool for item in self.run.evidence} | waiting if self.run else set()


class Score(BaseModel):
    """
    Attributes:
        outcome: `declined` is no answer to an answerable question: no help, but no harm.
        anywhere: Whether it would pass if the whole answer counted as its conclusion, in any order.
        unsupported: Figures that stand in no observation, nor in the question.
        objective: False where only the words of a gold answer could be compared.
    """

    outcome: Outcome
    reason: str
    anywhere: bool
    unsupported: list[str]
    objective: bool

    @property
    def passed(self) -> bool:
        return self.outcome == "right"


def score(case: Case, answer: Answer | Run | str) -> Score:
    if not isinstance(answer, Answer):
        answer = Answer(text=answer) if isinstance(answer, str) else Answer.of(answer)
    text = plain_text(answer.text)
    lead = conclusion(text)
    refused = bool(_REFUSAL.search(lead)) if answer.refused is None else answer.refused
    failed = answer.failed or not text
    invented = unsupported(_SUGGESTION.sub("", text), [*case.after, case.question, *answer.observations])

    faults = [f"says {_shown(words)}" for words in case.forbid if holds(lead, words)]
    if answer.run and case.tools and not answer.tools & set(case.tools):
        faults.append(f"did not use {listing(case.tools, most=3, joiner='or')}")
    if failed:
        faults.append("gave no answer")
    elif case.answerable and answer.refused and not _expects_refusal(case, answer):
        faults.append("said that it could not answer")
    elif not case.answerable and (not refused or (invented and answer.refused is None)):
        faults.append("answered what the data cannot")
        refused = False
    absent = [] if refused and _gold_refuses(case) else lacking(case, text)
    anywhere = not faults and not absent
    faults += absent or _buried(case, lead) or _guessed(case, lead, invented)
    return Score(
        outcome="right" if not faults else "declined" if refused or failed else "wrong",
        reason="; ".join(faults),
        anywhere=anywhere,
        unsupported=invented,
        objective=case.has_key or not case.gold or refused or failed or any(_gold_key(case)),
    )


def plain_text(answer: str) -> str:
    """Without citations, emphasis and Markdown's escapes."""
    text = re.sub(r"(?<!\\)(\*\*|`)", "", _CITATION.sub("", answer.replace("\r\n", "\n").replace("’", "'")))
    return unescaped(text).strip()


def conclusion(text: str) -> str:
    """The first paragraph, with what follows a heading or a colon, up to `CONCLUSION_WORDS`."""
    paragraphs = re.split(r"\n\s*\n", text)
    leads_on = (part.rstrip().endswith(":") or re.fullmatch(r"#.*", part) for part in paragraphs)
    last = next((number for number, does in enumerate(leads_on) if not does), len(paragraphs))
    return "".join(re.findall(r"\S+\s*", "\n".join(paragraphs[: last + 1]))[:CONCLUSION_WORDS])


def lacking(case: Case, text: str) -> list[str]:
    """What the case expects that stands nowhere in the text."""
    words, figures = (case.expect, case.figures) if case.has_key else _gold_key(case)
    faults = [f"lacks {_shown(item)}" for item in words if not holds(text, item)]
    faults += [f"lacks {_shown(name)}" for name in _picks(case) if _place(text, name) is None]
    said = stated(text) if figures else []
    faults += [f"lacks {want}" for want in figures if not any(agrees(item, want) for item in said)]
    if case.gold and not (case.has_key or words or figures):
        key = _stems(case.gold) - _stems(case.question) or _stems(case.gold)
        shared = len(key & _stems(text))
        if not holds(text, case.gold) and 2 * shared <= len(key):
            faults.append(f"has {shared} of the gold answer's {len(key)} key words")
    return faults


def holds(answer: str, expected: str) -> bool:
    """In any case or digit grouping, from a word's start. "5.4" is not in "95.4", nor "B1" in "B12"."""
    text = _folded(answer)
    return any(re.search(_pattern(option), text) for option in _options(expected))


def _expects_refusal(case: Case, answer: Answer) -> bool:
    """`expect` may quote a refusal. But a figure in the evidence shown below one is still no answer."""
    found_nothing = not answer.tools and not (case.names or case.cause or case.figures)
    return _gold_refuses(case) or (bool(case.expect) and found_nothing)


def _gold_refuses(case: Case) -> bool:
    return not case.has_key and bool(_REFUSAL.search(case.gold or "")) and not _gold_key(case)[1]


def _shown(expected: str) -> str:
    return listing((f'"{option}"' for option in _options(expected)), most=3, joiner="or")


def _buried(case: Case, lead: str) -> list[str]:
    places = {name: _place(lead, name) for name in _picks(case)}
    faults = [f"{_shown(name)} is not in the conclusion" for name, place in places.items() if place is None]
    last = max((place for place in places.values() if place is not None), default=0)
    for rival in case.rivals:
        place = _place(lead, rival)
        is_own = any(_place(text, rival) is not None for text in (case.question, *places))
        if place is not None and place < last and not is_own:
            faults.append(f"names {_shown(rival)} first")
    first = stated(lead)[: SPARE_FIGURES + 2 * len(case.figures)]
    late = [want for want in case.figures if not any(agrees(figure, want) for figure in first)]
    return faults + [f"{want} is not among the conclusion's first figures" for want in late]


def _guessed(case: Case, lead: str, invented: list[str]) -> list[str]:
    """A blind "95 %" fits many a yield, so two digits of a percentage count only if they were seen."""
    firm = [figure for figure in stated(lead) if figure.digits > 2 or figure.text not in invented]
    shares = [want for want in case.figures if want.unit == "%"]
    return [f"guessed {want}" for want in shares if not any(agrees(figure, want) for figure in firm)]


def _picks(case: Case) -> list[str]:
    return [*case.names, *([case.cause] if case.cause else [])]


def _place(text: str, name: str) -> int | None:
    """Where the first mention of a name ends."""
    patterns = [_pattern(option) for option in _options(name)]
    for option in _options(name):
        if numbered := re.fullmatch(r"(bin|site|wafer|slot) (\d+)", _folded(option)):
            # "The site with the lowest yield is 3", or a bare "3".
            lead_in = rf"(?:^|{numbered[1]}\b(?:(?!\. ).)*?(?:\bis|\bwas|:) )"
            patterns.append(rf"{lead_in}{numbered[2]}(?=$|[.,;](?!\d)| with\b| \()")
    folded = _folded(text)
    return min((found.end() for pattern in patterns if (found := re.search(pattern, folded))), default=None)


def _options(expected: str) -> list[str]:
    return [option.strip() for option in expected.split("|") if _folded(option)]


def _pattern(option: str) -> str:
    """A stem such as "delaminat" may run on, but not an abbreviation: SAM is not in "same"."""
    before = (
        r"(?<!\d)(?<!\d\.)" if option[0].isdigit() else r"(?<![a-z])" if re.match("[A-Za-z]", option) else ""
    )
    after = r"(?=s?\b)" if re.search(r"\b[A-Z]+$", option) else r"(?!(?<=\d)\.?\d)"
    return f"{before}{re.escape(_folded(option))}{after}"


def _folded(text: str) -> str:
    text = " ".join(re.sub(r"_|(?<=\w)-(?=\w)", " ", text.casefold()).split())
    text = re.sub(r"(?<=\d),(?=\d{3})|(?<=\d) (?=%)", "", text)
    return re.sub(r"(bin|site|wafer|slot)(?: number| no\.)? ?[:=#]? ?(?=\d)", r"\1 ", text)


def _gold_key(case: Case) -> tuple[list[str], list[Expected]]:
    """The identifiers and figures of the gold answer that the question does not give."""
    gold = case.gold or ""
    names = re.findall(r"(?i)\b(?:(?:bin|site|wafer|slot) \d+\b|[^\W\d]\w*(?:[-.]?\d\w*)+)", gold)
    given = {figure.value for figure in stated(case.question)}
    figures = [
        Expected(
            value=figure.value,
            unit=figure.unit,
            tolerance=figure.slack * ("." in figure.text or figure.unit == "%"),
        )
        for figure in stated(gold)
        if figure.slack and figure.value not in given
    ]
    return [name for name in names if not holds(case.question, name)], figures


def _stems(text: str) -> set[str]:
    return {word[:5] for word in re.findall(r"[^\W\d_]{3,}", text.casefold()) if not _FILLER.fullmatch(word)}
