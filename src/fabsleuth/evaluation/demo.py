"""The demo: a simulated lab in a workspace of its own, and questions about what was planted in it."""

from pathlib import Path

from fabsleuth.core.errors import UsageError
from fabsleuth.evaluation.simulator import write_lab

_MARK = "synthetic-lab"


def prepare(folder: Path) -> tuple[Path, list[str]]:
    """Write the lab's files into the demo workspace. Returns their folder, and the questions to ask."""
    files = folder / _MARK
    if folder.is_dir() and any(folder.iterdir()) and not files.is_dir():
        raise UsageError(f"{folder} holds other data, and the demo needs a folder of its own.")
    truth = write_lab(files, seed=0)
    site, chamber = truth.with_cause("site")[0], truth.with_cause("chamber")[0]
    returned = truth.customer_return
    assert returned is not None
    return files, [
        "Which 3 lots have the lowest yield?",
        f"Why is lot {site.lot} low?",
        f"Why is lot {chamber.lot} low?",
        f"Is anything wrong with lot {truth.healthy[-1].lot}?",
        "Have we seen lifted ball bonds after high temperature storage before?",
        "A QFN opens after reflow and its underside bulges. We have not opened it. What do I do next?",
        f"Trace the return in job {returned.job} to its sort data and precedents, and draft the 8D report.",
        "What is the yield of lot Z999?",
    ]
