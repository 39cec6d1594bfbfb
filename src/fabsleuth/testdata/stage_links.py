"""Which lots may hold the same units, so that matching sort to final test can leave all others unread."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from fabsleuth.lab import Lab
from fabsleuth.testdata.catalogue import catalogue
from fabsleuth.testdata.names import lot_key
from fabsleuth.testdata.selection import everything

# A long part id may be a chip id; a short one is a count.
SERIAL = "CASE WHEN length(serial) > 6 THEN upper(serial) END"
_SHARING_IDS = """
    WITH ids AS (SELECT DISTINCT lot, upper(chip_id) AS id FROM parts WHERE chip_id IS NOT NULL)
    SELECT DISTINCT a.lot, b.lot AS other FROM ids a JOIN ids b ON a.id = b.id
"""
_FINAL_IDS = f"""SELECT DISTINCT lot AS other, coalesce(upper(chip_id), {SERIAL}) AS id
                 FROM parts WHERE stage NOT LIKE 'sort%'"""


class StageLinks:
    """Lots are given by their keys, and "" stands for the data that names no lot."""

    def __init__(self, lab: Lab) -> None:
        from fabsleuth.testdata.context import store
        from fabsleuth.testdata.context.lineage import Family

        self._family = Family(lab)
        latest, chips = lab.shared(_Latest), store.current(lab, "chip_ids")
        loaded, entry = catalogue(lab), latest.entry
        if entry is None or entry[0] is not loaded or entry[1] is not chips:
            entry = latest.entry = loaded, chips, _by_ids(lab, chips)
        self._by_ids = entry[2]

    def kin(self, lots: Iterable[str]) -> set[str]:
        """These lots, with their ancestors and descendants."""
        own = set(lots)
        walks = (walk(lot) for lot in own for walk in (self._family.ancestors, self._family.descendants))
        return own | {lot_key(relative.lot) for relatives in walks for relative in relatives}

    def around(self, lots: Iterable[str]) -> set[str]:
        """These lots, and all that one of their units or dies could be matched in."""
        own = set(lots)
        kin = self.kin(own)
        return kin | self.kin({other for lot in kin for other in self._by_ids.get(lot, ())} - own)


class _Latest:
    def __init__(self, lab: Lab) -> None:
        self.entry: tuple[Any, Any, dict[str, set[str]]] | None = None


def _by_ids(lab: Lab, chips: Any) -> dict[str, set[str]]:
    import pyarrow as pa
    import pyarrow.compute as pc

    data = everything(lab)
    pairs = [(row["lot"], row["other"]) for row in data.rows(_SHARING_IDS)]
    if len(chips):
        listed = pa.table({"lot": chips["lot"], "id": pc.utf8_upper(chips["chip_id"])})
        tested = data.table(_FINAL_IDS).cast(pa.schema({"other": pa.string(), "id": pa.string()}))
        found = listed.join(tested, "id", join_type="inner").select(["lot", "other"])
        for table in (found, chips.select(["lot", "later_lot"]).drop_null()):
            distinct = table.group_by(table.column_names).aggregate([])
            pairs += zip(*(column.to_pylist() for column in distinct.columns), strict=True)
    links: dict[str, set[str]] = defaultdict(set)
    for pair in pairs:
        one, other = (lot_key(lot or "") for lot in pair)
        links[one].add(other)
        links[other].add(one)
    return links
