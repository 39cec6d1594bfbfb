import os
from datetime import UTC, datetime

import numpy as np
import pytest

from fabsleuth.core.errors import CannotAnswer, UsageError
from fabsleuth.imaging import memory
from tests.imaging.drawn import case, pad_mask

FIRST = pad_mask((60, 60, 100, 96))
AGAIN = np.roll(pad_mask((63, 62, 100, 98)), 20, axis=1)
ELSEWHERE = pad_mask((140, 144, 100, 96))
WORSE = pad_mask((60, 60, 108, 106))
BETTER = pad_mask((60, 60, 94, 92))


@pytest.fixture
def inspect(workspace, tmp_path):
    seeds = iter(range(100))

    def run(mask, **arguments):
        seed = next(seeds)
        return workspace.tool("inspect_image", **case(tmp_path, f"u{seed}", mask, seed), **arguments)

    return run


def verdict(finding):
    return finding.verdicts[0].value


def test_a_rejected_signature_is_known_and_not_raised_again(workspace, inspect):
    inspect(FIRST, machine="XR1", product="P")
    workspace.reviews.decide(1, "reject", "kim", "stencil clog")
    inspect(AGAIN, machine="XR2")
    third = inspect(AGAIN, product="p")
    assert verdict(third) == "fail"
    assert (
        'known from 3 images: the first, from XR1, was rejected by kim in ticket 1 ("stencil clog")'
        in third.summary
    )
    assert workspace.reviews.tickets() == []
    (entry,) = workspace.tool("known_defects").rows
    assert (entry["machine"], entry["product"], entry["decision"], entry["seen"]) == ("XR1", "P", "reject", 3)
    assert verdict(inspect(BETTER)) == "review"
    for new in (inspect(ELSEWHERE), inspect(AGAIN, product="Q")):
        assert verdict(new) == "review"
        assert "known" not in new.summary


def test_an_approval_never_passes_a_later_part(workspace, inspect):
    inspect(FIRST)
    workspace.reviews.decide(1, "approve", "kim")
    worse = inspect(WORSE)
    assert verdict(worse) == "fail"
    assert "approved by kim" in worse.summary
    assert verdict(inspect(AGAIN)) == "review"
    assert workspace.reviews.get(2).reason.startswith("Not new")
    workspace.reviews.decide(2, "reject", "lee")
    assert "rejected by lee" in inspect(FIRST).summary


def test_a_forgotten_signature_is_new_again(workspace, inspect):
    inspect(FIRST)
    assert memory.entries(workspace.lab) == []
    workspace.reviews.decide(1, "reject", "kim")
    with pytest.raises(UsageError, match="no memory entry 7"):
        memory.forget(workspace.lab, [1, 7])
    memory.forget(workspace.lab, [1])
    assert memory.entries(workspace.lab) == []
    assert verdict(inspect(AGAIN)) == "review"


def test_trend_finds_the_planted_machine_and_drift(workspace, tmp_path):
    for day in range(1, 7):
        for machine, extra in (("A1", 0), ("B2", 40)):
            mask = pad_mask((60, 60, 100, 4 * day + extra))
            arguments = case(tmp_path / f"machine_{machine}", f"lot-L{day}_u1", mask)
            os.utime(arguments["image"], (0, datetime(2026, 3, day, tzinfo=UTC).timestamp()))
            workspace.tool("inspect_image", **arguments)
    workspace.tool("inspect_image", **arguments, max_void_pct=5)
    by_machine = workspace.tool("void_trend", by="machine")
    rows = [(row["machine"], row["images"], row["mean_void_pct"], row["failed"]) for row in by_machine.rows]
    assert rows == [("A1", 6, 3.5, 0), ("B2", 6, 13.5, 1)]
    assert [(one.subject, one.value) for one in by_machine.verdicts] == [("machine B2", "significant")]
    by_lot = workspace.tool("void_trend", machines="a1", since="2026-03-02")
    assert [(row["lot"], row["mean_void_pct"]) for row in by_lot.rows] == [(f"L{n}", n) for n in range(2, 7)]
    assert "too few images" in by_lot.summary
    assert "it is rising" in by_lot.summary
    with pytest.raises(CannotAnswer, match="no inspected lot L9"):
        workspace.tool("void_trend", lots="L9")
    with pytest.raises(CannotAnswer, match="--product"):
        workspace.tool("void_trend", by="product")
