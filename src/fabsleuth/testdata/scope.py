"""Which test data an analysis covers."""

from datetime import date

from pydantic import Field

from fabsleuth.core.tool import ArgumentGroup


class Scope(ArgumentGroup):
    """Filters that every test-data tool shares. By default nothing is left out."""

    lots: list[str] = Field([], description="Lot ids.")
    wafers: list[str] = Field([], description='Wafers, as "3", "W03" or with the lot, as "A123/3".')
    products: list[str] = Field([], description="Products (part types).")
    stage: str | None = Field(None, description='"sort", "final", or a stage by its own name.')
    testers: list[str] = Field([], description="Tester names.")
    probe_cards: list[str] = Field([], description="Probe card ids.")
    load_boards: list[str] = Field([], description="Load board ids.")
    facilities: list[str] = Field([], description="Test houses.")
    sites: list[int] = Field([], description="Test site numbers.")
    temperatures: list[float] = Field([], description="Test temperatures in °C.")
    modes: list[str] = Field([], description='Run modes, such as "production" or "engineering".')
    revisions: list[str] = Field([], description="Test program revisions.")
    files: list[str] = Field([], description="Names of loaded files.")
    since: date | None = Field(None, description="First test date.")
    until: date | None = Field(None, description="Last test date.")
    last_lots: int | None = Field(None, ge=1, description="Only the N lots tested last.")
