"""Evidence as a model reads it: the summary, then as many rows as fit."""

import re
from collections.abc import Sequence
from typing import Any

from fabsleuth.core.run import Evidence
from fabsleuth.models.messages import tokens

SMALLEST = 60


def observation(evidence: Evidence, allowance: int, first_row: int = 0) -> str:
    """At most about `allowance` tokens, with a note of any rows left out."""
    finding = evidence.finding
    lines = [finding.summary, *([f"Scope: {finding.scope}"] if finding.scope else []), *finding.caveats]
    text = clip("\n".join(lines), allowance)
    room = allowance - tokens(text)
    columns = list(dict.fromkeys(column for row in finding.rows[:50] for column in row))
    table = [" | ".join(columns)]
    for row in finding.rows[first_row:]:
        line = " | ".join(_cell(row.get(column)) for column in columns)
        room -= tokens(line) + (tokens(table[0]) if len(table) == 1 else 0)
        if room < 0:
            break
        table.append(line)
    if len(table) > 1:
        text += "\n" + "\n".join(table)
    if (hidden := len(finding.rows) - first_row - len(table) + 1) > 0:
        text += f"\n({hidden} more rows: use recall)"
    return _fenced(evidence, text)


def summary_of(evidence: Evidence, allowance: int) -> str:
    return _fenced(evidence, clip(evidence.finding.summary, allowance))


def _fenced(evidence: Evidence, text: str) -> str:
    inert = re.sub(r"(?i)<(/?\s*evidence)", r"‹\1", text)
    return f'<evidence id="{evidence.id}" tool="{evidence.tool}">\n{inert}\n</evidence>'


def briefing(evidence: Sequence[Evidence], allowance: int) -> str:
    """Several findings that share an allowance. Past it the earliest are left to `recall`."""
    shown = evidence[-max(1, allowance // SMALLEST) :]
    return "\n".join(observation(item, max(SMALLEST, allowance // len(shown))) for item in shown)


def clip(text: str, allowance: int) -> str:
    if tokens(text) <= allowance:
        return text
    return text.encode(errors="replace")[: 3 * allowance].decode(errors="ignore").rpartition(" ")[0] + " …"


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return "" if value is None else clip(" ".join(str(value).split()), 120)
