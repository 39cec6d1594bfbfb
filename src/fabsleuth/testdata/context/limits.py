"""Limits from a file of their own, joined to the tests of datalogs and e-test, in base units."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fabsleuth.core.finding import Row
from fabsleuth.lab import Lab
from fabsleuth.testdata.context import store
from fabsleuth.testdata.context.groups import codes
from fabsleuth.testdata.units import base_unit, scaled


class Resolved(NamedTuple):
    """A test in base units. Its values as written are to be multiplied by 10 ** `power`; NaN is no limit."""

    power: int
    unit: str | None
    low: float
    high: float


class Limits:
    """The limits that are loaded, and before them any that are `arriving` with a datalog."""

    def __init__(self, lab: Lab, arriving: pa.Table | None = None) -> None:
        rows = store.current(lab, "limits").to_pylist() + (arriving.to_pylist() if arriving else [])
        self._rows: dict[str | int, list[Row]] = defaultdict(list)
        for row in reversed(rows):
            for key in ((row["parameter"] or "").casefold() or None, row["number"]):
                if key is not None:
                    self._rows[key].append(row)

    def resolve(self, test: Row, product: str | None, revision: str | None = None) -> Resolved:
        """A test's own limits come first. Whichever of the two tables states no unit has the other's."""
        power, unit = base_unit(test["unit"])
        limits, limit_power = test, power
        if listed := self._find(test, product, revision):
            listed_power, listed_unit = base_unit(listed["unit"])
            own_limits = test["low"] is not None or test["high"] is not None
            if unit is None:
                power = limit_power = listed_power
                unit = listed_unit
            if not own_limits and (listed_unit or unit or "").casefold() == (unit or "").casefold():
                limits, limit_power = listed, listed_power if listed_unit else power
        low, high = (math.nan if limits[end] is None else limits[end] for end in ("low", "high"))
        return Resolved(power, unit, float(scaled(low, limit_power)), float(scaled(high, limit_power)))

    def _find(self, test: Row, product: str | None, revision: str | None) -> Row | None:
        """The latest and most specific row for the test. Rows for other products or revisions never apply."""
        number, name = test.get("number"), (test["name"] or "").casefold()
        by_name = [
            row
            for row in self._rows.get(name, [])
            if None in (number, row["number"]) or row["number"] == number
        ]
        unnamed = name in ("", str(number))
        by_number = [row for row in self._rows.get(number or -1, []) if unnamed or not row["parameter"]]
        rows = by_name or by_number
        for field, value in (("product", product), ("revision", revision)):
            exact = [row for row in rows if value and (row[field] or "").casefold() == value.casefold()]
            general = [row for row in rows if not row[field]]
            # Data that names no product takes the limits of the only product that has any.
            only = rows if not value and len({row[field] for row in rows}) == 1 else []
            rows = exact or general or only
        return rows[0] if rows else None


def applied_to_etest(lab: Lab, table: pa.Table) -> pa.Table:
    if not len(table):
        return table
    described = table.select(["parameter", "unit", "low", "high", "product"])
    code, first = codes(*described.columns)
    limits = Limits(lab)
    tests = [
        limits.resolve(row | {"name": row["parameter"]}, row["product"])
        for row in described.take(first).to_pylist()
    ]
    power, unit, low, high = zip(*tests, strict=True)
    columns = {
        "value": pa.array(scaled(table["value"].to_numpy(), np.array(power)[code])),
        "unit": pa.array(unit, pa.string()).take(code),
        "low": pa.array(low, pa.float64(), from_pandas=True).take(code),
        "high": pa.array(high, pa.float64(), from_pandas=True).take(code),
    }
    return pa.table({name: columns.get(name, table[name]) for name in table.column_names})
