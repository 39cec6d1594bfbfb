import numpy as np
import pytest
from scipy import stats

from fabsleuth.testdata.stats import differences
from fabsleuth.testdata.stats.capability import cp, cpk, normal_scores
from fabsleuth.testdata.stats.variance import components

A, B = np.random.default_rng(0).normal([[0], [1]], [[1], [2]], (2, 14))


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ((1, 5), lambda a, b: stats.ttest_ind(a, b)),
        ((4, 6), lambda a, b: stats.ttest_ind(a, b, equal_var=False)),
        ((9, 14), stats.mannwhitneyu),
    ],
)
def test_unpaired_agrees_with_scipy(sizes, expected):
    a, b = A[: sizes[0]], B[: sizes[1]]
    assert differences.unpaired(a, b).p == pytest.approx(expected(a, b).pvalue)


def test_the_margin_is_welchs_interval():
    interval = stats.ttest_ind(A, B, equal_var=False).confidence_interval()
    assert differences.unpaired(A, B).margin == pytest.approx((interval.high - interval.low) / 2)


def test_paired_agrees_with_scipy():
    assert differences.paired(A[:6] - B[:6]).p == pytest.approx(stats.ttest_rel(A[:6], B[:6]).pvalue)
    assert differences.paired(A - B).p == pytest.approx(stats.wilcoxon(A, B).pvalue)
    assert differences.paired(np.zeros(20)).p == 1


def test_a_wild_lot_among_the_rest_does_not_hide_another():
    found = differences.unpaired(np.array([-8.0]), np.append(A, -60))
    assert found.p == pytest.approx(stats.ttest_ind([-8.0], A).pvalue)
    assert "less 1 far out" in found.method


def test_the_column_screen_agrees_with_scipy_around_gaps():
    a, b = A.reshape(7, 2).copy(), B.reshape(7, 2)
    a[0, 1] = np.nan
    paired, unpaired = (differences.screen_columns(a, b, pairs)[0] for pairs in (True, False))
    assert paired == pytest.approx(stats.ttest_rel(a, b, nan_policy="omit").pvalue)
    both = [stats.ttest_ind(a, b, equal_var=same, nan_policy="omit").pvalue for same in (True, False)]
    assert unpaired == pytest.approx(np.maximum(*both))


def test_binomial_tail():
    assert differences.chance_of_at_least(3, 4, 0.5) == pytest.approx(5 / 16)


def test_capability_by_hand():
    assert cpk(10, 1, 4, 13) == 1
    assert cpk(10, 1, 4, None) == 2
    assert cpk(10, 1, None, 7) == -1
    assert cpk(10, 0, 4, 13) is cpk(10, 1, None, None) is cp(1, None, 13) is None
    assert cp(1, 4, 13) == 1.5
    assert normal_scores([1, 3], 5) == pytest.approx(stats.norm.ppf([0.625 / 5.25, 0.5]))


def test_variance_components_equal_the_balanced_analysis_of_variance():
    rng = np.random.default_rng(4)
    lots, wafers, sites, dies = shape = 6, 3, 4, 5
    y = rng.normal(size=shape) + sum(
        rng.normal(0, 2, size) for size in [(lots, 1, 1, 1), (lots, wafers, 1, 1), (1, 1, sites, 1)]
    )
    of_lot, of_wafer, of_site = y.mean((1, 2, 3)), y.mean((2, 3)), y.mean((0, 1, 3))
    residual = y - of_wafer[:, :, None, None] - (of_site - y.mean())[:, None]
    within = (residual**2).sum() / (y.size - lots * wafers - sites + 1)
    wafer_square = sites * dies * of_wafer.var(axis=1, ddof=1).mean()

    lot, wafer, site = (index.ravel() for index in np.indices(shape[:3]))
    cells = np.full(len(lot), float(dies)), y.mean(3).ravel(), (y.var(3) * dies).ravel()
    assert components(*cells, lot, lot * wafers + wafer, site) == pytest.approx(
        {
            "lot": of_lot.var(ddof=1) - wafer_square / (wafers * sites * dies),
            "wafer": (wafer_square - within) / (sites * dies),
            "site": of_site.var(ddof=1) - within / (lots * wafers * dies),
            "within": within,
        }
    )
