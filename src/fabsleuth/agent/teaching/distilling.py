"""Distils the stored steps into functions. What was specified once is never changed."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any

import numpy as np
import sqlalchemy as sa
from filelock import FileLock
from pydantic import BaseModel, Field

from fabsleuth.agent.literals import DATA_AGENT, QUERY_TOOLS
from fabsleuth.agent.teaching import api
from fabsleuth.agent.teaching.api import Api, Kind, Parameter, Specification, Type, identifier
from fabsleuth.agent.teaching.likeness import content_words, stems, vectors, vocabulary
from fabsleuth.agent.workflows.library import library
from fabsleuth.core.errors import Unavailable, UsageError
from fabsleuth.core.tool import all_tools
from fabsleuth.lab import Lab
from fabsleuth.models.messages import tokens
from fabsleuth.models.prompts import prompt
from fabsleuth.store.database import now
from fabsleuth.store.tables.workflows import api_functions, api_steps, distillations

SMALL_GROUP = 3
SAME_FUNCTION = 0.7
NEAR_TOOL = 0.65
# The most that a model writes for one step, which a quarter of its window must hold for a whole batch.
_REPLY_TOKENS = 120
_MOST_A_BATCH = 25
Word = Annotated[str, Field(max_length=30)]


class Reading(BaseModel):
    overall_action: Word
    action: Word
    object: str = Field(max_length=60)
    attributes: list[Word] = Field(max_length=5)
    kind: Kind

    @property
    def gist(self) -> str:
        return f"{self.overall_action} {self.object}".casefold()


class Readings(BaseModel):
    steps: list[Reading]


class DesignedParameter(BaseModel):
    name: Word
    type: Type


class Design(BaseModel):
    name: str = Field(min_length=1, max_length=48)
    purpose: str = Field(max_length=120)
    parameters: list[DesignedParameter] = Field(max_length=5)


class Designs(BaseModel):
    steps: list[Design]


def distill(lab: Lab) -> Api:
    with FileLock(lab.root / "distilling.lock"):
        used = list(api.uses(lab))
        known = {row["text"] for row in lab.database.rows(sa.select(api_steps.c.text))}
        distiller = _Distiller(lab)
        new = {use.text: use for use in used if use.text not in known}
        readings = distiller.read(list(new))
        for text, reading in readings.items():
            # A step's call is surer than its words.
            reading.attributes += [name for name in new[text].arguments if name in vocabulary()["attributes"]]
            reading.kind = "Data" if new[text].tool in (*QUERY_TOOLS, DATA_AGENT) else reading.kind
        assigned = distiller.assign(readings)
        with lab.database.write() as connection:
            for added in distiller.added:
                specification = added.model_dump(exclude={"signature"})
                connection.execute(
                    api_functions.insert().values(name=added.name, specification=specification)
                )
            for text, reading in readings.items():
                row = {"text": text, "reading": reading.model_dump(), "function": assigned.get(text)}
                connection.execute(api_steps.insert().values(row))
            before = (
                connection.scalar(sa.select(distillations.c.steps).order_by(distillations.c.id.desc())) or 0
            )
            growth = {
                "steps_added": max(len(used) - before, len(readings)),
                "functions_added": len(distiller.added),
            }
            connection.execute(distillations.insert().values(made_at=now(), steps=len(used), **growth))
        distilled = api.current(lab)
        api.write_files(lab, distilled)
        return distilled


class _Distiller:
    """Works by a model while there is one that answers, and otherwise by vocabulary and clustering."""

    def __init__(self, lab: Lab) -> None:
        self.added: list[Specification] = []
        self._lab, self._chat = lab, lab.chat("distiller")
        self._functions = {function.name: function for function in api.specifications(lab)}
        embedder = library(lab).embedder
        self._vector = cache(lambda text: vectors(embedder, [text])[0])

    def read(self, texts: list[str]) -> dict[str, Reading]:
        readings: dict[str, Reading] = {}
        for batch in self._batches(texts, "Reading steps"):
            read = self._ask("distill_steps", [], batch, Readings)
            readings |= dict(zip(batch, read or map(_read_by_vocabulary, batch), strict=True))
        return readings

    def assign(self, readings: dict[str, Reading]) -> dict[str, str]:
        """The function of each Analysis and Output step."""
        assigned = {}
        for group in _groups(readings):
            for batch in self._batches(group, "Specifying functions"):
                existing = self._existing([readings[text] for text in batch])
                designs = self._ask("distill_functions", existing, batch, Designs)
                for number, text in enumerate(batch):
                    reading = readings[text]
                    alike = (
                        other for other in map(readings.__getitem__, group) if self._alike(reading, other)
                    )
                    assigned[text] = (
                        self._designed(reading, designs[number])
                        if designs
                        else self._clustered(reading, alike)
                    )
        return assigned

    def _existing(self, readings: list[Reading]) -> list[str]:
        """The functions nearest to these steps, as many as fit an eighth of the window."""
        if self._chat is None:
            return []
        gists = np.array([self._vector(reading.gist) for reading in readings])
        ranked = sorted(self._functions.values(), key=lambda known: -(gists @ self._vector(known.like)).max())
        lines = [f"Existing: {known.name}({', '.join(p.name for p in known.parameters)})" for known in ranked]
        fitting = np.cumsum([tokens(line) for line in lines]) <= self._chat.endpoint.window // 8
        return lines[: int(fitting.sum())]

    def _designed(self, reading: Reading, design: Design) -> str:
        name = identifier(design.name, all_tools())
        if name not in self._functions:
            parameters = {identifier(given.name, ()): given.type for given in design.parameters}
            self._add(name, reading, " ".join(design.purpose.split()) or reading.gist, parameters)
        return name

    def _clustered(self, reading: Reading, alike: Iterator[Reading]) -> str:
        """The nearest function with this action, or a new one with the attributes of all steps like this."""
        scores = {
            known.name: self._vector(known.like) @ self._vector(reading.gist)
            for known in self._functions.values()
            if known.action == reading.overall_action.casefold()
        }
        if scores and max(scores.values()) >= SAME_FUNCTION:
            return max(scores, key=scores.__getitem__)
        wanted = {attribute for other in alike for attribute in other.attributes}
        known = vocabulary()["attributes"]
        parameters = {name: about["type"] for name, about in known.items() if name in wanted}
        parameters |= {identifier(name, ()): "str" for name in sorted(wanted - known.keys())}
        name = identifier(reading.gist, {*all_tools(), *self._functions})
        self._add(name, reading, f"{reading.gist.strip().capitalize()}.", parameters)
        return name

    def _alike(self, first: Reading, second: Reading) -> bool:
        return bool(self._vector(first.gist) @ self._vector(second.gist) >= SAME_FUNCTION)

    def _add(self, name: str, reading: Reading, purpose: str, parameters: dict[str, Any]) -> None:
        scores = {
            tool.name: max(self._vector(text) @ self._vector(reading.gist) for text in about)
            for tool in all_tools().values()
            if (about := (tool.headline, tool.name.replace("_", " ")))
        }
        near = max(scores, key=scores.__getitem__)
        # Tools compute and draw. One on the same subject does not also send or file its result.
        delivers = reading.kind == "Output" and reading.overall_action.casefold() != "plot"
        self._functions[name] = Specification(
            name=name,
            kind=reading.kind,
            action=reading.overall_action.casefold(),
            purpose=purpose,
            parameters=[Parameter(name=key, type=kind) for key, kind in parameters.items()],
            like=reading.gist,
            near_tool=near if scores[near] >= NEAR_TOOL and not delivers else None,
        )
        self.added.append(self._functions[name])

    def _batches(self, texts: list[str], what: str) -> Iterator[list[str]]:
        size = (
            min(_MOST_A_BATCH, self._chat.endpoint.window // 4 // _REPLY_TOKENS) if self._chat else len(texts)
        )
        for start in range(0, len(texts), max(size, 1)):
            self._lab.progress(what, start, len(texts))
            yield texts[start : start + size]

    def _ask(self, name: str, lines: list[str], batch: list[str], shape: type[Readings | Designs]) -> Any:
        """The model's entry for each step, or None without a model that gives them."""
        if self._chat is None:
            return None

        def check(reply: Any) -> None:
            if len(reply.steps) != len(batch):
                raise UsageError(f"Give exactly {len(batch)} entries, one for each step.")

        schema = shape.model_json_schema()
        schema["properties"]["steps"] |= {"minItems": len(batch), "maxItems": len(batch)}
        asked = "\n".join([*lines, *(f"{number}. {text}" for number, text in enumerate(batch, 1))])
        try:
            return self._chat.ask(
                prompt(self._lab.root, name), asked, shape, check=check, schema=schema
            ).steps
        except Unavailable as error:
            self._lab.notice(f"{error} The rest was distilled by clustering.")
            self._chat = None
            return None


