from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fabsleuth.testdata.commonality.factors import Level
from fabsleuth.testdata.commonality.matching import match, rivals

LOTS = np.repeat(np.arange(10), 4)
ALL = np.ones(40, dtype=bool)


def tool(name, members):
    return Level("tool", name, name, members, ALL, times=LOTS * 1.0, step=name, tool=name)


@given(*[st.sets(st.integers(0, 9), min_size=1, max_size=9)] * 2)
def test_whole_lots_give_fishers_exact_test(on_tool, low):
    level = Level("tool", "A", "A", np.isin(LOTS, list(on_tool)), ALL)
    found = match([level], np.isin(LOTS, list(low)), LOTS)
    table = [[len(on_tool & low), len(on_tool - low)], [len(low - on_tool), 10 - len(on_tool | low)]]
    expected = [stats.fisher_exact(table, "greater").pvalue] if on_tool & low else []
    assert [item.p for item in found] == pytest.approx(expected)


def test_wafers_within_lots_are_further_evidence():
    low = (LOTS < 2) & (np.arange(40) % 4 < 2)
    (found,) = match([tool("A", low)], low, LOTS)
    assert found.p == pytest.approx(1 / 45 / 6 / 6)  # 2 lots of 10, then 2 wafers of 4 in each.


def test_a_tool_that_was_bad_for_a_while_pays_for_every_window():
    (found,) = match([tool("A", LOTS % 2 == 0)], np.isin(LOTS, [2, 4, 6]), LOTS)
    assert found.window == (2, 6)
    assert found.p == pytest.approx(3 / 120)


def test_tools_with_the_same_lots_are_rivals():
    found = match([tool("A", LOTS < 3), tool("B", LOTS < 3), tool("C", LOTS % 2 == 0)], LOTS < 3, LOTS)
    assert [other.level.value for other in rivals(found[0], found)] == ["B"]


def test_chance_bounds_the_false_alarms_of_a_whole_screen():
    rng = np.random.default_rng(0)
    levels = [tool(str(index), (rng.random(10) < 0.35)[LOTS]) for index in range(20)]
    screens = [match(levels, np.isin(LOTS, low), LOTS) for low in combinations(range(10), 3)]
    assert np.mean([min(item.chance for item in found) < 0.05 for found in screens]) <= 0.05
