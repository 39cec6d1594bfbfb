-- Merges the insertions of whole lots into units. Nothing here depends on the order of loading.
WITH insertions AS NOT MATERIALIZED $insertions,
staged AS (
    SELECT part_id, datalog_id, sequence, x, y, located, origin, passed, retest, file, digest,
        dense_rank() OVER (ORDER BY lot_key, upper(product), upper(stage), wafer_key) AS run,
        min(tested_at) OVER pass AS started_at,
        max(finished_at) OVER pass AS ended_at,
        located AND wafer_key IS NOT NULL AS on_map,
        -- A dead part's id reads as all zeros or all ones.
        CASE WHEN NOT on_map AND NOT regexp_full_match(upper(chip_id), '(0X)?([0\W]*|[F\W]*)')
            THEN upper(chip_id) END AS chip,
        -- Some testers number a lot's passes from 1.
        retest > min(retest) OVER (PARTITION BY lot_key, upper(product), upper(stage)) OR flagged AS marked
    FROM insertions
    WINDOW pass AS (PARTITION BY datalog_id, lot_key, stage, wafer_key)
),
runs AS (
    SELECT run,
        count(DISTINCT datalog_id) FILTER (NOT marked) <= 1 AS one_first_pass,
        bool_or(chip IS NULL AND NOT marked AND passed IS NOT TRUE) AS rejects_without_chip
    FROM staged GROUP BY run
),
identified AS (
    SELECT staged.*, chip IS NOT NULL OR located AS has_identity,
        CASE
            WHEN on_map OR chip IS NOT NULL THEN NULL
            WHEN NOT located THEN origin
            -- With no wafer id, two first passes may be of different wafers.
            WHEN NOT one_first_pass THEN datalog_id
        END AS within,
        CASE WHEN chip IS NULL AND located THEN x::BIGINT * 4294967296 + y END AS place,
        marked AND (within IS NOT NULL OR (chip IS NOT NULL AND rejects_without_chip)) AS may_be_rescreen
    FROM staged JOIN runs USING (run)
),
ordered AS (
    SELECT part_id, run, passed, has_identity, started_at, retest, digest,
        row_number() OVER unit AS nth,
        lead(part_id) OVER unit IS NULL AS is_final,
        first_value(part_id) OVER unit AS unit_id,
        -- Marked as a retest, but of a unit that cannot be found.
        first_value(may_be_rescreen) OVER unit AS unmatched,
        first_value(datalog_id) OVER unit AS first_datalog
    FROM identified
    WINDOW unit AS (
        PARTITION BY run, within, place, chip
        ORDER BY started_at NULLS FIRST, retest, ended_at, file, digest, sequence
    )
),
rejects AS (
    SELECT run, count(*) FILTER (is_final AND passed IS NOT TRUE) AS rejected
    FROM ordered WHERE NOT unmatched GROUP BY run
),
rounds AS (
    SELECT run, first_datalog, count(*) FILTER (is_final AND passed) AS recovered,
        min(started_at) AS started_at, min(retest) AS retest, min(digest) AS digest
    FROM ordered WHERE unmatched GROUP BY run, first_datalog
),
-- A round that passes more parts than were rejected tested good ones too, so it counts on its own.
rescreens AS (
    SELECT run, first_datalog, true AS unmatched, row_number() OVER turn AS round
    FROM rounds JOIN rejects USING (run)
    WHERE rejected > 0 AND recovered <= rejected
    WINDOW turn AS (PARTITION BY run ORDER BY started_at NULLS FIRST, retest, digest)
    QUALIFY sum(recovered) OVER turn <= rejected
)
SELECT part_id, file, product, lot, sublot, wafer, wafer_key, stage, x, y, chip_id, serial, site, head,
    hard_bin, soft_bin, hard_bin_name, soft_bin_name, insertions.passed,
    nth = 1 AND round IS NULL AS is_first, is_final, round IS NOT NULL AS is_rescreen,
    (nth + coalesce(round, 0))::INTEGER AS insertion, unit_id, has_identity, sequence,
    tested_at, finished_at, test_time, tester, probe_card, load_board, handler, facility, operator,
    program, revision, temperature, mode, failed_tests, lot_key, datalog_id
FROM ordered LEFT JOIN rescreens USING (run, first_datalog, unmatched) JOIN insertions USING (part_id)
