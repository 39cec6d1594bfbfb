"""Inspecting one image or many, and the finding that says what came of it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from fabsleuth.core.errors import InputError
from fabsleuth.core.finding import Finding, Row, Source, Verdict
from fabsleuth.core.wording import count, listing, percent
from fabsleuth.imaging.library import ImageFile
from fabsleuth.imaging.pipeline import Request, inspect
from fabsleuth.imaging.records import Inspection
from fabsleuth.lab import Lab
from fabsleuth.store.claims import Claims, path_text, text_path
from fabsleuth.store.reviews import NeedsReview, Ticket

_SAID = {"pass": "passes", "fail": "fails", "review": "needs review"}
_MOST_OVERLAYS = 12
_REQUEST = TypeAdapter(Request)


def inspect_all(
    lab: Lab, images: Sequence[ImageFile], request: Request
) -> tuple[list[Inspection], list[Row]]:
    """The inspections, and a row for each file that could not be read. One bad file never stops the rest."""
    details = {
        "paths": [path_text(image.path) for image in images],
        "origins": [path_text(image.origin) for image in images],
        "request": _REQUEST.dump_python(request, mode="json"),
        "region_is_file": isinstance(request.region, Path),
    }
    return Claims(lab.database).once(
        "inspection",
        details,
        lambda database: _inspect_each(replace(lab, database=database), images, request),
        lambda: lab.progress("Waiting for another process that inspects the same", 0, 1),
    )


def carry_on(lab: Lab, details: dict[str, Any]) -> tuple[list[Inspection], list[Row]]:
    """Finish the inspection whose claim has these details."""
    request = _REQUEST.validate_python(details["request"])
    if details["region_is_file"]:
        request = replace(request, region=Path(details["request"]["region"]))
    files = zip(details["paths"], details["origins"], strict=True)
    return _inspect_each(
        lab, [ImageFile(text_path(path), text_path(origin)) for path, origin in files], request
    )


def _inspect_each(
    lab: Lab, images: Sequence[ImageFile], request: Request
) -> tuple[list[Inspection], list[Row]]:
    done, unread = [], []
    for number, image in enumerate(images):
        lab.progress("Images", number, len(images))
        try:
            done += inspect(lab, image, request)
        except (InputError, OSError) as error:
            unread.append(unread_row(image.name, error))
    lab.progress("Images", len(images), len(images))
    return done, unread


def unread_row(name: str, error: Exception) -> Row:
    return {"image": name, "verdict": "error", "reason": str(error)}


def conclude(lab: Lab, images: Sequence[ImageFile], request: Request) -> Finding:
    """The finding, or `NeedsReview` with it for as long as any of the images waits for a person."""
    done, unread = inspect_all(lab, images, request)
    if not done:
        raise InputError(" ".join(row["reason"] for row in unread[:3]))
    finding = _of_one(done[0]) if len(done) == 1 and not unread else _of_many(done, unread)
    finding.sources = [Source(kind="file", ref=image.name) for image in images]
    finding.verdicts = [Verdict(subject=case.image, value=case.verdict) for case in done]
    if waiting := next((case.ticket for case in done if case.verdict == "review"), None):
        raise NeedsReview(waiting, finding)
    return finding


def image_row(case: Inspection) -> Row:
    return {
        "image": case.image,
        "verdict": case.verdict,
        **case.report.totals,
        "limit_pct": case.report.rule.total_pct,
        "rule": case.report.rule.name,
        **case.labels,
        "ticket": case.ticket and case.ticket.id,
        "known_as": case.known and case.known.id,
        "reason": " ".join(_why(case)),
        "overlay": case.artifacts[0].path,
    }


def tally(rows: Sequence[Row]) -> str:
    """ "3 pass, 1 fails and 2 need review"."""
    counts = Counter(row["verdict"] for row in rows)
    words = {
        "pass": ("passes", "pass"),
        "fail": ("fails", "fail"),
        "review": ("needs review", "need review"),
        "error": ("cannot be read", "cannot be read"),
    }
    return listing(f"{counts[key]:,} {said[counts[key] > 1]}" for key, said in words.items() if counts[key])


def _of_one(case: Inspection) -> Finding:
    report = case.report
    suspect = any(doubt.kind in ("implausible", "unfamiliar") for doubt in report.doubts)
    if suspect:
        # The figures from such an image must not lead the answer.
        first = " ".join([f"{case.image} {_SAID[case.verdict]}.", *_why(case)])
        second = f"For what it is worth, {report.reading}. {report.detail}" if report.rows else ""
    else:
        first = " ".join([f"{case.image} {_SAID[case.verdict]}: {report.reading}.", *_why(case)])
        second = report.detail
    paragraphs = [first, second]
    if case.ticket and case.verdict == "review":
        paragraphs.append(f"Ticket {case.ticket.id} waits for a person; see `fabsleuth review`.")
    rows = [{"image": case.image, **row, "verdict": case.verdict} for row in report.rows]
    return Finding(
        summary="\n\n".join(filter(None, paragraphs)),
        rows=rows or [image_row(case)],
        artifacts=case.artifacts,
        scope=f"{case.image}, rule {report.rule.name}",
        caveats=report.caveats,
    )


def _of_many(done: list[Inspection], unread: list[Row]) -> Finding:
    rows = [image_row(case) for case in done] + unread
    paragraphs = [f"Of {count(len(rows), 'image')}, {tally(rows)}."]
    worst_first = sorted(done, key=lambda case: -(case.report.totals["worst_region_pct"] or 0))
    if failed := [case for case in worst_first if case.verdict == "fail"]:
        paragraphs[0] += f" Failed: {listing(map(_with_share, failed), most=5)}."
    if waiting := [case for case in worst_first if case.ticket and case.verdict == "review"]:
        named = (f"{case.image} (ticket {case.ticket.id})" for case in waiting if case.ticket)
        paragraphs.append(f"Waiting for a person: {listing(named)}.")
    if known := [case.image for case in done if case.known]:
        paragraphs.append(f"Known signatures, not new ones: {listing(known)}.")
    rules = {case.report.rule.name: case.report.rule for case in done}.values()
    paragraphs.append(" ".join(f"Rule {r.name} allows {percent(r.total_pct)} ({r.source})." for r in rules))
    return Finding(
        summary="\n\n".join(paragraphs),
        rows=rows,
        artifacts=[
            case.artifacts[0].model_copy(update={"label": f"Overlay of {case.image}"})
            for case in [*failed, *waiting][:_MOST_OVERLAYS]
        ],
        caveats=[row["reason"] for row in unread],
    )


def _with_share(case: Inspection) -> str:
    share = case.report.totals["worst_region_pct"]
    return case.image if share is None else f"{case.image} ({percent(share)})"


def _why(case: Inspection) -> list[str]:
    sentences = [doubt.reason for doubt in case.report.doubts]
    if case.known:
        machine = case.known.details.get("machine")
        sentences.append(
            f"This signature is known from {count(case.seen, 'image')}: "
            f"the first{f', from {machine},' if machine else ''} was {_decided(case.known)}."
        )
    if case.ticket and case.ticket.decision:
        sentences.append(f"It was {_decided(case.ticket)}.")
    return sentences


def _decided(ticket: Ticket) -> str:
    word = "approved" if ticket.decision == "approve" else "rejected"
    note = f' ("{ticket.note}")' if ticket.note else ""
    return f"{word} by {ticket.decided_by} in ticket {ticket.id}{note}"
