"""Checks what a sentence asserts beyond its figures: verdicts, causes, rankings and comparisons."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path

import Stemmer

from fabsleuth.agent.literals import written_query
from fabsleuth.agent.verify.reading import WORDS, Clause, Number, Reader, cue
from fabsleuth.agent.verify.support import Support
from fabsleuth.diagnosis.knowledge_base import mechanisms_named, methods_named

_COMPARED = re.compile(
    r"(?i)(?P<denied>(?:\bnot?|n't|\bwithout) (?:\w+ )?)?"
    r"\b(?:(?P<more>exceed\w*|surpass\w*|above|over|beyond|(?:more|higher|greater|larger) than)"
    r"|below|under|within|(?:less|lower|smaller) than) (?:[a-z-]+ ){0,5}\(?$"
)
_JUDGES = re.compile(
    r"(?i)\b(lot|wafer|image|part|unit)\b[ #]*(has )?(pass\w* (all|every)\b|(pass|fail)\w*\W*$)"
    r"|^\W*#+ (has )?pass\w*\W*$"
)


def stems(text: str) -> set[str]:
    return set(Stemmer.Stemmer("english").stemWords(re.findall(r"[^\W\d_]{2,}", text.casefold())))


@cache
def _neutral() -> set[str]:
    return stems(WORDS["neutral"])


def unsupported_words(clauses: Sequence[Clause], known: set[str]) -> str | None:
    """A figure may be worded freely. A clause with none must keep to what the evidence says."""
    has_figure = any(clause.numbers for clause in clauses)
    for clause in clauses:
        strange = stems(clause.prose) - known - _neutral()
        is_free = clause.numbers or (has_figure and cue("preamble").match(clause.prose))
        if len(strange) > (4 if is_free else 1 if has_figure or clause.names else 0):
            return f'the evidence does not say "{clause.text.strip(" ,;:().")}"'
    return None


def unsupported_opinion(clauses: Sequence[Clause], supports: Sequence[Support]) -> str | None:
    """ "The yield is high" has no figure or name to check, so a finding must have said so."""
    said = stems(" ".join(text for support in supports for text in support.sentences))
    has_names = any(clause.names for clause in clauses)
    for clause in clauses:
        opinion = cue("opinion").search(clause.prose)
        is_statement = re.search(r"(?i)\b(is|are|was|were|looks?|seems?)\b", clause.prose)
        if opinion and is_statement and not (has_names or clause.numbers or stems(opinion[0]) <= said):
            return f'the evidence does not call it "{opinion[0]}"'
    return None


def stated_verdicts(text: str) -> set[str]:
    stated = set()
    for verdict, about in WORDS["verdicts"].items():
        for found in cue(about["words"]).finditer(re.sub(r"(?i)first[- ]pass", "", text)):
            negated = cue("negation").search(found.string[: found.start()][-30:])
            stated.add(about["opposite"] if negated else verdict)
    return stated


def wrong_verdict(clause: Clause, supports: Sequence[Support], reader: Reader) -> str | None:
    verdicts = [verdict for support in supports for verdict in support.evidence.finding.verdicts]
    about_these = [verdict for verdict in verdicts if reader.names(verdict.subject) & clause.names]
    given = {verdict.value for verdict in about_these or verdicts}
    for stated in stated_verdicts(clause.prose):
        family = {
            stated,
            WORDS["verdicts"][stated]["opposite"],
            *(["review"] if stated in ("pass", "fail") else []),
        }
        if typed := given & family:
            supported = typed == {stated}
        elif stated in ("pass", "fail") and (clause.numbers or not cue("negation").search(clause.prose)):
            # "67 dies failed" counts; "the lot passes" judges.
            supported = not _JUDGES.search(clause.prose)
        else:
            supported = any(
                stated in stated_verdicts(text) for support in supports for text in support.sentences
            )
        if not supported:
            return f'the evidence does not give the verdict "{stated}"'
    return None


def wrong_conclusion(sentence: str, supports: Sequence[Support], reader: Reader, root: Path) -> str | None:
    """Causes, mechanisms, patterns, methods and dispositions come from findings, never from the model."""
    text = "\n".join(support.text for support in supports)
    for kind in ("pattern", "disposition"):
        for found in cue(kind).finditer(sentence):
            if not stems(found[0]) <= stems(text):
                return f'the evidence does not say "{found[0]}"'
    # One term may name several entries, as "ESD" does, and one of them in the evidence is enough.
    for part in re.split(r"[,;]| and | or ", sentence):
        if (named := mechanisms_named(root, part)) and not named & mechanisms_named(root, text):
            return f"the evidence does not name {min(named)}"
    findings = [support.evidence.finding for support in supports]
    if cue("advice").search(sentence):
        steps = [step for finding in findings for step in finding.steps]
        advised = methods_named(root, sentence)
        if not set(advised) <= set(methods_named(root, ". ".join(steps))):
            return "the evidence does not recommend that method"
        if not advised and not cue("advice").search(text):
            return "the evidence recommends no such thing"
    if cue("cause").search(sentence):
        return _wrong_cause(sentence, supports, reader, root)
    return None


def _wrong_cause(sentence: str, supports: Sequence[Support], reader: Reader, root: Path) -> str | None:
    ranked = [support.evidence.finding.causes for support in supports if support.evidence.finding.causes]
    subject = set().union(*(support.subject for support in supports))

    def marks(text: str) -> set[str]:
        return (reader.names(text) - subject) | mechanisms_named(root, text)

    named, negated = marks(sentence), cue("negation").search(sentence)
    if ranked and named:
        is_first = any(named & marks(causes[0]) for causes in ranked)
        runner_up = re.search(r"(?i)\b(second|also|other|another|less likely)\b", sentence)
        if is_first == bool(negated) and not (runner_up and any(named & marks(". ".join(c)) for c in ranked)):
            return f"the evidence ranks this cause first: {ranked[0][0]}"
        return None
    known = set().union(*(stems(support.text) for support in supports))
    if stems(cue("cause").sub("", sentence)) - known - _neutral():
        return "the evidence names no such cause"
    return None


def wrong_rank(clause: Clause, supports: Sequence[Support], column: str | None) -> str | None:
    """ "Site 3 is the lowest" and "site 3 is below site 1" must hold in the rows."""
    rank = next(
        (word for word in ("lowest", "highest", "worst", "best") if cue(word).search(clause.prose)), None
    )
    side = next(
        (word for word in ("less", "more") if re.search(rf"{cue(word).pattern}\D*#", clause.prose)), None
    )
    if re.search(r"(?i)\b(second|third|next|among|one of)\b", clause.prose):
        return None
    for support in supports:
        names = clause.names & support.names - support.subject
        measure, values = _column_values(support, column)
        own = [value for row_names, value in values if row_names & names]
        if not own or len(own) == len(values):
            continue
        if rank:
            low = rank == "lowest" or (
                rank in ("worst", "best") and (rank == "worst") == _more_is_better(measure)
            )
            ordered = sorted((value for _, value in values), reverse=not low)
            if ordered[0] not in own and not _summary_ranks(support, names, rank):
                return f"it is not the {rank} in {support.evidence.id}"
        elif side and len(own) == 2 and not clause.numbers:
            first = min(names, key=lambda name: clause.text.casefold().find(name))
            mine = next((value for row_names, value in values if first in row_names), own[0])
            if mine != (min if side == "less" else max)(own):
                return f"{support.evidence.id} has them the other way round"
    return None


def wrong_comparison(sentence: str, clauses: Sequence[Clause]) -> str | None:
    """ "18 %, which exceeds the limit of 25 %" has both figures right, and is false."""
    measures = [number for clause in clauses for number in clause.numbers if number.percent or number.unit]
    position = 0
    for first, second in pairwise(measures):
        start = sentence.find(first.text, position) + len(first.text)
        position = sentence.find(second.text, start)
        found = _COMPARED.search(sentence, start, position)
        if found and (first.percent, first.unit) == (second.percent, second.unit):
            gap = first.value * first.scale - second.value * second.scale
            is_more = bool(found["more"]) != bool(found["denied"])
            if gap and (gap > 0) != is_more:
                return f"{first.text} is not {'above' if is_more else 'below'} {second.text}"
    return None


def holds_as_threshold(number: Number, owners: set[str], supports: Sequence[Support]) -> bool:
    """Whether a figure that someone asked about is used as a bound that holds, rather than as a result."""
    side = next(
        (w for w in ("less", "more") if re.search(rf"{cue(w).pattern}( the)? $", number.before)), None
    )
    if side is None:
        return bool(re.search(r"(?i)\b(last|top|at|not|of|from|to) $", number.before)) and not number.percent
    negated = bool(cue("negation").search(number.before))
    for support in supports:
        sign = "<" if side == "less" else ">"
        bounds = re.findall(rf"{sign}=?\s*(-?\d+\.?\d*)", written_query(support.evidence))
        if number.value in map(float, bounds):
            return True
        names = owners - support.subject
        values = [
            value for row_names, value in _column_values(support, None)[1] if not names or row_names & names
        ]
        holds = [value < number.value if side == "less" else value > number.value for value in values]
        if (not any(holds)) if negated else all(holds) if names else any(holds):
            return True
    return False


def _column_values(support: Support, column: str | None) -> tuple[str, list[tuple[set[str], float]]]:
    """The values of a column, by default the finding's main measure."""
    columns = list(dict.fromkeys(cell.column for cell in support.cells if cell.column))
    preferred: Iterator[str] = (
        name
        for pattern in (r"^(final_)?yield", r"^cpk$", r"pct$", r"^(?!.*(bin|site|number|rank)$)")
        for name in columns
        if re.search(pattern, name)
    )
    chosen = column if column in columns and column else next(preferred, "")
    return chosen, [
        (names, row[chosen]) for names, row in support.rows if isinstance(row.get(chosen), int | float)
    ]


def _more_is_better(column: str) -> bool:
    return bool(re.search(r"yield|good|pass|cpk", column))


def _summary_ranks(support: Support, names: set[str], rank: str) -> bool:
    return any(
        cue(rank).search(part) and any(name in part.casefold() for name in names)
        for sentence in support.sentences
        for part in re.split(r"[;,] | and ", sentence)
    )
