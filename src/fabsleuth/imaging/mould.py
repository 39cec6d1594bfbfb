"""Voids in the mould compound, from top-side acoustic scans of one package or a tray."""

import re
import tomllib
from collections import Counter
from collections.abc import Sequence
from importlib.resources import files
from typing import Literal

from fabsleuth.core.errors import InputError
from fabsleuth.core.export import to_csv
from fabsleuth.core.finding import Finding, Row, Source, Verdict
from fabsleuth.core.wording import count, listing, percent
from fabsleuth.imaging import report
from fabsleuth.imaging.doubts import doubts_about_image
from fabsleuth.imaging.library import ImageFile
from fabsleuth.imaging.measure import measure
from fabsleuth.imaging.overlay import draw_overlay
from fabsleuth.imaging.reading import count_pages
from fabsleuth.imaging.settings import imaging_settings
from fabsleuth.imaging.stages import Stages
from fabsleuth.lab import Lab

# The least confidence of each band.
BANDS = {"high": 0.85, "medium": 0.7, "low": 0.0}
SIMULATED = "Mould-void detection is validated on simulated scans only. Confirm on the overlay."

Words = Literal["acoustic", "top_side", "other_views", "unmoulded_packages"]


def mentions(lab: Lab, text: str, words: Words) -> bool:
    own = imaging_settings(lab).mould.get(words)
    shipped = tomllib.loads((files(__package__) / "mould.toml").read_text("utf-8"))[words]
    choices = "|".join(shipped if own is None else [word.pattern for word in own]) or "(?!)"
    spaced = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=SAM)(?=[A-Z][a-z])", " ", text)
    return bool(re.search(rf"(?<![a-z])(?:{choices})(?![a-z])(?!(?<=\d)\d)", spaced, re.IGNORECASE))


def is_top_side_scan(lab: Lab, label: str) -> bool | None:
    """None for an acoustic scan whose label names no side."""
    if not mentions(lab, label, "acoustic") or mentions(lab, label, "other_views"):
        return False
    return mentions(lab, label, "top_side") or None


def find_mould_voids(lab: Lab, images: Sequence[ImageFile], package: str = "") -> Finding:
    """No standard sets a limit on mould voids, so they are reported and not judged."""
    finding = Finding(summary="", caveats=[SIMULATED])
    outside = []
    for image in images:
        finding.sources.append(Source(kind="file", ref=image.name))
        try:
            pages = count_pages(image.path)
            for page in range(1, pages + 1):
                name = f"{image.name}, page {page}" if pages > 1 else image.name
                if reasons := _scan(lab, image, page, name, finding):
                    outside.append(f"{name} lies outside what the model was made for. {reasons}")
                    finding.verdicts.append(Verdict(subject=name, value="review"))
        except InputError as error:
            if len(images) == 1:
                raise
            outside.append(str(error))
    paragraphs = [_conclusion(finding.rows), " ".join(outside)] if finding.rows else [" ".join(outside)]
    if finding.rows and outside:
        paragraphs[0] += f" {count(len(outside), 'scan')} could not be used."
    if mentions(lab, package, "unmoulded_packages"):
        warning = (
            f"The package type {package} lies outside what the model was made for, which is moulded plastic"
        )
        paragraphs.insert(0, f"{warning} packages, so do not rely on what follows.")
        finding.verdicts.append(Verdict(subject=package, value="review"))
    finding.summary = "\n\n".join(filter(None, paragraphs))
    return finding


def _scan(lab: Lab, image: ImageFile, page: int, name: str, finding: Finding) -> str:
    """Add a scan's packages to the finding, or say why it cannot be used."""
    stages = Stages(lab)
    picture, _ = stages.preprocess(image, page, "none")
    found = stages.segment(picture, acoustic=True)
    with stages.traced("Measure") as details:
        packages = measure(found)
        details.update(report.totals(packages))
    with stages.traced("Error analysis") as details:
        reasons = [doubt.reason for doubt in doubts_about_image(picture, found, packages, acoustic=True)]
        details["doubts"] = reasons = reasons or ([] if packages else ["No package was found."])
    if reasons:
        return " ".join(reasons)
    voids = report.void_rows(packages, picture.pixel_size_um)
    for void in voids:
        void["band"] = next(band for band, least in BANDS.items() if void["confidence"] >= least)
    bands = Counter((void["region"], void["band"]) for void in voids)
    for row in report.region_rows(packages, [], picture.pixel_size_um):
        number = row.pop("region")
        del row["limit_pct"], row["over_limit"]
        by_band = {f"{band}_confidence": bands[number, band] for band in BANDS}
        finding.rows.append({"image": name, "package": number, "voids": row["voids"], **by_band, **row})
    stem, overlay = image.origin.stem, draw_overlay(picture.grey, found.mask, packages)
    finding.artifacts.append(
        lab.artifacts.save(f"{stem}-overlay.jpg", overlay, "image", f"Overlay of {name}")
    )
    if voids:
        finding.artifacts.append(
            lab.artifacts.save(f"{stem}-voids.csv", to_csv(voids), "file", f"Voids of {name}")
        )
    return ""


def _conclusion(rows: list[Row]) -> str:
    scans = list(dict.fromkeys(row["image"] for row in rows))
    seen = f"{count(len(rows), 'package')} in {scans[0] if len(scans) == 1 else count(len(scans), 'scan')}"
    voided = [row for row in rows if row["voids"]]
    if not voided:
        return f"No mould void was found in {seen}."
    bands = listing(f"{sum(row[f'{band}_confidence'] for row in rows):,} {band}" for band in BANDS)
    worst = max(voided, key=lambda row: row["void_pct"])
    place = f"package {worst['package']}" + (f" of {worst['image']}" if len(scans) > 1 else "")
    return (
        f"Found {count(sum(row['voids'] for row in rows), 'mould void')} in {len(voided):,} of {seen}: "
        f"{bands} in confidence. The most voided is {place}, at {percent(worst['void_pct'])} of its area."
    )
