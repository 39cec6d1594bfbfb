"""The images of an FA job, and mould voids on its acoustic scans."""

import re
from pathlib import Path, PureWindowsPath

from fabsleuth.core.errors import CannotAnswer, FabsleuthError, Unavailable
from fabsleuth.core.finding import Artifact, Finding, Source
from fabsleuth.core.tool import Need, tool
from fabsleuth.core.wording import count, listing
from fabsleuth.imaging.library import SUFFIXES, ImageFile, find_image
from fabsleuth.knowledge.connectors.settings import HasJobSystem
from fabsleuth.knowledge.jobs import Image, Job, find_job
from fabsleuth.knowledge.needs import AnyJobs
from fabsleuth.lab import Lab

MOST_IMAGES = 50

JobImages = Need(lambda lab: HasJobSystem.met(lab) or AnyJobs.met(lab), AnyJobs.missing)


@tool(needs=[JobImages])
def job_images(lab: Lab, job: str) -> Finding:
    """Show an FA job's images with their labels, from its record or from the job system.

    Args:
        job: The job's id.
    """
    record, caveats = _job(lab, job)
    if not record.images:
        raise CannotAnswer(" ".join([f"Job {record.id} has no images on record.", *caveats]))
    rows, artifacts = [], []
    for image in record.images[:MOST_IMAGES]:
        saved = None
        try:
            path = _file(lab, record, image).path
            if not path.is_relative_to(lab.artifacts.folder):
                path = Path(lab.artifacts.save(f"{record.id}-{path.name}", path.read_bytes()).path)
            saved = str(path)
            artifacts.append(Artifact(kind="image", path=saved, label=image.label or _name(image)))
        except (FabsleuthError, OSError) as error:
            caveats.append(f"{_name(image)} cannot be opened. {error}")
        rows.append({"job": record.id, "name": _name(image), "label": image.label, "image": saved})
    labels = listing([image.label or _name(image) for image in record.images], 12)
    summary = f"Job {record.id} has {count(len(record.images), 'image')}: {labels}."
    if len(artifacts) < len(record.images):
        summary += f" {len(artifacts):,} of them {'is' if len(artifacts) == 1 else 'are'} shown."
    sources = [Source(kind="job", ref=record.id)]
    return Finding(summary=summary, rows=rows, artifacts=artifacts, sources=sources, caveats=caveats)


@tool(needs=[JobImages])
def job_mould_voids(lab: Lab, job: str) -> Finding:
    """Find mould voids on a job's top-side acoustic (SAM) scans, picked by their labels.

    Args:
        job: The job's id.
    """
    from fabsleuth.imaging import mould

    record, unlisted = _job(lab, job)
    views = [(image, mould.is_top_side_scan(lab, _label(image))) for image in record.images]
    top, no_side = ([image for image, view in views if view is wanted] for wanted in (True, None))
    if not top and not no_side:
        labels = listing(image.label or _name(image) for image in record.images)
        has = f"Its images are {labels}." if record.images else "It has no images."
        raise CannotAnswer(f"Job {record.id} has no top-side acoustic scan. {' '.join([has, *unlisted])}")
    files, missing = [], []
    for image in top or no_side:
        try:
            files.append(_file(lab, record, image))
        except (FabsleuthError, OSError) as error:
            missing.append(f"The scan {_name(image)} cannot be opened. {error}")
    if not files:
        raise CannotAnswer(f"Job {record.id}: {' '.join(missing)} Load it with `fabsleuth ingest`.")
    finding = mould.find_mould_voids(lab, files, record.package)
    finding.summary = f"Job {record.id}: {finding.summary}"
    finding.rows = [{"job": record.id, **row} for row in finding.rows]
    finding.sources.insert(0, Source(kind="job", ref=record.id))
    finding.scope = f"job {record.id}, {len(files):,} of its {count(len(record.images), 'image')}"
    finding.caveats += missing + unlisted
    if not top:
        finding.caveats.append("No label says which side was scanned, so the scans were taken as top-side.")
    elif no_side:
        finding.caveats.append(f"Left out, as no side is named: {listing(map(_name, no_side))}.")
    return finding


def _job(lab: Lab, job_id: str) -> tuple[Job, list[str]]:
    """The job with the images that the job system lists too, and a caveat if that could not be asked."""
    if not HasJobSystem.met(lab):
        return find_job(lab, job_id), []
    from fabsleuth.knowledge.connectors.job_system import JobSystem

    try:
        job = find_job(lab, job_id)
    except (CannotAnswer, Unavailable):
        if (listed := JobSystem(lab).images(job_id)) is None:
            raise
        return Job(id=job_id, images=listed), []
    try:
        listed = JobSystem(lab).images(job.id) or []
    except Unavailable as error:
        if not job.images:
            raise
        lab.notice(str(error))
        return job, ["The job system could not be asked for more images."]
    paths = {image.path for image in listed}
    job.images = [image for image in job.images if image.path not in paths] + listed
    return job, []


def _name(image: Image) -> str:
    """An export may hold paths from Windows, whose rules also split those from elsewhere."""
    return PureWindowsPath(image.path.partition("?")[0]).name


def _label(image: Image) -> str:
    return f"{image.label} {_name(image)}"


def _file(lab: Lab, job: Job, image: Image) -> ImageFile:
    """Where the job says that it is, or else the loaded image of that name."""
    if HasJobSystem.met(lab) and re.match(r"(?i)https?://", image.path):
        from fabsleuth.knowledge.connectors.job_system import JobSystem

        saved, named = Path(JobSystem(lab).save(job.id, image).path), Path(_name(image))
        return ImageFile(saved, named if named.suffix.lower() in SUFFIXES else saved)
    is_there = not lab.is_strange_share(image.path) and Path(image.path).is_file()
    found = find_image(lab, image.path if is_there else _name(image))
    if found.path.suffix.lower() not in SUFFIXES:
        raise CannotAnswer("It is not a TIFF, PNG, JPEG or BMP file.")
    return found
