"""Void inspection as a whole."""

from fabsleuth.core.finding import Finding
from fabsleuth.core.tool import tool
from fabsleuth.core.wording import listing
from fabsleuth.imaging.library import find_image, find_images
from fabsleuth.imaging.settings import Denoising, all_rules, candidate_rules, imaging_settings
from fabsleuth.lab import Lab


@tool()
def inspect_image(
    lab: Lab,
    image: str | None = None,
    rule: str | None = None,
    max_void_pct: float | None = None,
    region: str | None = None,
    mask: str | None = None,
    denoise: Denoising = "none",
    page: int | None = None,
    lot: str | None = None,
    machine: str | None = None,
    product: str | None = None,
) -> Finding:
    """Measure the solder or die-attach voids in an X-ray, and pass it, fail it or send it to review.

    Args:
        image: A file, a folder or the name of a loaded image. By default, every loaded image.
        rule: A rule that void_rules lists. By default bga for round regions, else thermal_pad.
        max_void_pct: The void share allowed in a region, in place of the rule's.
        region: Where to measure, as "x,y,width,height" in pixels or a file that is black elsewhere.
        mask: A ready mask to use in place of the segmenter: 0 background, 1 region, 2 void.
        denoise: A filter to apply first.
        page: One page of a multi-page TIFF, from 1. By default, all.
        lot: The lot to record the result under.
        machine: The machine to record the result under.
        product: The product to record the result under.
    """
    from fabsleuth.imaging.batch import conclude
    from fabsleuth.imaging.pipeline import Request
    from fabsleuth.imaging.stages import region_given

    rules = candidate_rules(imaging_settings(lab), rule, max_void_pct)
    ready = None if mask is None else find_image(lab, mask).path
    images = [find_image(lab, image)] if ready else find_images(lab, image)
    request = Request(rules, region_given(lab, region), ready, denoise, page, lot, machine, product)
    return conclude(lab, images, request)


@tool()
def find_mould_voids(lab: Lab, image: str | None = None, package: str = "") -> Finding:
    """Find voids in the mould compound on a top-side acoustic (SAM) scan of a package or a tray.

    Args:
        image: A file, a folder or the name of a loaded image.
        package: The package type, if known, to check that the model suits it.
    """
    from fabsleuth.imaging import mould

    return mould.find_mould_voids(lab, find_images(lab, image), package)


@tool()
def void_rules(lab: Lab) -> Finding:
    """List the limits on voids in BGA balls, thermal pads and die attach, with their sources."""
    rules = all_rules(imaging_settings(lab)).values()
    sentences = []
    for rule in rules:
        single = {
            "one void": rule.single_pct,
            "a corner void": rule.corner_pct,
            "a void from side to side": rule.across_pct,
        }
        limits = [f"voids of {rule.total_pct:g} % in each {rule.region}"]
        limits += [f"{limit:g} % for {what}" for what, limit in single.items() if limit is not None]
        sentences.append(f"Rule {rule.name} allows {listing(limits)} ({rule.source}).")
    return Finding.of((rule.model_dump() for rule in rules), summary=" ".join(sentences))
