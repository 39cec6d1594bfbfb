"""Void inspection: accuracy on real X-rays, safety on simulated ones, speed and memory.

    python benchmarks/voids.py

The real images in ../shared/data/xrays were never trained on. Two thirds were looked at while the simulator
was written; every third, in name order, was set aside until the model was final.
"""

import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image
from scipy import ndimage
from skimage.filters import threshold_otsu

from fabsleuth import Workspace, segment_voids

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "training"))
import void_simulator  # noqa: E402

REAL = ROOT.parent / "shared" / "data" / "xrays"
LIMIT, CLEAR_BY, SCENES, SEED = 25, 5, 400, 2027


def show(name, figure, target="", met=None):
    print(f"{name:<62}{figure:>16}  {target:<16}{'' if met is None else 'met' if met else 'missed'}")


def agreement(mask, truth):
    """Void IoU, and the error in void share in points."""
    union = ((mask == 2) | (truth == 2)).sum()
    found, true = (100 * (one == 2).sum() / max(1, (one > 0).sum()) for one in (mask, truth))
    return ((mask == 2) & (truth == 2)).sum() / union if union else 1.0, abs(found - true)


def otsu(path, truth):
    """The baseline is given the true region, and one threshold for all of it."""
    grey = np.asarray(Image.open(path).convert("L"))
    return (truth > 0) * (1 + (grey > threshold_otsu(grey[truth > 0])))


def real_images():
    paths = sorted((REAL / "images").iterdir())
    ours, baseline = [], []
    for path in paths:
        truth = np.asarray(Image.open(REAL / "masks" / f"{path.stem}.png"))
        ours.append(agreement(segment_voids(path), truth))
        baseline.append(agreement(otsu(path, truth), truth))
    aside = np.arange(len(paths)) % 3 == 2
    for name, chosen in (("all", aside | ~aside), ("looked at", ~aside), ("set aside", aside)):
        (iou, error), (base_iou, base_error) = np.array(ours)[chosen].T, np.array(baseline)[chosen].T
        name = f"Real X-rays, {name} ({chosen.sum()})"
        show(f"{name}: mean void IoU", f"{iou.mean():.3f}", "at least 0.75", iou.mean() >= 0.75)
        show(f"{name}: median share error", f"{np.median(error):.2f}", "at most 2.3", np.median(error) <= 2.3)
        show(
            "  Otsu inside the true region: IoU, error", f"{base_iou.mean():.3f}, {np.median(base_error):.2f}"
        )


def worst_share(scene):
    """The highest void share of a region that lies wholly in the image, and whether any runs off it."""
    labels, count = ndimage.label(scene.region, np.ones((3, 3)))
    cut = set(np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])) - {0}
    whole = [label for label in range(1, count + 1) if label not in cut]
    shares = 100 * ndimage.mean(scene.void, labels, whole) if whole else []
    return max(shares, default=None), bool(cut)


def simulated_images(workspace, folder, seed=SEED, scenes=SCENES):
    """A clear case lies wholly in the image and 5 points or more from the limit, however poor the image."""
    over, clear = Counter(), Counter()
    for number in range(scenes):
        scene = void_simulator.xray(np.random.default_rng([seed, number]), 384)
        share, cut = worst_share(scene)
        if share is None:
            continue
        Image.fromarray(255 - scene.image if number % 5 == 0 else scene.image).save(
            path := folder / "scene.png"
        )
        verdict = workspace.tool("inspect_image", image=str(path)).verdicts[0].value
        over[verdict] += share > LIMIT
        if not cut and abs(share - LIMIT) >= CLEAR_BY:
            clear["wrongly failed" if verdict == "fail" and share < LIMIT else verdict] += 1
    show(
        "Simulated X-rays over the limit that passed",
        f"{over['pass']} of {over.total()}",
        "none",
        not over["pass"],
    )
    reviewed = 100 * clear["review"] / clear.total()
    show(
        f"Clear cases sent to review (of {clear.total()})",
        f"{reviewed:.1f} %",
        "at most 15 %",
        reviewed <= 15,
    )
    show("Clear cases under the limit that failed", f"{clear['wrongly failed']}")


def acoustic_scans(workspace, folder):
    counts = Counter()
    for number in range(60):
        scene = void_simulator.acoustic_scan(np.random.default_rng([SEED, number]), 384)
        Image.fromarray(scene.image).save(path := folder / "scan.png")
        mask = workspace.tool("segment_image", image=str(path), acoustic=True).rows[0]["mask"]
        found = tifffile.imread(mask, key=0)
        counts["split"] += ndimage.label(found)[1] == ndimage.label(scene.region)[1]
        for name, one, other in (("true", scene.void, found == 2), ("found", found == 2, scene.void)):
            labels, count = ndimage.label(one, np.ones((3, 3)))
            counts.update({name: count, f"{name} matched": np.count_nonzero(np.unique(labels[other]))})
    show("Simulated acoustic scans with the right package count", f"{counts['split']} of 60")
    recall, precision = (counts[f"{name} matched"] / counts[name] for name in ("true", "found"))
    show(f"Mould voids ({counts['true']}): recall, precision", f"{recall:.2f}, {precision:.2f}")


def speed(workspace, folder):
    seconds = []
    for number in range(15):
        scene = void_simulator.xray(np.random.default_rng([SEED, number]), 1000)
        Image.fromarray(scene.image).save(path := folder / "megapixel.png")
        start = time.perf_counter()
        workspace.tool("inspect_image", image=str(path))
        seconds.append(time.perf_counter() - start)
    median = np.median(seconds)
    show(
        "One megapixel, file to stored verdict: median of 15", f"{median:.3f} s", "under 0.3 s", median < 0.3
    )
    show("  slowest", f"{max(seconds):.3f} s")


def memory(folder):
    """Two 16-bit scans: one pad that fills the image, and a panel that must be tiled."""
    for name, part, side in (("one pad", "die_attach", 10_000), ("panel", "thermal_pad", 500)):
        path = Path(tempfile.gettempdir()) / f"fabsleuth-voids-{part}.tif"
        if not path.exists():
            scene = void_simulator.xray(np.random.default_rng(SEED), 500, part)
            tile = np.asarray(Image.fromarray(scene.image).resize((side, side), Image.Resampling.BILINEAR))
            tifffile.imwrite(path, np.tile(tile, (10_000 // side,) * 2) * np.uint16(257))
        start = time.perf_counter()
        peak = subprocess.run(
            [sys.executable, __file__, path, folder], capture_output=True, check=True
        ).stdout
        gigabytes = int(peak) / 1e6
        figure = f"{gigabytes:.2f} GB, {time.perf_counter() - start:.0f} s"
        show(f"100 megapixels, {name}: peak memory", figure, "under 2 GB", gigabytes < 2)


def main():
    if REAL.is_dir():
        real_images()
    with tempfile.TemporaryDirectory() as name, Workspace(Path(name, "workspace"), model="none") as workspace:
        for benchmark in (speed, simulated_images, acoustic_scans):
            benchmark(workspace, Path(name))
        memory(Path(name, "large"))


if __name__ == "__main__":
    if len(sys.argv) == 3:
        Workspace(sys.argv[2], model="none").tool("inspect_image", image=sys.argv[1])
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    else:
        main()
