"""Each function that is translated gives on Trino what it gives on DuckDB, on awkward values."""

from datetime import date, datetime

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from fabsleuth.store.trino import translation
from fabsleuth.store.trino.functions import Untranslatable
from fabsleuth.store.trino.tables import columns_of
from fabsleuth.testdata.selection import everything
from tests.testdata.on_trino.engines import nearly, on

NOON = datetime(2026, 3, 29, 2, 30, 0, 123456)
ROWS = pa.table(
    {
        "id": range(8),
        "g": ["a", "a", "a", "b", "b", None, None, "c"],
        "n": pa.array([7, -7, None, 2, 2, 0, 5, None], pa.int32()),
        "v": [2.5, -0.5, None, 3.5, 0.125, 0.0, 1234.75, None],
        "b": [True, False, None, True, None, False, True, None],
        "s": ["12", "It's \\ 5%", None, "", "µA é", "3.0", "W03", " 4"],
        "t": [NOON, datetime(2025, 12, 31, 23, 59, 59), None, datetime(2026, 1, 4), *[NOON] * 3, None],
        "l": [[1, 2], [], None, [3], [2, 2], [5], [None], [1]],
    }
)
EACH_ROW = [
    "b IS NOT TRUE, b IS FALSE, b IS NOT FALSE AND n IS NOT NULL, NOT b OR n > 0, n IS DISTINCT FROM 2",
    "n / 2, n // 2, n % 3, 1 / 3 * n, n / 2 / 2, -n - -v, 0.1 * v, v * 1e9, abs(v), pow(v, 2)",
    "round(v), round(v, 2), floor(v), ceil(v), sqrt(abs(v)), ln(abs(v) + 1), v::INT, 2.5::INT",
    "v::REAL, b::INT, exp(n), sinh(n), n BETWEEN 0 AND 5, min(s) OVER w, max(t) OVER w, $nothing",
    "greatest(n, v), least(n, v), greatest(n, v, 3), nullif(n, 2), coalesce(n, v, 9), if(b, 1, 0.5)",
    "v::VARCHAR, n::VARCHAR, b::VARCHAR, t::DATE::VARCHAR, TRY_CAST(s AS BIGINT), g || '/' || s",
    "upper(s), lower(s), length(s), substr(s, 2, 3), contains(s, '5'), starts_with(s, 'W'), s < 'a'",
    "s LIKE '%5!%' ESCAPE '!', s LIKE '%\\ %', s ILIKE 'w_3', s NOT LIKE '1%', regexp_matches(s, '^\\d+$')",
    "len(l), list_contains(l, 2), contains(l, n), [n, v][2], n IN (2, NULL), n NOT IN (2, 5)",
    "epoch(t), year(t), month(t), day(t), date_trunc('week', t), date_trunc('month', t::DATE), t::DATE",
    "t > '2026-01-04', t::DATE = '2026-01-04', n = '2', t >= $day, t = $noon, v < $bound, s = $text",
    "contains($names, g), contains($none, g), NOT contains($none, g), CASE b WHEN true THEN 'y' END",
    "id IN (SELECT unnest($few)), id IN (SELECT unnest($many)), n IN (SELECT unnest($none))",
    "rank() OVER w, dense_rank() OVER w, sum(n) OVER w, lag(v) OVER u, lead(v) OVER u, ntile(3) OVER u",
    "first_value(n) OVER u, last_value(n) OVER u, count_if(b) OVER u, row_number() OVER (ORDER BY v, id)",
]
EACH_GROUP = [
    "median(n), quantile_cont(v, 0.3), quantile_cont(v, [0, 0.25, 1]), median(v) FILTER (WHERE b)",
    "quantile_disc(v, 0.5), quantile_disc(t, 0.05), quantile_disc(n, [0.34, 0.95])",
    "count_if(b), count(n), count(DISTINCT (n, b)), sum(n), avg(n), avg(CASE WHEN b THEN 100.0 ELSE 0 END)",
    "stddev(v), stddev_samp(v), stddev_pop(v), var_samp(v), var_pop(v)",
    "bool_and(b), bool_or(b), min(s), max(t), median(v), mode(n ORDER BY n)",
    "arg_max(v, id), arg_max_null(v, id), min_by(n, -id), any_value(g), histogram(n) FILTER (WHERE id > 0)",
    "list(DISTINCT n ORDER BY n DESC), array_agg(v ORDER BY id), list(n ORDER BY id) FILTER (WHERE b)",
]
QUERIES = [
    *(
        f"SELECT {columns} FROM d WINDOW w AS (ORDER BY n), u AS (ORDER BY id) ORDER BY id"
        for columns in EACH_ROW
    ),
    *(f"SELECT g, {columns} FROM d GROUP BY ALL ORDER BY g DESC" for columns in EACH_GROUP),
    "SELECT corr(v, n), median(v) FILTER (WHERE id > 99) FROM d",
    "SELECT g, count(*) AS k FROM d GROUP BY ROLLUP (g) HAVING k > 1 ORDER BY k, g NULLS FIRST",
    "SELECT id, unnest(l) AS item FROM d ORDER BY id, item",
    "SELECT unnest($few) AS a, unnest($values) AS b ORDER BY 1",
    "SELECT g, v FROM d QUALIFY row_number() OVER (PARTITION BY g ORDER BY id DESC) = 1 ORDER BY -id LIMIT 3",
    "SELECT n, a.id, z.id FROM d a FULL JOIN (FROM d WHERE b) z USING (n) ORDER BY 2, 3",
    "SELECT a.id, z.id FROM d a JOIN d z ON (a.s, a.n) IS NOT DISTINCT FROM (z.s, z.n) ORDER BY 1, 2",
    "WITH d AS (SELECT * EXCLUDE (l) REPLACE (n + 1 AS n) FROM main.d) "
    "SELECT n * 2 AS k, k + 1 FROM d ORDER BY id",
    "SELECT n FROM d EXCEPT SELECT 2 UNION ALL (SELECT 9 INTERSECT SELECT 9) ORDER BY 1 LIMIT 4 OFFSET 1",
    "SELECT id FROM d o WHERE EXISTS (SELECT 1 FROM d WHERE n = o.id) ORDER BY id",
]
PARAMS = {
    "day": date(2026, 1, 4), "noon": NOON, "bound": float("inf"), "text": "It's \\ 5%", "nothing": None,
    "names": ["a", "x'); DROP"], "none": [], "few": [1, 5], "many": list(range(3, 5000)),
    "values": [0.1, None],
}  # fmt: skip


