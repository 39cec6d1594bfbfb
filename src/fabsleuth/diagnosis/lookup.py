"""Looking up a mechanism, a method, or what to expect of a part or a stress."""

from collections.abc import Sequence

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Finding
from fabsleuth.core.wording import listing
from fabsleuth.diagnosis.entries import Mechanism, Method, Term, in_sentence, names
from fabsleuth.diagnosis.knowledge_base import KnowledgeBase
from fabsleuth.diagnosis.phrases import Match, longest
from fabsleuth.diagnosis.reading import read
from fabsleuth.diagnosis.results import MODEL_WRITTEN, sources

_MOST_ENTRIES = 4
_MOST_MODES = 10

Described = Mechanism | Method | Term


def describe(base: KnowledgeBase, query: str) -> Finding:
    """The entries that the query names, or else the mechanisms of which it names a hallmark."""
    reading = read(base, query)
    named: dict[Match, Described] = {}
    named |= {match: base.terms[match.key] for match in base.term_phrases.find(reading.words)}
    named |= {match: base.methods[match.key] for match in base.method_phrases.find(reading.words)}
    named |= {match: base.mechanisms[match.key] for match in base.mechanism_phrases.find(reading.words)}
    matches = sorted(longest(list(named)), key=lambda match: match.places)
    entries = list({named[match].name: named[match] for match in matches}.values())[:_MOST_ENTRIES]
    if entries:
        opening = " ".join(_definition(entry) for entry in entries[:2])
        details = [_definition(entry) for entry in entries[2:]]
    else:
        seen = [sign for sign in reading.present if base.signs[sign].kind in ("physical", "electrical")]
        related = [m for m in base.mechanisms.values() if set(m.hallmarks).intersection(seen)]
        entries = [*sorted(related, key=lambda mechanism: -mechanism.commonness)[:_MOST_ENTRIES]]
        if not entries:
            raise CannotAnswer(
                f'The knowledge base has no mechanism, method or term that "{query[:200]}" names.'
            )
        opening = f"The knowledge base has no entry of that name. It has related ones: {names(entries)}."
        details = [_definition(entry) for entry in entries]
    rows = []
    for entry in entries:
        if isinstance(entry, Term):
            rows.append({"term": entry.name, "description": entry.description})
            continue
        if isinstance(entry, Mechanism):
            head, facts = (
                {"mechanism": entry.name, "description": entry.description},
                _mechanism_facts(base, entry),
            )
        else:
            head, facts = {"method": entry.name, "reveals": entry.reveals}, _method_facts(base, entry)
        rows.append(head | facts)
        said = [f"{title.replace('_', ' ').capitalize()}: {text}." for title, text in facts.items() if text]
        details.append("\n".join([f"{entry.short_name}", *said]))
    return Finding(
        summary="\n\n".join([opening, *details]), rows=rows, sources=sources(entries), caveats=[MODEL_WRITTEN]
    )


def _definition(entry: Described) -> str:
    if not isinstance(entry, Method):
        return f"{entry.name}: {in_sentence(entry.description)}"
    harm = f"It {entry.destroys}." if entry.destroys else "It is non-destructive."
    return f"{entry.name} shows {in_sentence(entry.reveals)}. {harm}"


def _labels(base: KnowledgeBase, signs: Sequence[str]) -> str:
    return "; ".join(base.signs[sign].label for sign in signs)


def _mechanism_facts(base: KnowledgeBase, mechanism: Mechanism) -> dict[str, str]:
    signs = [*mechanism.hallmarks, *mechanism.signs, *mechanism.stresses]
    return {
        "how_it_presents": mechanism.presents.rstrip("."),
        "signs": _labels(base, [s for s in signs if base.signs[s].kind not in ("part", "stress")][:8]),
        "stresses": _labels(base, [sign for sign in signs if base.signs[sign].kind == "stress"]),
        "counter_signs": _labels(base, mechanism.against),
        "usual_root_causes": "; ".join(mechanism.root_causes),
        "confirmed_by": names(base.methods[key] for key in mechanism.confirm),
    }


def _method_facts(base: KnowledgeBase, method: Method) -> dict[str, str]:
    confirmed = [m for m in base.mechanisms.values() if method.id in m.confirm]
    confirmed.sort(key=lambda mechanism: (mechanism.confirm.index(method.id), -mechanism.commonness))
    return {
        "needs": in_sentence(method.needs),
        "cost": f"{method.cost} on a scale of 1 to 5",
        "comes_after": names(base.methods[key] for key in method.after),
        "cautions": "; ".join(hazard.why for hazard in base.hazards.values() if method.id in hazard.methods),
        "helps_to_confirm": names(confirmed[:5]),
    }


def expected(base: KnowledgeBase, query: str) -> Finding:
    """The mechanisms to expect of the parts, stresses and symptoms that the query names."""
    reading = read(base, query)
    asked = [sign for sign in reading.present if base.signs[sign].kind != "context"]
    parts = {sign for sign in asked if base.signs[sign].kind == "part"}
    scored = []
    for mechanism in base.mechanisms.values():
        family = base.families[mechanism.family]
        close = {*mechanism.found_in, *mechanism.hallmarks}.intersection(asked)
        fitting = close | {*mechanism.signs, *mechanism.stresses}.intersection(asked)
        # A mechanism that is tied to no kind of part can strike any semiconductor package.
        general = family.buried and not mechanism.found_in and bool(parts & {"plastic", "ic", "bga"})
        other_part = bool(mechanism.found_in) and parts.isdisjoint(mechanism.found_in)
        excluded = parts.intersection([*mechanism.against, *family.unlikely_in]) or (parts and other_part)
        if (
            mechanism.commonness
            and not excluded
            and (fitting - parts if set(asked) - parts else fitting or general)
        ):
            weight = 2 * len(fitting) + 2 * len(close) + mechanism.commonness + family.buried - 3 * other_part
            scored.append((weight, mechanism))
    listed = [mechanism for _, mechanism in sorted(scored, key=lambda pair: -pair[0])[:_MOST_MODES]]
    if not listed:
        raise CannotAnswer(
            f'The knowledge base has no failure modes for "{query[:200]}". '
            "Name a kind of package or part, or a stress such as temperature cycling."
        )
    rows = []
    for mechanism in listed:
        modes = [s for s in (*mechanism.hallmarks, *mechanism.signs) if base.signs[s].kind == "electrical"]
        facts = _mechanism_facts(base, mechanism)
        rows.append({"mechanism": mechanism.name, "failure_modes": _labels(base, modes[:3]), **facts})
    subject = listing(base.signs[sign].label for sign in asked)
    lines = [f"{row['mechanism']}: {row['failure_modes'] or row['signs']}." for row in rows]
    return Finding(
        summary=f"For {subject}, expect chiefly {names(listed[:5])}.\n\nHow each shows:\n" + "\n".join(lines),
        rows=rows,
        sources=sources(listed),
        scope=subject,
        caveats=[f"{MODEL_WRITTEN} The order is by fit and general commonness, not by this lab's jobs."],
    )
