"""Mould voids on the acoustic scans of an FA job."""

from pathlib import Path, PureWindowsPath

from fabsleuth.core.errors import CannotAnswer, FabsleuthError
from fabsleuth.core.finding import Finding, Source
from fabsleuth.core.tool import tool
from fabsleuth.core.wording import count, listing
from fabsleuth.imaging.library import ImageFile, find_image
from fabsleuth.knowledge.jobs import Image, find_job
from fabsleuth.knowledge.needs import Jobs
from fabsleuth.lab import Lab


@tool(needs=[Jobs])
def job_mould_voids(lab: Lab, job: str) -> Finding:
    """Find mould voids on a job's top-side acoustic (SAM) scans, picked by their labels.

    Args:
        job: The job's id.
    """
    from fabsleuth.imaging import mould

    record = find_job(lab, job)
    views = [(image, mould.is_top_side_scan(lab, _label(image))) for image in record.images]
    top, no_side = ([image for image, view in views if view is wanted] for wanted in (True, None))
    if not top and not no_side:
        labels = listing(image.label or _name(image) for image in record.images)
        has = f"Its images are {labels}." if record.images else "It has no images."
        raise CannotAnswer(f"Job {record.id} has no top-side acoustic scan. {has}")
    files, missing = [], []
    for image in top or no_side:
        try:
            files.append(_file(lab, image))
        except (FabsleuthError, OSError) as error:
            missing.append(f"The scan {_name(image)} cannot be opened. {error}")
    if not files:
        raise CannotAnswer(f"Job {record.id}: {' '.join(missing)} Load it with `fabsleuth ingest`.")
    finding = mould.find_mould_voids(lab, files, record.package)
    finding.summary = f"Job {record.id}: {finding.summary}"
    finding.rows = [{"job": record.id, **row} for row in finding.rows]
    finding.sources.insert(0, Source(kind="job", ref=record.id))
    finding.scope = f"job {record.id}, {len(files):,} of its {count(len(record.images), 'image')}"
    finding.caveats += missing
    if not top:
        finding.caveats.append("No label says which side was scanned, so the scans were taken as top-side.")
    elif no_side:
        finding.caveats.append(f"Left out, as no side is named: {listing(map(_name, no_side))}.")
    return finding


def _name(image: Image) -> str:
    """An export may hold paths from Windows, whose rules also split those from elsewhere."""
    return PureWindowsPath(image.path).name


def _label(image: Image) -> str:
    return f"{image.label} {_name(image)}"


def _file(lab: Lab, image: Image) -> ImageFile:
    """Where the job says that it is, or else the loaded image of that name."""
    return find_image(lab, image.path if Path(image.path).is_file() else _name(image))
