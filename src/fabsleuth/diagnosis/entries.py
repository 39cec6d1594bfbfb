"""The entries of the knowledge base, as its TOML files hold them."""

from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from fabsleuth.core.settings import Section
from fabsleuth.core.wording import listing


class Entry(Section):
    """`edited_in` names the workspace's file that added or changed the entry."""

    id: str
    edited_in: str = ""


class Sign(Entry):
    """Something that findings can report: a kind of part, a stress, a symptom or a physical observation.

    One that is `inside` can be seen only once the package is open. A `context` only tells which
    family of mechanisms a text is about.
    """

    label: str
    kind: Literal["context", "part", "stress", "electrical", "pattern", "physical"] = "physical"
    phrases: list[str] = Field(min_length=1)
    implies: list[str] = []
    excludes: list[str] = []
    inside: bool = False


class Family(Entry):
    """`buried` failures lie inside a package. `skip` lists the methods that nothing need wait for."""

    label: str
    buried: bool = False
    artefact: bool = False
    likely_in: list[str] = []
    unlikely_in: list[str] = []
    skip: list[str] = []


class Named(Entry):
    name: str = Field(min_length=1)

    @property
    def short_name(self) -> str:
        """The name without the alternatives in its last brackets."""
        return self.name.rpartition(" (")[0] if self.name.endswith(")") and " (" in self.name else self.name


class Mechanism(Named):
    family: str
    commonness: float = Field(2, ge=0, le=10)
    aliases: list[str] = []
    description: str
    presents: str = ""
    found_in: list[str] = []
    hallmarks: list[str] = Field(min_length=1)
    signs: list[str] = []
    stresses: list[str] = []
    against: list[str] = []
    root_causes: list[str] = []
    confirm: list[str] = Field(min_length=1)


class Term(Named):
    phrases: list[str] = Field(min_length=1)
    description: str


class Method(Named):
    """An analysis method.

    Attributes:
        access: What it works on: the `outside`, an `unopened` package, any exposed site (`surface`), the
            `inside` of an opened package, or the `layers` of a delayered die. `opens` opens the package.
        acts: Everyday verbs for it. They count in advice and questions, but never as a record that it was
            done, as findings use the same words for what happened to the part.
        after: The methods that it rules out, and so waits for.
        counts_as: Methods that need not be waited for once this one is done.
        locates: Whether its use is to find the failing site.
    """

    phrases: list[str] = Field(min_length=1)
    acts: list[str] = []
    reveals: str
    needs: str
    cost: int = Field(ge=1, le=5)
    access: Literal["outside", "unopened", "surface", "opens", "inside", "layers"]
    harm: Literal["none", "alters", "destroys"] = "none"
    destroys: str = ""
    after: list[str] = []
    counts_as: list[str] = []
    only_for: list[str] = []
    not_for: list[str] = []
    locates: bool = False
    uses_sample: bool = True
    available: bool = True


class Purpose(Entry):
    """What `methods` are used to show, the best first.

    A `defect` is something to find, and a `question` something to learn about it. A `trait`, such as
    "with a laser", only favours methods that already fit.
    """

    label: str
    kind: Literal["defect", "question", "trait"] = "defect"
    phrases: list[str] = Field(min_length=1)
    methods: list[str] = Field(min_length=1)


class Hazard(Entry):
    """A harm that depends on what the failure may be. `instead` is the method to use in its place."""

    methods: list[str] = Field(min_length=1)
    mechanisms: list[str] = []
    signs: list[str] = []
    why: str
    until: list[str] = []
    instead: str | None = None


def in_sentence(text: str) -> str:
    """A name or sentence without its opening capital, unless that belongs to an abbreviation or a person."""
    first = text.partition(" ")[0]
    keep = (first != "A" and not first[1:].islower()) or first.startswith(("Kirkendall", "Auger", "X-"))
    return text if keep else text[0].lower() + text[1:]


def names(entries: Iterable[Named]) -> str:
    return listing(in_sentence(entry.short_name) for entry in entries)
