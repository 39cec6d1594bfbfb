"""The entries of the knowledge base, as its TOML files hold them."""

from typing import Literal

from pydantic import Field

from fabsleuth.core.settings import Section


class Entry(Section):
    """`edited_in` names the workspace's file that added or changed the entry."""

    id: str
    edited_in: str = ""


class Sign(Entry):
    """Something that findings can report: a kind of part, a stress, a symptom or a physical observation."""

    label: str
    kind: Literal["part", "stress", "electrical", "pattern", "physical"] = "physical"
    phrases: list[str] = Field(min_length=1)
    implies: list[str] = []
    excludes: list[str] = []


class Family(Entry):
    """`buried` failures lie inside a package. `skip` lists the methods that nothing need wait for."""

    label: str
    buried: bool = False
    artefact: bool = False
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
    found_in: list[str] = []
    hallmarks: list[str] = Field(min_length=1)
    signs: list[str] = []
    stresses: list[str] = []
    against: list[str] = []
    root_causes: list[str] = []
    confirm: list[str] = Field(min_length=1)


class Method(Named):
    """An analysis method.

    Attributes:
        access: What it works on: the `outside`, an `unopened` package, any exposed site (`surface`), the
            `inside` of an opened package, or the `layers` of a delayered die. `opens` opens the package.
        after: The methods that it rules out, and so waits for.
        counts_as: Methods that need not be waited for once this one is done.
    """

    phrases: list[str] = Field(min_length=1)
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
    uses_sample: bool = True
    available: bool = True


class Hazard(Entry):
    """A harm that depends on what the failure may be. `instead` is the method to use in its place."""

    methods: list[str] = Field(min_length=1)
    mechanisms: list[str] = []
    signs: list[str] = []
    why: str
    until: list[str] = []
    instead: str | None = None
