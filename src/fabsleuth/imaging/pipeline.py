"""From an image file to a stored verdict: preprocess, segment, measure and judge, error analysis."""

import os
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import xxhash

from fabsleuth.core.errors import UsageError
from fabsleuth.core.export import to_csv
from fabsleuth.core.finding import Artifact, Row
from fabsleuth.imaging import memory, records, report
from fabsleuth.imaging.doubts import analyse, worded_by_model
from fabsleuth.imaging.library import ImageFile
from fabsleuth.imaging.network import shipped_network
from fabsleuth.imaging.overlay import draw_overlay
from fabsleuth.imaging.preprocess import Plane, preprocess
from fabsleuth.imaging.reading import count_pages, read_image
from fabsleuth.imaging.records import Inspection
from fabsleuth.imaging.report import Report
from fabsleuth.imaging.settings import Denoising, ImagingSettings, Rule, imaging_settings
from fabsleuth.imaging.stages import Stages, configured_segmenter
from fabsleuth.lab import Lab
from fabsleuth.store.reviews import Ticket
from fabsleuth.store.sources import file_digest

LABELS = ("lot", "machine", "product")


@dataclass(frozen=True)
class Request:
    """How to inspect. `rules` are for round regions and for others; `review` asks for a person regardless."""

    rules: tuple[Rule, Rule]
    region: str | Path | None = None
    mask: Path | None = None
    denoise: Denoising = "none"
    page: int | None = None
    lot: str | None = None
    machine: str | None = None
    product: str | None = None
    review: bool = False


def segment_voids(path: str | os.PathLike[str]) -> Plane:
    """The mask of an X-ray's first page, at the image's size: 0 background, 1 region, 2 void."""
    return shipped_network().segment(preprocess(read_image(Path(path))).grey).mask


def inspect(lab: Lab, image: ImageFile, request: Request) -> list[Inspection]:
    """Inspect each page. The same content, inspected the same way, is measured only once."""
    settings, digest = imaging_settings(lab), file_digest(image.path)
    pages = count_pages(image.path)
    if request.mask and pages > 1 and request.page is None:
        raise UsageError(f"{image.name} has {pages} pages. Say which page the mask belongs to.")
    named = {label: value for label in LABELS if (value := getattr(request, label))}
    method = _method(lab, request, settings)
    results = []
    for page in range(1, pages + 1) if request.page is None else [request.page]:
        key = xxhash.xxh3_128_hexdigest(f"{digest} {page} {method}".encode())
        name = f"{image.name}, page {page}" if pages > 1 else image.name
        if not records.revisit(lab, key, named):
            made, values = _measure(lab, image, page, request, settings)
            values |= _labels_in(image.origin, settings) | named
            taken_at = datetime.fromtimestamp(image.path.stat().st_mtime, UTC).replace(tzinfo=None)
            values |= {"key": key, "digest": digest, "page": page, "image": name, "taken_at": taken_at}
            _store(lab, made, values, settings)
        done = records.recall(lab, key, name)
        if request.review and not done.ticket:
            ticket = _open_ticket(lab, key, name, done.labels, done.report, "A review was asked for.")
            records.revisit(lab, key, {"verdict": "review", "ticket_id": ticket.id})
            done = records.recall(lab, key, name)
        results.append(done)
    return results


def _method(lab: Lab, request: Request, settings: ImagingSettings) -> str:
    """Everything besides the image that a verdict depends on."""
    region = file_digest(request.region) if isinstance(request.region, Path) else request.region
    segmenter = file_digest(request.mask) if request.mask else lab.shared(configured_segmenter).name
    chosen = (settings.review_margin, settings.polarity, settings.pixel_size_um)
    rules = [rule.model_dump_json() for rule in request.rules]
    return repr((rules, region, segmenter, request.denoise, chosen))


