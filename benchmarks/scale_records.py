"""Jobs, reports and X-rays for `scale.py`, in copies of one size: 10,000 jobs, 10 reports and 100 images."""

import csv
from datetime import date, timedelta

import numpy as np
from PIL import Image, ImageDraw
from search_speed import Writer

JOBS, REPORTS, IMAGES = 10_000, 10, 100
HEADER = ["Job ID", "Opened", "Package", "Lot", "Summary", "Mechanism", "Product", "Customer", "Status"]
RETURN = "RMA-0001"


def write_jobs(folder, copy):
    """One export, a month older with each copy, and reports on its first jobs. No two jobs read the same."""
    folder.mkdir(parents=True, exist_ok=True)
    writer, rows = Writer(100 + copy), []
    for number in range(copy * JOBS, (copy + 1) * JOBS):
        job, _, *rest = writer.job(number)
        opened = date(2026, 6, 1) - timedelta(days=number // 320)
        status = "Closed" if number % 50 else "Open"
        rows.append([job, opened, *rest, f"PX{number % 61:03d}", f"Customer{number % 199}", status])
    with (folder / f"jobs-{copy}.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([HEADER, *rows])
    for job, _, package, _, summary, mechanism, *_ in rows[:REPORTS]:
        text = f"# Report {job}\n\nOne unit in {package}. {summary}\n\n## Conclusion\n\n{mechanism}.\n"
        (folder / f"{job}.md").write_text(text, "utf-8")


def write_return(folder, image):
    """An open return that can be traced to a die."""
    header = ["Job ID", "Summary", "Findings", "Lot", "Wafer", "X", "Y", "Status", "Images"]
    told = [
        "Field return with high standby current",
        "X-ray shows no voids. Emission spot in the gate oxide.",
    ]
    with (folder / "return.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, [RETURN, *told, "A102", 1, 17, 17, "Open", image]])


def write_images(folder, copy):
    """Small X-rays of four solder balls. A copy differs from the first in one corner pixel."""
    for number in range(IMAGES):
        random = np.random.default_rng(number)
        image = Image.new("L", (192, 192), 200)
        draw = ImageDraw.Draw(image)
        for x, y in [(48, 48), (48, 144), (144, 48), (144, 144)]:
            draw.circle((x, y), 34, 60)
            draw.circle((x + random.integers(-9, 9), y + random.integers(-9, 9)), random.uniform(4, 17), 120)
        pixels = (np.asarray(image) + random.normal(0, 3, (192, 192))).astype(np.uint8)
        pixels[0, 0] = 150 + copy
        place = folder / f"machine-X{number % 3}" / f"lot-X{copy:02d}{number // 10}"
        place.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(place / f"part-{copy * IMAGES + number}.png", compress_level=1)
