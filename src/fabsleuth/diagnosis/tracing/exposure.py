"""The other dies and lots at risk from a return: those with its signature at test, and its relatives."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from fabsleuth.core import wording
from fabsleuth.core.finding import Row, Source
from fabsleuth.diagnosis.tracing.origin import Lineage, Origin
from fabsleuth.diagnosis.tracing.standing import Peers
from fabsleuth.testdata.bins import test_label
from fabsleuth.testdata.groupings import stage_name
from fabsleuth.testdata.names import lot_key
from fabsleuth.testdata.outliers.part_average import FEWEST_PEERS
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select
from fabsleuth.testdata.settings import analysis_settings

_ALIKE = f"""
    WITH readings AS (
        SELECT p.part_id, lot, wafer, wafer_key, x, y, chip_id, serial, CAST(value AS DOUBLE) AS value,
               dense_rank() OVER (ORDER BY {{peers}}, stage, pin, occurrence) AS population
        FROM results r JOIN parts p ON p.part_id = r.part_id
        WHERE test_id = $test_id AND value IS NOT NULL AND is_final AND p.passed
          AND product IS NOT DISTINCT FROM $product AND stage = $stage),
    spread AS (
        SELECT population, quantile_cont(value, [0.25, 0.5, 0.75]) AS q FROM readings
        GROUP BY population HAVING count(*) >= {FEWEST_PEERS}),
    judged AS (
        SELECT *, (value - q[2]) * $iqr_per_sigma / (q[3] - q[1]) AS sigmas
        FROM readings JOIN spread USING (population) WHERE q[3] > q[1])
    SELECT part_id, lot, wafer, x, y, chip_id, serial, max_by(value, abs(sigmas)) AS value,
           max_by(sigmas, abs(sigmas)) AS robust_sigmas
    FROM judged WHERE CASE WHEN $side = 0 THEN abs(sigmas) ELSE $side * sigmas END >= $bound
    GROUP BY part_id, lot, wafer, x, y, chip_id, serial ORDER BY abs(robust_sigmas) DESC, part_id
"""


@dataclass(frozen=True)
class Signature:
    """Good dies of a product at a stage that read `bound` robust sigmas or more from their peers' median.

    Attributes:
        test: A row with `test_id`, `test` and `number`.
        side: 1 above, -1 below, 0 either.
    """

    product: str | None
    stage: str
    test: Row
    side: int
    bound: float
    peers: Peers

    def __str__(self) -> str:
        side = {1: "above", -1: "below", 0: "from"}[self.side]
        label = test_label(self.test | {"pin": None})
        return f"{label} at least {self.bound:.3g} robust sigmas {side} the {self.peers}'s median"


@dataclass(frozen=True)
class Exposure:
    """`dies` have a signature, the returned ones aside. `lots` has a row a lot, the nearest first."""

    signatures: list[Signature]
    dies: list[Row]
    lots: list[Row]
    sources: list[Source]

    @property
    def related(self) -> list[Row]:
        return [row for row in self.lots if row["related"]]


def exposure(lineage: Lineage, origins: Sequence[Origin], signatures: Sequence[Signature]) -> Exposure:
    lab = lineage.lab
    returned = {record.part["part_id"] for origin in origins for record in origin.records}
    dies: dict[int, Row] = {}
    sources: list[Source] = []
    for signature in signatures:
        products = [signature.product] if signature.product else []
        selection = select(lab, Scope(products=products, stage=signature.stage))
        sources += selection.sources()
        query = _ALIKE.format(peers="lot, wafer_key" if signature.peers == "wafer" else "lot")
        iqr_per_sigma = analysis_settings(lab).pat_iqr_per_sigma
        params = vars(signature) | {"test_id": signature.test["test_id"], "iqr_per_sigma": iqr_per_sigma}
        for die in selection.rows(query, **params):
            if die["part_id"] not in returned:
                dies.setdefault(die["part_id"], die | {"test": signature.test["test"]})
    units = lineage.units_of(list(dies.values()))
    for part_id, die in dies.items():
        matched = units.get(part_id, [])
        die["final_lot"] = matched[-1]["lot"] if matched else None
        die["passed_final"] = all(unit["passed"] for unit in matched) if matched else None
    lots = _lots(lineage, origins, list(dies.values()), counted=bool(signatures))
    return Exposure(list(signatures), list(dies.values()), lots, sources)


def _lots(lineage: Lineage, origins: Sequence[Origin], dies: list[Row], counted: bool) -> list[Row]:
    reasons = _relatives(lineage, origins)
    alike = Counter(lot_key(die["lot"]) for die in dies if die["lot"])
    others = {key: (lineage.loaded[key], "same signature at test") for key, _ in alike.most_common()}
    listed = reasons | {key: entry for key, entry in others.items() if key not in reasons}
    alike.update(lot_key(die["final_lot"]) for die in dies if die["final_lot"] not in (None, die["lot"]))
    good: dict[str, int] = {}
    if tested := [lineage.loaded[key] for key in listed if key in lineage.loaded]:
        # Of a lot that was tested at several stages, the last one says how much went on.
        query = """SELECT lot, max_by(good, coalesce(epoch(last), 0)) AS good
                   FROM (SELECT lot, count(*) FILTER (WHERE is_final AND passed) AS good,
                                max(tested_at) AS last FROM parts GROUP BY lot, stage) GROUP BY lot"""
        good = {lot_key(r["lot"]): r["good"] for r in select(lineage.lab, Scope(lots=tested)).rows(query)}
    return [
        {
            "lot": lineage.loaded.get(key, lot),
            "reason": reason,
            "good_dies": good.get(key),
            "dies_with_signature": alike[key] if counted and key in good else None,
            "later_lots": wording.listing(relative.lot for relative in lineage.later(lot)),
            "related": key in reasons,
        }
        for key, (lot, reason) in listed.items()
    ]


def _relatives(lineage: Lineage, origins: Sequence[Origin]) -> dict[str, tuple[str, str]]:
    """The units' own lots, the lots that those came from, and all else that was made from either."""
    found: dict[str, tuple[str, str]] = {}

    def add(lot: str, reason: str) -> None:
        found.setdefault(lot_key(lot), (lot, reason))

    for origin in origins:
        for part in (record.part for record in origin.records if record.part["lot"]):
            add(part["lot"], f"the unit's lot at {stage_name(part['stage'])}")
        if origin.sample.lot:
            add(origin.sample.lot, "the lot named with the unit")
    # Once the die is known, the other lots that were merged into its assembly lot are not its source.
    starts = [(o.records[0].part["lot"] if o.records else o.sample.lot) for o in origins]
    roots = list(dict.fromkeys(filter(None, starts)))
    for lot in list(roots):
        for relative in lineage.earlier(lot):
            add(relative.lot, f"lot {lot} came from it")
            roots.append(relative.lot)
    for lot in roots:
        for relative in lineage.later(lot):
            add(relative.lot, f"made from lot {lot}" + (f" ({relative.kind})" if relative.kind else ""))
    return found
