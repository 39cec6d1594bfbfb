"""Sorts a model's sentences into facts that the evidence supports, labelled hypotheses, and failures."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fabsleuth.agent.verify import judgements
from fabsleuth.agent.verify.reading import Clause, Reader, citations, cue, sentences, without_citations
from fabsleuth.agent.verify.support import Support, phrases, possible_owners
from fabsleuth.core.run import Claim, Evidence
from fabsleuth.diagnosis.knowledge_base import methods_named
from fabsleuth.diagnosis.safety import objection

MOST_SENTENCES = 40
LONGEST_SENTENCE = 1000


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
        self._question = question
        self._root = root
        self._findings = " ".join(
            [question, *(item.finding.summary for item in evidence if item.tool == "get_job")]
        )
        self._first_steps = {step for item in evidence for step in item.finding.steps[:1]}
        self._lab_names = lab_names
        self._reader = Reader(phrases(evidence))
        self._supports = {item.id: Support(item, self._reader) for item in evidence}

    def check(self, reply: str) -> Checked:
        checked = Checked()
        for written in list(dict.fromkeys(sentences(_plain_text(reply))))[:MOST_SENTENCES]:
            outcome = self._sort(without_citations(written), citations(written))
            if isinstance(outcome, str):
                checked.failures[written] = outcome
            elif outcome not in checked.claims:
                checked.claims.append(outcome)
        return checked

    def repeats(self, claims: Sequence[Claim], sentence: str, *, wholly: bool = False) -> bool:
        """Whether the claims carry a finding's sentence: its first or every figure, and a name it picks."""
        said = " ".join(claim.text for claim in claims)
        subject = set().union(*(support.subject for support in self._supports.values()))
        lead = self._reader.numbers(sentence)[: None if wholly else 1]
        names = self._reader.names(sentence) - subject
        figures = self._reader.numbers(said)
        has_figure = all(any(abs(a.value - b.value) <= a.slack for b in figures) for a in lead)
        has_name = not names or bool(names & self._reader.names(said))
        return (has_figure and has_name and bool(lead or names)) or sentence.rstrip(".") in said

    def _sort(self, text: str, cited: list[str]) -> Claim | str:
        if len(text) > LONGEST_SENTENCE or re.search(r"://|\]\(|<\w|[{}]", text):
            return "it is not a plain sentence"
        if missing := [name for name in cited if name not in self._supports]:
            return f"there is no evidence {missing[0]}"
        labelled = re.match(r"(?i)(hypothesis|my guess|general knowledge)\W+", text)
        text = text[labelled.end() :] if labelled else text
        problem = "it cites no evidence"
        # Small models put the label on plain facts too.
        if not labelled or self._reader.numbers(text):
            # A sentence that forgot its citation may still be true of one piece of evidence.
            for ids in [cited] if cited else [[name] for name in self._supports]:
                found = self._fault(text, [self._supports[name] for name in ids])
                if found is None:
                    return Claim(text=text, evidence=ids)
                problem = found
        if labelled or cue("hedge").search(text):
            return self._hypothesis(text)
        return problem

    def _hypothesis(self, text: str) -> Claim | str:
        codes = [name for name in self._reader.names(text) if re.search(r"[\d_]", name)]
        if codes or self._reader.numbers(text):
            return "a hypothesis may hold no figures or identifiers"
        if cue("disposition").search(text):
            return "only the evidence can call for a disposition"
        clause = Clause(text, prose=text)
        with_verdicts = [support for support in self._supports.values() if support.evidence.finding.verdicts]
        problem = judgements.wrong_verdict(clause, with_verdicts, self._reader) if with_verdicts else None
        return problem or self._objection(text) or Claim(text=text, kind="hypothesis")

    def _fault(self, text: str, supports: list[Support]) -> str | None:
        """Why the sentence is not a fact of this evidence, if it is not."""
        if any(_folded(text) == _folded(sentence) for support in supports for sentence in support.sentences):
            return None
        clauses = self._reader.clauses(text)
        if not any(clause.numbers or clause.names for clause in clauses) and len(text.split()) < 4:
            return "it states nothing"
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
            judgements.wrong_conclusion(text, supports, self._reader, self._root)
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


def _folded(text: str) -> str:
    return re.sub(r"\s+", "", text).casefold().rstrip(".")
