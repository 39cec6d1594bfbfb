-- Merges the insertions of whole lots into units. Nothing here depends on the order of loading.
WITH insertions AS $kept $insertions,
-- A pass is what one file holds of a run: one wafer, or one lot at final test, at one stage.
passes AS (
    SELECT datalog_id, lot_key, product, stage, wafer_key, retest,
        dense_rank() OVER (ORDER BY lot_key, upper(product), upper(stage), wafer_key)::INTEGER AS run,
        dense_rank() OVER (
            ORDER BY min(tested_at) NULLS FIRST, retest, max(finished_at), min(file), min(digest)
        )::INTEGER AS turn,
        -- Some testers number a lot's passes from 1.
        retest > min(retest) OVER (PARTITION BY lot_key, upper(product), upper(stage)) AS is_retest
    FROM insertions GROUP BY datalog_id, lot_key, product, stage, wafer_key, retest
),
staged AS (
    SELECT part_id, i.datalog_id, run, turn, sequence, x, y, located, origin, passed,
        located AND i.wafer_key IS NOT NULL AS on_map,
        -- A dead part's id reads as all zeros or all ones.
        CASE WHEN NOT on_map AND NOT regexp_full_match(upper(chip_id), '(0X)?([0\W]*|[F\W]*)')
            THEN upper(chip_id) END AS chip,
        is_retest OR flagged AS marked
    FROM insertions i JOIN passes p
        ON i.datalog_id = p.datalog_id AND i.lot_key = p.lot_key AND i.stage = p.stage AND i.retest = p.retest
        AND i.product IS NOT DISTINCT FROM p.product AND i.wafer_key IS NOT DISTINCT FROM p.wafer_key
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
    SELECT part_id, run, passed, has_identity,
        row_number() OVER unit AS nth,
        lead(part_id) OVER unit IS NULL AS is_final,
        first_value(part_id) OVER unit AS unit_id,
        -- Marked as a retest, but of a unit that cannot be found.
        first_value(may_be_rescreen) OVER unit AS unmatched,
        first_value(turn) OVER unit AS first_turn
    FROM identified
    WINDOW unit AS (PARTITION BY run, within, place, chip ORDER BY turn, sequence)
),
rejects AS (
    SELECT run, count(*) FILTER (is_final AND passed IS NOT TRUE) AS rejected
    FROM ordered WHERE NOT unmatched GROUP BY run
),
rounds AS (
    SELECT run, first_turn, count(*) FILTER (is_final AND passed) AS recovered
    FROM ordered WHERE unmatched GROUP BY run, first_turn
),
-- A round that passes more parts than were rejected tested good ones too, so it counts on its own.
rescreens AS (
    SELECT run, first_turn, true AS unmatched, row_number() OVER in_turn AS round
    FROM rounds JOIN rejects USING (run)
    WHERE rejected > 0 AND recovered <= rejected
    WINDOW in_turn AS (PARTITION BY run ORDER BY first_turn)
    QUALIFY sum(recovered) OVER in_turn <= rejected
)
SELECT part_id, file, product, lot, sublot, wafer, wafer_key, stage, x, y, chip_id, serial, site, head,
    hard_bin, soft_bin, hard_bin_name, soft_bin_name, insertions.passed,
    nth = 1 AND round IS NULL AS is_first, is_final, round IS NOT NULL AS is_rescreen,
    (nth + coalesce(round, 0))::INTEGER AS insertion, unit_id, has_identity, sequence,
    tested_at, finished_at, test_time, tester, probe_card, load_board, handler, facility, operator,
    program, revision, temperature, mode, failed_tests, lot_key, datalog_id
FROM ordered LEFT JOIN rescreens USING (run, first_turn, unmatched) JOIN insertions USING (part_id)
