"""From the yield trend down to a lot, a wafer and a test."""

from collections import defaultdict

from fastapi import APIRouter, HTTPException, Request, Response

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Finding
from fabsleuth.core.wording import unknown
from fabsleuth.testdata.bins import BinKind
from fabsleuth.testdata.catalogue import Catalogue, catalogue
from fabsleuth.testdata.names import wafer_key
from fabsleuth.web.access import VIEWER, Opened
from fabsleuth.web.findings import finding_of
from fabsleuth.web.rendering import render
from fabsleuth.workspace import Workspace

MOST_SUGGESTED_TESTS = 2000

router = APIRouter(dependencies=VIEWER)


def overview(workspace: Workspace, product: str = "") -> tuple[Finding | None, ...]:
    """Each lot's yield, the trend and the yield limits. Too few lots have neither of the last two."""

    def attempt(name: str, **arguments: str) -> Finding | None:
        try:
            return finding_of(workspace, name, products=product or None, **arguments)
        except CannotAnswer:
            return None

    return attempt("yield_summary", by="lot"), attempt("yield_trend"), attempt("yield_limits")


@router.get("/yield")
def yield_page(request: Request, workspace: Opened, product: str = "") -> Response:
    loaded = catalogue(workspace.lab)
    return render(request, "yield.html", loaded=loaded, product=product, tests=_tests(loaded))


@router.get("/yield/lots")
def lots(request: Request, workspace: Opened, product: str = "") -> Response:
    summary, trend, limits = overview(workspace, product)
    flags: dict[tuple[str, str], list[str]] = defaultdict(list)
    standings: dict[tuple[str, str], str] = {}
    for row in limits.rows if limits else []:
        if row.get("standing") not in (None, "within"):
            key = row["lot"], row["stage"]
            flags[key].append("yield" if row["bin"] is None else f"bin {row['bin']}")
            if standings.get(key) != "hold":
                standings[key] = "hold" if row["standing"].startswith("past limit") else "review"
    for row in trend.rows if trend else []:
        for column, flag in (("out_of_control", "out of control"), ("change_point", "step")):
            if row.get(column) and "lot" in row:
                flags[row["lot"], row["stage"]].append(flag)
    rows = [
        row
        | {"flags": flags[row["lot"], row["stage"]], "standing": standings.get((row["lot"], row["stage"]))}
        for row in (summary.rows if summary else [])
    ]
    rows.sort(key=lambda row: row.get("tested_at") or "", reverse=True)
    return render(request, "parts/lots.html", rows=rows, limits=limits, product=product)


@router.get("/lot")
def lot_page(request: Request, workspace: Opened, lot: str) -> Response:
    loaded = catalogue(workspace.lab)
    return render(request, "lot.html", lot=_spelt(loaded, lot), lots=loaded.lots)


@router.get("/wafer")
def wafer_page(
    request: Request,
    workspace: Opened,
    lot: str = "",
    wafer: str = "",
    stage: str = "",
    product: str = "",
    bin_kind: BinKind = "hard",
    first_pass: bool = False,
) -> Response:
    loaded = catalogue(workspace.lab)
    lot = lot and _spelt(loaded, lot)
    wafers = loaded.wafers.get(lot or None, [])
    same = (name for name in wafers if wafer_key(name, lot) == wafer_key(wafer, lot))
    wafer = wafer and next(same, wafer)
    scope = {"lots": lot, "wafers": wafer, "stage": stage, "products": product, "first_pass": first_pass}
    return render(
        request,
        "wafer.html",
        lot=lot,
        wafer=wafer,
        wafers=wafers,
        scope={name: value for name, value in scope.items() if value},
        bin_kind=bin_kind,
        tests=_tests(loaded),
    )


@router.get("/test")
def test_page(request: Request, workspace: Opened, test: str, lot: str = "", by: str = "") -> Response:
    loaded = catalogue(workspace.lab)
    return render(request, "test.html", test=test, lot=lot, by=by, lots=loaded.lots, tests=_tests(loaded))


def _spelt(loaded: Catalogue, lot: str) -> str:
    for known in loaded.lots:
        if known.casefold() == lot.strip().casefold():
            return known
    raise HTTPException(404, unknown("tested lot", lot, loaded.lots))


def _tests(loaded: Catalogue) -> list[str]:
    return list(dict.fromkeys(test.name or str(test.number) for test in loaded.tests[:MOST_SUGGESTED_TESTS]))
