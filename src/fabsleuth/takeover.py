"""Finishes the runs, loads and inspections whose process died or stalled."""

import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace

from fabsleuth import ingest
from fabsleuth.core.errors import FabsleuthError
from fabsleuth.core.finding import Row
from fabsleuth.core.wording import count, listing
from fabsleuth.lab import Lab
from fabsleuth.store.claims import MOST_TRIES, Claim, Claims, Lost, text_path
from fabsleuth.store.runs import Runs

AT_ONCE = 4
LONGEST_PAUSE_SECONDS = 2
FORGET_SECONDS = 7 * 86_400
# Whoever decides a ticket resumes its run, and should get the chance to.
DECIDED_SECONDS = 5


def take_over(lab: Lab) -> list[Row]:
    """Finish all that is abandoned now, one piece after another, and say what came of each."""
    return [_finish(lab, claim) for claim in _abandoned(lab)]


def keep_working(lab: Lab, stop: threading.Event, report: Callable[[Row], None]) -> None:
    """Take work over until `stop` is set. A database that is down is reported once, and waited for."""
    places, trouble = threading.Semaphore(AT_ONCE), ""

    def finish(claim: Claim) -> None:
        try:
            report(_finish(lab, claim))
        finally:
            places.release()

    while not stop.is_set():
        if places.acquire(blocking=False):
            try:
                claim, trouble = next(_abandoned(lab), None), ""
            except Exception as error:
                claim = None
                if not trouble:
                    lab.monitor.failure("looking for work", error)
                    trouble = str(error) if isinstance(error, FabsleuthError) else type(error).__name__
                    report({"kind": "database", "subject": "", "status": "failed", "message": trouble})
            if claim:
                threading.Thread(target=finish, args=(claim,), daemon=True).start()
                continue
            places.release()
        stop.wait(min(LONGEST_PAUSE_SECONDS, lab.database.settings.lease_seconds / 4))


def _abandoned(lab: Lab) -> Iterator[Claim]:
    claims, runs = Claims(lab.database), Runs(lab.database)
    for held in claims.listed():
        if held["abandoned"]:
            paths = claims.details(held["kind"], held["key"]).get("paths")
            # Files on one host's own disk are left to that host.
            in_reach = not paths or any(map(_exists, paths)) or -held["left"] > FORGET_SECONDS
            if in_reach and (claim := claims.take_over(held["kind"], held["key"])):
                yield claim
    for run_id in runs.unclaimed():
        if claim := claims.take("run", run_id, {}):
            yield claim
    while claim := runs.claim_decided(DECIDED_SECONDS):
        yield claim


def _exists(path: str) -> bool:
    return os.path.exists(text_path(path))  # noqa: PTH110, as a folder that is closed to us must not raise


def _finish(lab: Lab, claim: Claim) -> Row:
    paths = claim.details.get("origins") or claim.details.get("paths", [])
    subject = listing((text_path(path).name for path in paths), most=3) if paths else claim.key
    try:
        status, message = _carry_on(replace(lab, notices=[]), claim)
    except Lost:
        status, message = "passed on", "Another process took it over in turn."
    except Exception as error:
        lab.monitor.failure(f"taking over a {claim.kind}", error)
        status, message = "failed", str(error) or type(error).__name__
    return {"kind": claim.kind, "subject": subject, "status": status, "message": message}


def _carry_on(lab: Lab, claim: Claim) -> tuple[str, str]:
    if claim.kind == "run":
        from fabsleuth.agent import answering

        run = answering.carry_on(lab, claim)
        return (run.status, run.answer.partition("\n")[0]) if run else ("dropped", "It had not begun.")
    with claim:
        lab = replace(lab, database=claim.database)
        if claim.kind == "arrival":
            return "dropped", "Any watcher of its folder takes it."
        if claim.tries > MOST_TRIES:
            return "failed", f"{MOST_TRIES} processes died on it, so it is not tried again."
        if claim.kind == "load":
            files = ingest.carry_on(lab, claim.details)
            failures = [file.message for file in files if file.status == "failed"]
            summary = count(len(files) - len(failures), "file")
        else:
            from fabsleuth.imaging import batch

            done, unread = batch.carry_on(lab, claim.details)
            failures, summary = [row["reason"] for row in unread], count(len(done), "image")
    return "failed" if failures else "finished", " ".join([f"{summary}.", *failures[:3]])
