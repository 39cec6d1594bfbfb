"""Turns the kinds of question in `questions/` into one seed's cases.

A kind has wordings (`ask`), a `gold` sentence, sound `tools`, and what the conclusion must hold: `expect` for
names and figures, and `cause`. `forbid` and `rivals` are as in `Case`. `each` asks it several times, with
names of its own. All are templates for `Key`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fabsleuth.evaluation.cases import Case
from fabsleuth.evaluation.simulator.products import ETEST, HARD_BINS, SITES
from fabsleuth.evaluation.suite import lab
from fabsleuth.evaluation.suite.key import Figure, Key

CATEGORIES = ("yield", "precedents", "diagnosis", "images", "cross-domain", "unanswerable")


@dataclass(frozen=True)
class Suite:
    """The files to ingest, and the cases. Any first N cases are a sample in the proportions of the whole."""

    files: list[Path]
    cases: list[Case]


def build(folder: Path, seed: int) -> Suite:
    """Write a lab under `folder`, and ask about it. Four seeds in a row share no wording."""
    key = lab.write(folder / f"lab-{seed}", seed)
    files = sorted(path for path in key.truth.folder.rglob("*") if path.is_file())
    return Suite(files, cases_for(key, seed))


def cases_for(key: Key, seed: int) -> list[Case]:
    rng, pools = np.random.default_rng([seed, 2]), _pools(key)
    placed = []
    for category in CATEGORIES:
        cases = list(_category(key, category, seed, pools, rng))
        placed += [((rank + 0.5) / len(cases), case) for rank, case in enumerate(cases)]
    return [case for _, case in sorted(placed, key=lambda pair: pair[0])]


def _category(
    key: Key, category: str, seed: int, pools: list[list[str]], rng: np.random.Generator
) -> Iterator[Case]:
    """The kinds in the seed's order, each once before any is asked again."""
    data = lab.read_data(f"questions/{category}.toml")
    kinds = list(data["kinds"].items())
    order = rng.permutation(len(kinds))
    if category == "diagnosis":
        pools = [[kind["cause"] for _, kind in kinds if "cause" in kind]]
    for turn in range(max(len(kind.get("each", [{}])) for _, kind in kinds)):
        for index in order:
            name, kind = kinds[index]
            for own in kind.get("each", [{}])[turn : turn + 1]:
                names = {variable: key.texts(template)[0] for variable, template in own.items()}
                named = replace(key, names={**key.names, **names})
                # The offset gives each seed every style of wording.
                wording = kind["ask"][(seed + index) % len(kind["ask"])]
                yield Case(
                    id=f"{category}/{name}/{turn + 1}",
                    category=category,
                    question=named.prose(wording),
                    gold=named.prose(kind["gold"]),
                    tools=kind.get("tools", []) + data.get("tools", []),
                    **_expectations(named, kind, pools),
                )


def _expectations(key: Key, kind: dict[str, Any], pools: list[list[str]]) -> dict[str, Any]:
    def filled(field: str) -> list[str]:
        return [text for template in kind.get(field, []) for text in key.texts(template)]

    expected = filled("expect")
    names = [text for text in expected if not isinstance(text, Figure)]
    cause = key.texts(kind["cause"])[0] if "cause" in kind else None
    spellings = {option for text in [*names, cause or ""] for option in text.split("|")}
    own = {name for pool in [*pools, filled("rivals")] for name in pool if spellings & set(name.split("|"))}
    candidates = filled("rivals") + [name for pool in pools if own & set(pool) for name in pool]
    return {
        "names": names,
        "cause": cause,
        "rivals": [name for name in candidates if name not in own],
        "figures": [text.expected for text in expected if isinstance(text, Figure)],
        "forbid": filled("forbid"),
        "answerable": bool(expected or cause),
    }


def _pools(key: Key) -> list[list[str]]:
    """Names of one sort. Where one of them is the answer, the others are its rivals."""
    lots = list(key.truth.lots.values())
    return [
        [lot.lot for lot in lots],
        [f"wafer {number}|W{number:02d}" for number in lots[0].wafers],
        [f"site {number + 1}" for number in range(SITES)],
        [f"bin {number}" for number in HARD_BINS if number > 1],
        [row["name"] for row in key.sql("SELECT name FROM tests ORDER BY name")],
        list(ETEST),
        key.texts("{values tester}"),
        key.texts("{values probe_card}"),
        *(sorted({lot.fab_tools[step] for lot in lots}) for step in lots[0].fab_tools),
        [value for name, value in key.names.items() if name.endswith("_stem")],
    ]
