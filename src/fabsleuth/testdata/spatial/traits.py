"""The wafers of a cohort as rows of numbers, by map or by bin signature."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Row
from fabsleuth.testdata.bins import BinKind, bin_label
from fabsleuth.testdata.cohorts import Cohort
from fabsleuth.testdata.spatial.maps import WaferMap, limitations, wafer_label
from fabsleuth.testdata.spatial.similarity import Profiles, map_profiles
from fabsleuth.testdata.spatial.study import Study, study


@dataclass(frozen=True)
class Traits:
    """One entry a wafer, or a lot where there are no wafers.

    Attributes:
        features: The bins' names, for a bin signature.
        study: With `maps`, the wafers themselves, for a comparison of maps.
    """

    labels: list[str]
    rows: list[Row]
    profiles: Profiles
    noun: str = "wafer"
    features: Sequence[str] = ()
    study: Study | None = None
    maps: Sequence[WaferMap] = ()
    caveats: Sequence[str] = ()


def traits(cohort: Cohort, by: Literal["map", "bins"], bin: int | None, kind: BinKind | None) -> Traits:
    if by == "bins":
        return _by_bins(cohort, kind or "hard")
    of = study(cohort, bin, kind)
    maps = [wafer for wafer in of.maps if not wafer.limitation]
    if not maps:
        raise CannotAnswer(limitations(of.maps, "No maps can be compared")[0])
    labels, rows = [wafer.label for wafer in maps], [of.row(wafer) for wafer in maps]
    return Traits(
        labels, rows, map_profiles(maps), study=of, maps=maps, caveats=limitations(of.maps, "Left out")
    )


def _by_bins(cohort: Cohort, kind: BinKind) -> Traits:
    counts = cohort.rows(f"""
        SELECT lot, wafer_key, min(wafer) AS wafer, {kind}_bin AS bin, max({kind}_bin_name) AS bin_name,
               count(*) AS dies, count(*) FILTER (WHERE NOT passed) AS failed
        FROM counted GROUP BY lot, wafer_key, {kind}_bin ORDER BY lot, length(wafer_key), wafer_key, bin
    """)
    wafers = {wafer_label(row["lot"], row["wafer_key"]): row for row in counts}
    bins = {row["bin"]: bin_label(row, kind) for row in counts if row["failed"]}
    line, column = ({key: index for index, key in enumerate(keys)} for keys in (wafers, bins))
    failed, dies = np.zeros((len(wafers), len(bins))), np.zeros(len(wafers), int)
    for row in counts:
        index = line[wafer_label(row["lot"], row["wafer_key"])]
        dies[index] += row["dies"]
        if row["failed"]:
            failed[index, column[row["bin"]]] += row["failed"]
    rows = [
        {
            "lot": row["lot"],
            "wafer": row["wafer"],
            **cohort.columns,
            "dies": size,
            "yield_pct": 100 - 100 * lost / size,
        }
        for row, size, lost in zip(wafers.values(), dies, failed.sum(axis=1), strict=True)
    ]
    profiles = Profiles(failed, np.ones_like(failed) * dies[:, None])
    return Traits(list(wafers), rows, profiles, "wafer" if cohort.wafers else "lot", list(bins.values()))