def both(lab, url, rows, query):
    params = {name: value for name, value in PARAMS.items() if f"${name}" in query}
    trino = everything(on(lab, url)).trino
    trino.add("d", rows)
    with duckdb.connect() as duck:
        duck.from_arrow(rows).create("d")
        return trino.values(query, params), [list(row) for row in duck.execute(query, params).fetchall()]


@pytest.mark.server
@pytest.mark.parametrize("query", QUERIES)
def test_the_values_are_duckdbs(lab, trino, query):
    found, expected = both(lab, trino, ROWS, query)
    assert found == nearly(expected)


@pytest.mark.server
def test_quantiles_are_exact(lab, trino):
    values = np.random.default_rng(1).lognormal(0, 3, 200_003)
    shares = [0.001, 0.01, 0.25, 0.5, 0.77, 0.999]
    query = f"SELECT quantile_cont(v, {shares}), quantile_disc(v, {shares}) FROM d"
    found, expected = both(lab, trino, pa.table({"v": values}), query)
    assert found == expected
    assert found[0][0] == pytest.approx(np.quantile(values, shares), rel=1e-15)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT approx_quantile(v, 0.5) FROM d",
        "SELECT median(v) OVER () FROM d",
        "SELECT hash(id) FROM d",
        "SELECT t::VARCHAR FROM d",
        "SELECT t - t FROM d",
        "SELECT v // 2 FROM d",
        "SELECT substr(s, 0, 2) FROM d",
        "SELECT -v AS v FROM d ORDER BY v + 1",
        "SELECT DISTINCT ON (g) id FROM d",
        "SELECT * FROM d USING SAMPLE 1",
        "SELECT * FROM d a ASOF JOIN d z ON a.t >= z.t",
        "SELECT * FROM system.runtime.nodes",
        "SELECT * FROM other",
        'SELECT "$path" FROM d',
        "SELECT current_user",
    ],
)
def test_what_trino_might_answer_differently_is_not_translated(query):
    with duckdb.connect() as duck, pytest.raises(Untranslatable):
        translation.translate(
            translation.parse(query), {"d": columns_of(duck.from_arrow(ROWS))}, careful=True
        )
