"""Which methods must wait for which, so that no step destroys what another has yet to see."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from fabsleuth.diagnosis import knowledge_base
from fabsleuth.diagnosis.entries import Hazard, Method, in_sentence, names
from fabsleuth.diagnosis.knowledge_base import KnowledgeBase
from fabsleuth.diagnosis.ranking import Hypothesis, rank
from fabsleuth.diagnosis.reading import LONGEST_FINDINGS, Reading, read
from fabsleuth.diagnosis.sample import Sample, read_sample, recommended

# A mechanism is guarded while it has this share of the leader's probability.
_PLAUSIBLE = 0.2
_MOST_GUARDED = 5
_CUTS = {"xsection", "dyepry", "lap"}
_IMAGING = {"xray", "ct", *_CUTS}
OPENER = "decap"
_BARE_PARTS = {"wafer", "laser", "cmp", "reticle", "test_structure"}
_PACKAGED = {"plastic", "packaged"}


class Guard:
    """The rules that hold for one sample, given what is suspected and what has been done."""

    def __init__(
        self, base: KnowledgeBase, reading: Reading, hypotheses: Sequence[Hypothesis], sample: Sample
    ) -> None:
        self.base = base
        self.sample = sample
        self._signs = reading.present.keys()
        self._possible_signs = self._signs | reading.hinted.keys()
        floor = _PLAUSIBLE * hypotheses[0].probability if hypotheses else 0
        self.plausible = [h.mechanism for h in hypotheses[:_MOST_GUARDED] if h.probability >= floor]
        families = [base.families[mechanism.family] for mechanism in self.plausible]
        self.buried = next((family.buried for family in families if not family.artefact), True)
        self._skipped = {key for key in base.methods if families and all(key in f.skip for f in families)}
        done = [base.methods[key] for key in sample.done]
        self.cut = any(method.id in _CUTS for method in done)
        # Microscopy alone does not show that a package was opened: it may have looked at the outside.
        self.opened = any(
            m.access == "opens" or (m.access in ("inside", "layers") and m.id != "optical") for m in done
        )
        die_imaged = "die_level" in self._signs and any(method.access == "surface" for method in done)
        described = any(base.signs[sign].inside for sign in self._signs)
        self.seen_inside = not sample.said_sealed and (described or die_imaged or sample.said_exposed)
        self.delayered = any(m.id in ("delayer", "fib") or m.access == "layers" for m in done)
        self._examined = any((m.uses_sample and m.access != "outside") or m.id in _IMAGING for m in done)
        viewed = any(m.access == "surface" or (m.harm == "destroys" and m.access != "opens") for m in done)
        self.located = any(m.locates for m in done) or ((self.seen_inside or self.opened) and viewed)
        self._measured = any(base.signs[sign].kind == "electrical" for sign in self._signs)
        self.bare = (
            not _BARE_PARTS.isdisjoint(self._signs)
            and _PACKAGED.isdisjoint(self._signs)
            and not sample.said_sealed
        )
        self.exposed = self.opened or self.seen_inside or self.bare or self.cut

    def closed(self, done: Collection[str] = ()) -> bool:
        """Whether the suspected site is still hidden in a package, if those in `done` are done too."""
        return (
            self.buried
            and not self.exposed
            and not any(self.base.methods[key].access == "opens" for key in done)
        )

    def hazards(self, method: Method) -> list[Hazard]:
        suspected = {mechanism.id for mechanism in self.plausible}
        return [
            hazard
            for hazard in self.base.hazards.values()
            if method.id in hazard.methods
            and (
                not (hazard.mechanisms or hazard.signs)
                or suspected.intersection(hazard.mechanisms)
                or self._possible_signs.intersection(hazard.signs)
            )
        ]

    def replacement(self, method: Method) -> Method:
        """The method itself, or the gentler one that a hazard puts in its place."""
        others = [self.base.methods[hazard.instead] for hazard in self.hazards(method) if hazard.instead]
        return next((other for other in others if other.available), method)

    def possible(self, method: Method) -> bool:
        """Whether the lab has the method, and it suits this part in its present state."""
        suspected = {part for mechanism in self.plausible for part in mechanism.found_in}
        fits = not method.only_for or not (suspected | self._signs).isdisjoint(method.only_for)
        return method.available and fits and not (method.access == "unopened" and self.opened)

    def waits_for(self, method: Method, done: Collection[str] = ()) -> list[Method]:
        """The methods that must come before this one, if those in `done` are done too."""
        keys = [key for key in method.after if self._still_matters(self.base.methods[key], method)]
        keys += [key for hazard in self.hazards(method) for key in hazard.until]
        covered = self.covered(done)
        waiting = [self.base.methods[key] for key in dict.fromkeys(keys) if key not in covered]
        return [other for other in waiting if self.possible(other)]

    def covered(self, done: Iterable[str] = ()) -> set[str]:
        """The methods that are done, or that one which is done stands in for."""
        return {
            each for key in (*self.sample.done, *done) for each in (key, *self.base.methods[key].counts_as)
        }

    def _still_matters(self, earlier: Method, method: Method) -> bool:
        if earlier.id in self._skipped or not self._signs.isdisjoint(earlier.not_for):
            return False
        if (earlier.locates or earlier.id == "optical") and self.located:
            return False
        # No lab images a part that it has not looked at.
        if earlier.id == "visual" and self._examined:
            return False
        # A known electrical failure is enough for a cut. Opening needs curves to compare afterwards.
        if earlier.id == "curve" and self._measured and method.id in _CUTS:
            return False
        # A view inside shows that some unit is open, but one that is still to be opened is another.
        opened = self.opened or (self.seen_inside and method.access != "opens")
        return not (opened and earlier.access in ("outside", "unopened"))

    def objection(self, method: Method, done: Collection[str] = ()) -> str | None:
        """Why the method must not be done now, if it must not."""
        hazards = self.hazards(method)
        gentler = self.replacement(method)
        if never := next((h for h in hazards if not (h.until or h.instead)), None):
            return f"{method.short_name} must not be done: {never.why}."
        if method.access in ("inside", "layers") and self.closed(done):
            opener = self.replacement(self.base.methods[OPENER])
            if found := self.objection(opener, done):
                return f"{method.short_name} needs the package opened, and {in_sentence(found)}"
        waiting = self.waits_for(method, done)
        if not waiting and gentler is method:
            return None
        keys = {other.id for other in waiting}
        reasons = [h.why for h in hazards if keys.intersection(h.until) or h.instead == gentler.id]
        reasons = reasons or [f"it {method.destroys or 'rules out other methods'}"]
        advice = [f"It must wait for {names(waiting)}."] if waiting else []
        advice += [f"Use {names([gentler])} in its place."] if gentler is not method else []
        return f"{method.short_name} must not be done now: {'; '.join(reasons)}. {' '.join(advice)}"

    def first_objection(self, methods: Iterable[str], done: Collection[str] = ()) -> str | None:
        """The objection to doing these methods in this order, after those in `done`."""
        earlier = list(done)
        for key in methods:
            if found := self.objection(self.base.methods[key], earlier):
                return found
            earlier.append(key)
        return None


def objection(root: Path, findings: str, recommendation: str) -> str | None:
    """Why the methods that a sentence recommends must not be done now, or None if they may be."""
    base = knowledge_base.load(root)
    methods = recommended(base, recommendation)
    if not methods:
        return None
    reading = read(base, findings[:LONGEST_FINDINGS])
    return Guard(base, reading, rank(base, reading), read_sample(base, reading)).first_objection(methods)
