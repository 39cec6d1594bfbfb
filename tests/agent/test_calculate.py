import pytest

from fabsleuth.agent.tools.calculate import calculate
from fabsleuth.core.errors import UsageError
from fabsleuth.core.finding import Finding
from fabsleuth.core.run import Evidence


@pytest.fixture
def in_run(lab):
    rows = [{"site": 1, "dies": 200, "yield_pct": 96.54}, {"site": 2, "dies": 100, "yield_pct": 41.2}]
    lab.question = "How far from 98 % is it?"
    lab.evidence = [Evidence(id="E1", tool="t", arguments={}, finding=Finding(summary="", rows=rows))]
    return lab


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("E1.yield_pct[0] - E1.yield_pct[-1]", 55.34),
        ("100 * E1.dies[1] / sum(E1.dies)", 100 / 3),
        ("98 - max(E1.yield_pct)", 1.46),
        ("96.5 - 41.2", 55.3),
    ],
)
def test_arithmetic_on_cells(in_run, expression, value):
    assert calculate(in_run, expression).rows[0]["value"] == pytest.approx(value)


@pytest.mark.parametrize(
    "expression",
    [
        "77.7",
        "2 + 2",
        "E1.dies[0] + 77.7",
        "E2.dies[0]",
        "E1.dies",
        "E1.dies[5]",
        "E1.dies[0] / 0",
        "open('x')",
        "6**6**6**6",
        "(",
    ],
)
def test_anything_else_is_refused(in_run, expression):
    with pytest.raises(UsageError):
        calculate(in_run, expression)
