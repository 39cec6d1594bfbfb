"""The four stages of void inspection, one tool each. Each takes what the one before it saved."""

from typing import Literal

from fabsleuth.core.finding import Finding, Source
from fabsleuth.core.tool import tool
from fabsleuth.core.wording import count
from fabsleuth.imaging import report
from fabsleuth.imaging.library import find_image
from fabsleuth.imaging.settings import Denoising, candidate_rules, imaging_settings
from fabsleuth.imaging.tools.inspection import inspect_image
from fabsleuth.lab import Lab

_UNCHECKED = "This is no verdict yet: analyse_errors decides whether the measurement can be trusted."


@tool()
def preprocess_image(
    lab: Lab, image: str | None = None, denoise: Denoising = "none", page: int = 1
) -> Finding:
    """Stretch an image's contrast and optionally denoise it, for segment_image.

    Args:
        image: A file or the name of a loaded image.
        denoise: The filter: median for speckle and hot pixels, gaussian for grain.
        page: The page of a multi-page TIFF, from 1.
    """
    from fabsleuth.imaging.stages import Stages

    file = find_image(lab, image)
    picture, _ = Stages(lab).preprocess(file, page, denoise)
    saved = lab.artifacts.save(f"{file.origin.stem}.png", picture.png(), "image", "Preprocessed image")
    (height, width), (black, white) = picture.grey.shape, picture.window
    done = f"grey levels {black:g} to {white:g} now span black to white"
    done += "" if denoise == "none" else f", after a {denoise} filter"
    row = {"image": saved.path, "width": width, "height": height, "pixel_size_um": picture.pixel_size_um}
    return Finding(
        summary=f"{file.name} is {width:,} × {height:,} pixels; {'it is blank' if picture.blank else done}.",
        rows=[row],
        artifacts=[saved],
        sources=[Source(kind="file", ref=file.name)],
    )


@tool()
def segment_image(
    lab: Lab, image: str | None = None, region: str | None = None, acoustic: bool = False, page: int = 1
) -> Finding:
    """Make the mask of an X-ray's regions and voids, for measure_voids.

    Args:
        image: A file or the name of a loaded image.
        region: Where to look, as "x,y,width,height" in pixels or a file that is black elsewhere.
        acoustic: Whether the image is an acoustic scan.
        page: The page of a multi-page TIFF, from 1.
    """
    from fabsleuth.imaging.measure import measure
    from fabsleuth.imaging.overlay import draw_overlay
    from fabsleuth.imaging.stages import Stages, region_given

    file, stages = find_image(lab, image), Stages(lab)
    picture, _ = stages.preprocess(file, page, "none")
    found = stages.segment(picture, acoustic, region_given(lab, region))
    regions, stem = measure(found), file.origin.stem
    mask = lab.artifacts.save(f"{stem}-mask.tif", found.tiff(), "mask", "Mask")
    overlay = lab.artifacts.save(
        f"{stem}-overlay.jpg", draw_overlay(picture.grey, found.mask, regions), "image", "Overlay"
    )
    voids = sum(len(one.voids) for one in regions)
    return Finding(
        summary=f"The mask of {file.name} marks {count(len(regions), 'region')} and {count(voids, 'void')}.",
        rows=[{"image": str(file.path), "mask": mask.path, "regions": len(regions), "voids": voids}],
        artifacts=[mask, overlay],
        sources=[Source(kind="file", ref=file.name)],
        caveats=[_UNCHECKED],
    )


@tool()
def measure_voids(
    lab: Lab,
    mask: str,
    rule: str | None = None,
    max_void_pct: float | None = None,
    by: Literal["region", "void"] = "region",
) -> Finding:
    """Measure the voids in a ready mask, and compare them with a rule's limits.

    Args:
        mask: A file from segment_image, or any with 0 for background, 1 for region and 2 for void.
        rule: A rule that void_rules lists. By default bga for round regions, else thermal_pad.
        max_void_pct: The void share allowed in a region, in place of the rule's.
        by: Whether a row is a region or a void.
    """
    from fabsleuth.imaging.segmentation import read_mask
    from fabsleuth.imaging.stages import Stages

    settings, file = imaging_settings(lab), find_image(lab, mask)
    rules = candidate_rules(settings, rule, max_void_pct)
    found = read_mask(file.path, None)
    regions, used, checks = Stages(lab).measure(found, rules)
    size = settings.pixel_size_um or found.pixel_size_um
    reading, detail = report.reading(regions, checks, used), report.detail(regions, checks, used, size)
    return Finding(
        summary=f"In {file.name}, {reading}.\n\n{detail}",
        rows=report.void_rows(regions, size) if by == "void" else report.region_rows(regions, checks, size),
        sources=[Source(kind="file", ref=file.name)],
        caveats=[_UNCHECKED],
    )


@tool()
def analyse_errors(
    lab: Lab,
    image: str,
    mask: str,
    rule: str | None = None,
    max_void_pct: float | None = None,
    page: int | None = None,
) -> Finding:
    """Check a void mask against its image, then give the verdict or send the case to review.

    Args:
        image: The image that was segmented.
        mask: A file from segment_image, or any with 0 for background, 1 for region and 2 for void.
        rule: A rule that void_rules lists. By default bga for round regions, else thermal_pad.
        max_void_pct: The void share allowed in a region, in place of the rule's.
        page: The page of a multi-page TIFF, from 1.
    """
    return inspect_image(lab, image, rule, max_void_pct, mask=mask, page=page)
