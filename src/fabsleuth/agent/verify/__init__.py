"""Sorts a model's sentences into facts that the evidence supports, labelled hypotheses, and failures."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fabsleuth.agent.quoting import MASKED, WordyNames
from fabsleuth.agent.verify import hearsay, judgements
from fabsleuth.agent.verify.hearsay import is_result
from fabsleuth.agent.verify.reading import Clause, Reader, citations, cue, sentences, without_citations
from fabsleuth.agent.verify.support import Support, phrases, possible_owners
from fabsleuth.core.run import Claim, Evidence
from fabsleuth.core.wording import quoted, reads_as_statement
from fabsleuth.diagnosis.knowledge_base import methods_named
from fabsleuth.diagnosis.safety import objection

MOST_SENTENCES = 40
LONGEST_SENTENCE = 1000
UNCHECKED = "which was not checked against the test data"


@dataclass
class Checked:
    claims: list[Claim] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def facts(self) -> list[Claim]:
        return [claim for claim in self.claims if claim.kind == "fact"]


class Verifier:
    """Checks replies to one question.

    Args:
        lab_names: The names in the lab's catalogue, in lower case, so that a plain word such as a test
            called "leakage" is held to the evidence too.
    """

    def __init__(
        self, question: str, evidence: Sequence[Evidence], lab_names: Collection[str], root: Path
    ) -> None:
        self._wordy = WordyNames([item.finding for item in evidence], filter(reads_as_statement, lab_names))
        self._question = self._wordy.mask(question)
        self._root = root
        self._findings = " ".join(
            [question, *(item.finding.summary for item in evidence if item.tool == "get_job")]
        )
        self._first_steps = {step for item in evidence for step in item.finding.steps[:1]}
        self._lab_names = lab_names
        evidence = [self._wordy.masked(item) for item in evidence]
        self._reader = Reader(phrases(evidence))
        # Each finding three times: as it is shown, without the model's own words, and without anyone's.
        self._shown = {item.id: Support(item, self._reader) for item in evidence}
        self._written = self._narrowed(self._shown, hearsay.without_echoes)
        self._computed = self._narrowed(self._written, hearsay.computed)

    def check(self, reply: str) -> Checked:
        checked, unmask = Checked(), self._wordy.unmask
        for written in list(dict.fromkeys(sentences(_plain_text(self._wordy.mask(reply)))))[:MOST_SENTENCES]:
            outcome = self._sort(without_citations(written), citations(written))
            if isinstance(outcome, str):
                checked.failures[unmask(written)] = unmask(outcome)
            elif (claim := outcome.model_copy(update={"text": unmask(outcome.text)})) not in checked.claims:
                checked.claims.append(claim)
        # What somebody wrote about test results never leads an answer, nor stands in for what was computed.
        unchecked = [claim for claim in checked.claims if UNCHECKED in claim.text]
        checked.claims = [claim for claim in checked.claims if claim not in unchecked]
        if checked.facts or all(hearsay.retrieves(support.evidence) for support in self._shown.values()):
            checked.claims += unchecked
        return checked

    def repeats(self, claims: Sequence[Claim], sentence: str, *, wholly: bool = False) -> bool:
        """Whether the claims carry a finding's sentence: its first or every figure, and a name it picks."""
        said, sentence = map(self._wordy.mask, (" ".join(claim.text for claim in claims), sentence))
        subject = set().union(*(support.subject for support in self._shown.values()))
        lead = self._reader.numbers(sentence)[: None if wholly else 1]
        names = self._reader.names(sentence) - subject
        figures = self._reader.numbers(said)
        has_figure = all(any(abs(a.value - b.value) <= a.slack for b in figures) for a in lead)
        has_name = not names or bool(names & self._reader.names(said))
        return (has_figure and has_name and bool(lead or names)) or sentence.rstrip(".") in said

    def _narrowed(
        self, supports: dict[str, Support], narrow: Callable[[Evidence], Evidence]
    ) -> dict[str, Support]:
        return {
            name: support
            if (less := narrow(support.evidence)) == support.evidence
            else Support(less, self._reader)
            for name, support in supports.items()
        }

    def _sort(self, text: str, cited: list[str]) -> Claim | str:
        if len(text) > LONGEST_SENTENCE or re.search(r"://|\]\(|<\w|[{}]", text):
            return "it is not a plain sentence"
        if missing := [name for name in cited if name not in self._shown]:
            return f"there is no evidence {missing[0]}"
        labelled = re.match(r"(?i)(hypothesis|my guess|general knowledge)\W+", text)
        text = text[labelled.end() :] if labelled else text
        problem = "it cites no evidence"
        # Small models put the label on plain facts too.
        if not labelled or self._reader.numbers(text):
            # A sentence that forgot its citation may still be true of one piece of evidence.
            choices = [cited] if cited else [[name] for name in self._shown]
            for ids in choices:
                if (found := self._fault(text, [self._computed[name] for name in ids])) is None:
                    return Claim(text=text, evidence=ids)
                problem = found
            for ids in choices:
                if isinstance(outcome := self._second_hand(text, ids), Claim):
                    return outcome
                problem = outcome or problem
        if labelled or cue("hedge").search(text):
            return self._hypothesis(text)
        return problem

    def _second_hand(self, text: str, ids: list[str]) -> Claim | str | None:
        """A sentence that rests on what somebody wrote, with whose words they are, or why it is not kept."""
        shown, written = ([supports[name] for name in ids] for supports in (self._shown, self._written))
        if all(self._computed[name] is self._shown[name] for name in ids):
            return None
        verbatim = _repeats_a_sentence(text, shown)
        if not verbatim and (problem := self._fault(text, written)):
            # "There is no precedent for X" needs the query that found none.
            is_denial = cue("negation").search(text) and cue("searched").search(text)
            plain = not (self._reader.numbers(text) or cue("cause").search(text) or is_result(text))
            return (
                Claim(text=text, evidence=ids)
                if is_denial and plain and not self._fault(text, shown)
                else problem
            )

        said = [one for support in written for one in hearsay.statements(support.evidence)]
        named = [one for one in said if one.name and one.name.casefold() in text.casefold()]
        told = self._past_the_computed(text, ids)
        names = {*self._reader.names(told), *re.findall(r"\w+", told.casefold())}
        of_the_lab = any(name in self._lab_names for name in names)
        attributed = named or verbatim or cue("source").search(told)
        verdicts = judgements.stated_verdicts(told)
        # A job may well report failures and figures of a lot's units, but it cannot clear the lot.
        judges = verdicts & {"pass", "healthy"} if attributed else verdicts or self._reader.numbers(told)
        words = self._marks(told)
        nearest = max([*named, *said], key=lambda one: len(words & self._marks(one.text)), default=None)
        if not (is_result(told) or (of_the_lab and judges)):
            if nearest and not (named or verbatim or (attributed and not of_the_lab)):
                text = f"According to {nearest.origin}: {text}"
            return Claim(text=text, evidence=ids)
        if nearest is None or (of_the_lab and not attributed):
            return f"that is not a result, only words in {nearest.origin if nearest else 'the query'}"
        return Claim(text=f"In {nearest.origin} it says {quoted(nearest.text)}, {UNCHECKED}.", evidence=ids)

    def _past_the_computed(self, text: str, ids: list[str]) -> str:
        """The sentence without a start that code supports, as in "It yields 60 %, and job 7 found cracks"."""
        clauses = [clause.text for clause in self._reader.clauses(text)]
        computed = [self._computed[name] for name in ids]
        for end in range(len(clauses) - 1, 0, -1):
            start, rest = "".join(clauses[:end]), "".join(clauses[end:])
            if is_result(start) and cue("source").search(rest) and not self._fault(start, computed):
                return rest
        return text

    def _marks(self, text: str) -> set[object]:
        numbers = {number.value for number in self._reader.numbers(text)}
        return {*judgements.stems(text), *self._reader.names(text), *numbers}

    def _hypothesis(self, text: str) -> Claim | str:
        codes = [name for name in self._reader.names(text) if re.search(r"[\d_]", name)]
        if codes or self._reader.numbers(text):
            return "a hypothesis may hold no figures or identifiers"
        if cue("disposition").search(text):
            return "only the evidence can call for a disposition"
        clause = Clause(text, prose=text)
        with_verdicts = [support for support in self._shown.values() if support.evidence.finding.verdicts]
        problem = judgements.wrong_verdict(clause, with_verdicts, self._reader) if with_verdicts else None
        return problem or self._objection(text) or Claim(text=text, kind="hypothesis")

    def _fault(self, text: str, supports: list[Support]) -> str | None:
        """Why the sentence is not a fact of this evidence, if it is not."""
        if _repeats_a_sentence(text, supports):
            return None
        clauses = self._reader.clauses(text)
        if not any(clause.numbers or clause.names for clause in clauses) and len(text.split()) < 4:
            return "it states nothing"
        if MASKED.search(text) and not (cue("named").search(text) or self._reader.numbers(text)):
            return "it does not say what that is the name of"
        found = "\n".join(support.text for support in supports)
        if problem := self._strange_name(clauses, supports, found):
            return problem
        for position, clause in enumerate(clauses):
            if len(clause.names) > 1 and not all(support.pairs_up(clause.names) for support in supports):
                return "those names do not belong together in the evidence"
            column = None
            for number in clause.numbers:
                options = possible_owners(clauses, position, number)
                label = clause.prose + (
                    " first-pass" if supports[0].evidence.arguments.get("first_pass") else ""
                )
                cells = (support.find(number, owners, label) for support in supports for owners in options)
                if cell := next(filter(None, cells), None):
                    column = column or cell.column
                elif not (
                    self._was_asked(number.value)
                    and judgements.holds_as_threshold(number, options[0], supports)
                ):
                    owner = f" for {', '.join(sorted(options[0]))}" if options[0] else ""
                    return f"the evidence does not give {number.text}{owner} in that sense"
            if problem := (
                judgements.wrong_verdict(clause, supports, self._reader)
                or judgements.wrong_rank(clause, supports, column)
            ):
                return problem
        if cue("negation").search(text) and not any(clause.numbers for clause in clauses):
            return self._unsupported_denial(text, supports)
        return (
            judgements.wrong_comparison(text, clauses)
            or judgements.wrong_conclusion(text, supports, self._reader, self._root)
            or judgements.unsupported_opinion(clauses, supports)
            or judgements.unsupported_words(clauses, judgements.stems(f"{found} {self._question}"))
            or (self._objection(text) if cue("advice").search(text) else None)
        )

    def _strange_name(self, clauses: list[Clause], supports: list[Support], found: str) -> str | None:
        known = set().union(*(support.names for support in supports))
        asked = self._reader.names(self._question)
        words = set(re.findall(r"\w+", f"{found} {self._question}".casefold()))
        for clause in clauses:
            # A word in capitals, or a name from the question that is not one of the lab's, is just a word.
            clause.names -= {
                n for n in clause.names - known if n in asked | words and not self._is_lab_name(n)
            }
            plain = {word for word in re.findall(r"\w+", clause.prose.casefold()) if word in self._lab_names}
            if strange := (clause.names - known) | (plain - words - judgements.stems(" ".join(words))):
                return f"the evidence does not name {min(strange)}"
        return None

    def _unsupported_denial(self, text: str, supports: list[Support]) -> str | None:
        """Silence in the evidence is no proof of absence: a denial must repeat one that it makes."""
        said = judgements.stems(cue("negation").sub("", text))
        denials = [s for support in supports for s in support.sentences if cue("negation").search(s)]
        typed = any(support.evidence.finding.verdicts for support in supports) and judgements.stated_verdicts(
            text
        )
        if typed or any(len(said & judgements.stems(denial)) >= 0.6 * len(said) for denial in denials):
            return judgements.wrong_conclusion(text, supports, self._reader, self._root)
        return "the evidence does not deny that"

    def _objection(self, text: str) -> str | None:
        """Why the methods in a sentence would destroy evidence. A finding's own first step cannot."""
        if set(methods_named(self._root, text)) <= self._first_steps:
            return None
        return objection(self._root, self._findings, text)

    def _is_lab_name(self, name: str) -> bool:
        return name in self._lab_names or " " in name

    def _was_asked(self, value: float) -> bool:
        return any(number.value == value for number in self._reader.numbers(self._question))


def _plain_text(reply: str) -> str:
    """The reply without Markdown's headings, bullets and emphasis."""
    reply = re.sub(
        r"(?m)^\s*(#+ .*|[-*•] |\d+[.)] |((final )?answer|evidence|conclusion):)",
        "",
        reply[:40_000],
        flags=re.IGNORECASE,
    )
    return re.sub(r"\*\*|`", "", reply)


def _repeats_a_sentence(text: str, supports: Sequence[Support]) -> bool:
    return any(_folded(text) == _folded(sentence) for support in supports for sentence in support.sentences)


def _folded(text: str) -> str:
    return re.sub(r"\s+", "", text).casefold().rstrip(".")
