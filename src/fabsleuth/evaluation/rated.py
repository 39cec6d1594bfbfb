"""Turns the runs that users rated low into cases, for a person to complete."""

import json
from pathlib import Path

from fabsleuth.evaluation.cases import read_text
from fabsleuth.evaluation.scoring import conclusion, plain_text
from fabsleuth.store.artifacts import whole_file
from fabsleuth.workspace import Workspace

LOW = 2
_EVERY = 100_000


def add_low_rated(workspace: Workspace, file: Path) -> list[dict[str, object]]:
    """Append those that the file lacks. Only a person knows the right answer, so `gold` is left empty."""
    present = read_text(file) if file.exists() else ""
    drafts: dict[str, dict[str, object]] = {}
    latest = {rating.run_id: rating for rating in reversed(workspace.ratings.recent(_EVERY))}
    for rating in latest.values():
        if rating.score > LOW or rating.run_id in present:
            continue
        run = workspace.runs.get(rating.run_id)
        turns = reversed(workspace.runs.recent(_EVERY, run.conversation))
        drafts[run.id] = {
            "id": run.id,
            "category": run.intent,
            "after": [turn.question for turn in turns if turn.started_at < run.started_at],
            "question": run.question,
            "gold": "",
            "comment": rating.comment,
            "was": conclusion(plain_text(run.answer)),
        }
    if drafts:
        # Not `splitlines`, which also cuts at characters that a JSON text may hold, such as U+2028.
        kept = filter(None, present.split("\n"))
        lines = [*kept, *(json.dumps(draft, ensure_ascii=False) for draft in drafts.values())]
        with whole_file(file) as partial:
            partial.write_text("\n".join([*lines, ""]), "utf-8")
    return list(drafts.values())