def _measure(
    lab: Lab, image: ImageFile, page: int, request: Request, settings: ImagingSettings
) -> tuple[Report, Row]:
    stages = Stages(lab)
    picture, machine = stages.preprocess(image, page, request.denoise)
    found = stages.segment(picture, request.rules[1].acoustic, request.region, request.mask)
    regions, rule, checks = stages.measure(found, request.rules)
    with stages.traced("Error analysis") as details:
        outcome, doubts = analyse(picture, found, checks, rule, settings.review_margin)
        details.update(outcome=outcome, doubts=[doubt.reason for doubt in doubts])

    flagged = {check.region.number for check in checks if check.excess > 0}
    stem, size = image.origin.stem, picture.pixel_size_um
    overlay = draw_overlay(picture.grey, found.mask, regions, flagged)
    artifacts = [
        lab.artifacts.save(f"{stem}-overlay.jpg", overlay, "image", "Overlay"),
        lab.artifacts.save(f"{stem}-mask.tif", found.tiff(), "mask", "Mask"),
    ]
    if voids := report.void_rows(regions, size):
        artifacts.append(lab.artifacts.save(f"{stem}-voids.csv", to_csv(voids), "file", "Every void"))
    caveats = []
    if found.inverted:
        caveats.append("The image was read as a negative, with dense material bright.")
    if 0 < (cut := sum(region.cut for region in regions)) < len(regions):
        caveats.append(
            f"{cut:,} of the {len(regions):,} regions run off the image, and are only partly measured."
        )
    if found.scale < 0.25:
        caveats.append(f"Voids under about {3 / found.scale:.0f} pixels across are not resolved.")
    if request.mask and regions and not voids:
        caveats.append("The mask marks no void: voids have the value 2.")
    made = Report(
        outcome=outcome,
        doubts=doubts,
        rule=rule,
        reading=report.reading(regions, checks, rule),
        detail=report.detail(regions, checks, rule, size),
        rows=report.region_rows(regions, checks, size),
        totals=report.totals(regions),
        artifacts=[Artifact(kind=a.kind, path=Path(a.path).name, label=a.label) for a in artifacts],
        caveats=caveats,
        stages=stages.steps,
    )
    plausible = not any(doubt.kind in ("implausible", "unfamiliar") for doubt in doubts)
    signature = memory.signature(found.mask, checks[0].region.box) if plausible else None
    return made, {"machine": machine, "plausible": plausible, "signature": signature}


def _labels_in(origin: Path, settings: ImagingSettings) -> dict[str, str]:
    """The lot, machine and product that a path names. The match nearest the file's own name counts."""
    labels: dict[str, str] = {}
    for pattern in settings.path_labels:
        for match in pattern.finditer(origin.with_suffix("").as_posix()):
            labels |= {name: text for name, text in match.groupdict().items() if name in LABELS and text}
    return labels


def _store(lab: Lab, made: Report, values: Row, settings: ImagingSettings) -> None:
    """The ticket comes first: if the process dies before the row is written, its key finds it again."""
    known = memory.recognise(lab, values, made.rule.name, settings.memory_similarity)
    verdict, reason = made.outcome, " ".join(doubt.reason for doubt in made.doubts)
    # Memory only ever makes a verdict stricter.
    if known and known.decision == "reject":
        verdict = "review" if verdict == "pass" else "fail"
        reason = f"It is within the limit, but repeats the signature that was rejected in ticket {known.id}."
    elif known:
        reason = f"Not new: it repeats the signature that was approved in ticket {known.id}. {reason}"
    if verdict == "review":
        labels = {label: values.get(label) for label in LABELS}
        if not known and (note := worded_by_model(lab, made.doubts)):
            labels["model_note"] = note
        values["ticket_id"] = _open_ticket(lab, values["key"], values["image"], labels, made, reason).id
    records.add(lab, made, values | {"verdict": verdict, "repeats_ticket_id": known and known.id})


def _open_ticket(lab: Lab, key: str, name: str, labels: Row, made: Report, reason: str) -> Ticket:
    overlay = str(lab.artifacts.folder / made.artifacts[0].path)
    details = {"image": name, **labels, **made.totals, "rule": made.rule.name, "overlay": overlay}
    details = {label: value for label, value in details.items() if value is not None}
    return lab.reviews.open("image", f"image:{key}", f"{name}: {made.reading}", reason, details)
