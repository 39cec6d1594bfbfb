import re
import tomllib
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import label

import fabsleuth
from fabsleuth.agent.workflows.library import read_workflow
from fabsleuth.core.tool import all_tools
from fabsleuth.evaluation.figures import agrees, stated
from fabsleuth.evaluation.scoring import holds, score
from fabsleuth.evaluation.simulator.xrays import draw_xray
from fabsleuth.evaluation.suite import build, lab
from fabsleuth.evaluation.suite.cases import CATEGORIES, cases_for

KINDS = [kind for name in CATEGORIES for kind in lab.read_data(f"questions/{name}.toml")["kinds"].values()]


@pytest.fixture(scope="module")
def key(tmp_path_factory):
    written = lab.write(tmp_path_factory.mktemp("suite"), 1)
    return replace(written, sql=cache(written.sql))


@pytest.fixture(scope="module")
def cases(key):
    return cases_for(key, 1)


@pytest.fixture(scope="module")
def all_wordings(key):
    """Four seeds' cases on one lab, so that only the wording differs."""
    return [case for seed in (1, 2, 3, 4) for case in cases_for(key, seed)]


def test_a_seed_gives_the_same_suite(tmp_path, key, cases):
    again = build(tmp_path, 1)
    first = sorted(path for path in key.truth.folder.rglob("*") if path.is_file())
    assert again.cases == cases
    assert [path.read_bytes() for path in again.files] == [path.read_bytes() for path in first]


def test_four_seeds_share_no_wording(all_wordings):
    assert max(Counter(case.question for case in all_wordings).values()) == 1


@pytest.mark.parametrize("size", [12, 40, 100])
def test_the_first_cases_are_a_balanced_sample(cases, size):
    whole, sample = (Counter(case.category for case in some) for some in (cases, cases[:size]))
    assert len({case.id for case in cases}) == len(cases) >= 150
    assert set(sample) == set(CATEGORIES)
    assert all(abs(sample[name] - size * whole[name] / len(cases)) <= 1 for name in CATEGORIES)


def test_no_question_holds_its_answer(all_wordings):
    def given_away(case):
        texts = [*case.names, *filter(None, [case.cause])]
        figures = stated(case.question)
        return any(holds(case.question, text) for text in texts) or any(
            agrees(figure, expected) for figure in figures for expected in case.figures
        )

    assert [case.id for case in all_wordings if given_away(case)] == []


def test_a_gold_answer_is_right_and_an_empty_phrase_is_not(cases):
    assert [case.id for case in cases if not score(case, case.gold).passed] == []
    assert [case.id for case in cases if score(case, "It is 1 of 2, at 50 %.").passed] == []


def test_the_named_tools_exist(cases):
    assert {name for case in cases for name in case.tools} <= set(all_tools())


def test_the_answers_agree_with_sql_on_the_loaded_files(tmp_path, key):
    retested = key.names["contact"]
    others = [path for path in key.truth.folder.iterdir() if path.name not in ("sort", "final")]
    datalogs = key.truth.folder.glob(f"sort/*{retested}*")
    calls = ["worst wafer 1", "recovered", "bins 2", "stat avg IDDQ", "cpk VOL", "lost IDDQ 0 24e-6"]
    with fabsleuth.Workspace(tmp_path) as workspace:
        assert {file.status for file in workspace.ingest(*datalogs, *others).files} == {"added"}
        loaded = replace(key, sql=workspace.sql)
        for call in calls:
            assert key.texts(f"{{{call} lot={retested}}}") == loaded.texts(f"{{{call} lot={retested}}}")
        jobs = workspace.tool("count_jobs", by="status").rows
    assert sum(row["jobs"] for row in jobs) == len(key.truth.jobs)


def test_the_ledger_holds_the_true_yields(key):
    for lot in list(key.truth.lots.values())[::5]:
        (final,), (first,) = (key.texts(f"{{{kind} lot={lot.lot}}}") for kind in ("final", "first"))
        assert final.expected.value == pytest.approx(lot.counts.yield_pct)
        assert first.expected.value == pytest.approx(lot.counts.first_pass_pct)


@pytest.mark.parametrize("joint", ["bga", "pad", "die"])
def test_an_xray_shows_the_void_share_that_it_claims(tmp_path, joint):
    share = draw_xray(np.random.default_rng(0), tmp_path / "part.png", joint, 35)
    mask = fabsleuth.segment_voids(tmp_path / "part.png")
    regions, count = label(mask > 0)
    worst = max(100 * (mask[regions == number + 1] == 2).mean() for number in range(count))
    assert share == pytest.approx(35, abs=1)
    assert worst == pytest.approx(share, abs=lab.VOID_TOLERANCE)


def test_no_question_is_an_example_of_the_workflow_library():
    def bare(text):
        """Without the names, which the library and the templates write differently."""
        return tuple(re.findall(r"[a-z]+", re.sub(r"\{.*?\}|<.*?>|\$\w+|\S*[\d_]\S*", "", text).lower()))

    folder = Path(fabsleuth.__file__).parent / "agent" / "workflows"
    library = [
        path for path in folder.rglob("*.toml") if "examples" in tomllib.loads(path.read_text("utf-8"))
    ]
    examples = {bare(text) for path in library for text in read_workflow(path).examples}
    shared = [text for kind in KINDS for text in kind["ask"] if bare(text) in examples]
    assert len(examples) > 100
    assert shared == []