def _groups(readings: dict[str, Reading]) -> list[list[str]]:
    """The Analysis and Output steps by their overall action, with each kind's small groups pooled."""
    by_action: dict[tuple[str, str], list[str]] = defaultdict(list)
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for text, reading in readings.items():
        if reading.kind != "Data":
            by_action[reading.kind, reading.overall_action.casefold()].append(text)
    for (kind, action), texts in by_action.items():
        groups[kind, action if len(texts) >= SMALL_GROUP else ""] += texts
    return list(groups.values())


def _read_by_vocabulary(text: str) -> Reading:
    words, verbs = re.findall(r"[^\W_]+", text.casefold()), _verbs()
    # A step starts with its verb, or else is a noun phrase such as "Yield by wafer".
    action = next((word for word in words[:2] if word in verbs), "")
    kind, overall = verbs.get(action, verbs["calculate"])
    ends = rf"(?i)[:;,.(]|\b(?:{'|'.join(vocabulary()['after_an_object'].split())})\b"
    rest = re.sub(rf"(?i)^.*?\b{action}\b", "", text, count=1) if action else text
    phrases = (content_words(re.sub(r"\S*\d\S*|<\w+>", " ", part)) for part in re.split(ends, rest))
    found = set(stems(re.sub(r"[<>]", " ", text)))
    attributes = [
        name for name, about in vocabulary()["attributes"].items() if found & set(stems(about["words"]))
    ]
    return Reading(
        overall_action=overall,
        action=action or overall,
        object=" ".join(next(filter(None, phrases), [])[:4])[:60],
        attributes=attributes[:5],
        kind=kind,
    )


@cache
def _verbs() -> dict[str, tuple[Kind, str]]:
    return {
        verb: (kind, overall)
        for kind, actions in vocabulary()["actions"].items()
        for overall, verbs in actions.items()
        for verb in verbs.split()
    }
