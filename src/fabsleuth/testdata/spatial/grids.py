"""Wafer maps as grids of bins, for a viewer that draws every die."""

from contextlib import suppress

import numpy as np
from pydantic import BaseModel, Field

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.lab import Lab
from fabsleuth.testdata.bins import BinKind
from fabsleuth.testdata.cohorts import cohorts
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select
from fabsleuth.testdata.spatial.maps import WaferMap
from fabsleuth.testdata.spatial.study import Study, study

MOST_WAFERS = 200


class Outcome(BaseModel):
    bin: int = Field(description="-1 if it is not known.")
    label: str
    passed: bool
    dies: int


class Grid(BaseModel):
    lot: str | None
    wafer: str | None
    product: str | None
    stage: str | None
    dies: int
    yield_pct: float
    whole: bool = Field(description="Whether the dies fill a round wafer.")
    x: int = Field(description="The first column's x.")
    y: int = Field(description="The first row's y.")
    outcomes: list[Outcome]
    cells: list[list[int]] = Field(description="Rows of dies: 0 is no die, and n is the nth outcome.")


def wafer_grids(lab: Lab, scope: Scope, kind: BinKind = "hard", first_pass: bool = False) -> list[Grid]:
    """Every wafer in scope, at each stage that has die coordinates."""
    groups = cohorts(select(lab, scope), first_pass)
    if sum(cohort.wafers for cohort in groups) > MOST_WAFERS:
        raise CannotAnswer(f"At most {MOST_WAFERS} wafers are drawn at once. Name a lot or some wafers.")
    studies = []
    for cohort in groups:
        with suppress(CannotAnswer):
            studies.append(study(cohort, None, kind))
    return [_grid(wafer, of) for of in studies for wafer in of.maps]


def _grid(wafer: WaferMap, of: Study) -> Grid:
    codes, index, dies = np.unique(
        2 * wafer.bins(of.kind) + wafer.passed, return_inverse=True, return_counts=True
    )
    cells = wafer.grid().astype(np.int32)
    cells[wafer.y - wafer.y.min(), wafer.x - wafer.x.min()] = index + 1
    return Grid(
        lot=wafer.lot,
        wafer=wafer.wafer,
        product=wafer.product,
        stage=wafer.stage,
        dies=len(wafer.x),
        yield_pct=wafer.yield_pct,
        whole=wafer.limitation is None,
        x=int(wafer.x.min()),
        y=int(wafer.y.min()),
        outcomes=[
            Outcome(bin=code // 2, label=of.names.get(code // 2, "no bin"), passed=code % 2 == 1, dies=number)
            for code, number in zip(codes.tolist(), dies.tolist(), strict=True)
        ],
        cells=cells.tolist(),
    )
