import pytest

from fabsleuth.core.errors import UsageError
from fabsleuth.evaluation.simulator import KINDS, write_lab

SMALL = {"wafers": 2, "dies": 60, "jobs": 3, "final_lots": 1}


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


def test_a_seed_gives_the_same_bytes(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        write_lab(tmp_path / name, seed, lots=4, causes=["site"], **SMALL)
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != contents(tmp_path / "c")


def test_every_kind_can_be_planted_in_one_lab(tmp_path):
    truth = write_lab(tmp_path, lots=32, causes=KINDS, **SMALL)
    assert {lot.cause.kind for lot in truth.lots.values() if lot.cause} == set(KINDS)
    assert truth.healthy


def test_too_many_causes_are_refused(tmp_path):
    with pytest.raises(UsageError, match="too few lots to plant tester"):
        write_lab(tmp_path, lots=2, causes=["tester"])


def test_the_loaded_files_hold_the_true_counts(sim_lab):
    loaded = sim_lab.workspace.sql(
        """SELECT lot, count(*) FILTER (is_first), count(*) FILTER (is_first AND passed),
                  count(*) FILTER (is_final AND passed), count(*) FROM parts GROUP BY lot"""
    )
    lots = (sim_lab.truth.lots | sim_lab.truth.final_lots).values()
    counts = {
        (lot.lot, lot.counts.units, lot.counts.first_good, lot.counts.final_good, lot.counts.insertions)
        for lot in lots
    }
    assert {tuple(row.values()) for row in loaded} == counts


def test_the_returned_die_passed_sort_as_an_outlier(sim_lab):
    die = sim_lab.truth.customer_return
    highest, second = sim_lab.workspace.sql(
        f"""SELECT x, y, p.passed, value FROM results JOIN parts p USING (part_id) JOIN tests USING (test_id)
            WHERE lot = '{die.lot}' AND name = '{die.test}' ORDER BY value DESC LIMIT 2"""
    )
    assert (highest["x"], highest["y"], highest["passed"]) == (die.x, die.y, True)
    assert highest["value"] > 1.3 * second["value"]
    assert len(die.precedents) >= 3
