"""What is known of one failure, from its job and from analyses, as the parts of a report."""

import re
import tomllib
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from fabsleuth.core.finding import Row, Source
from fabsleuth.core.run import Evidence
from fabsleuth.core.wording import as_name, listing, quoted
from fabsleuth.knowledge.jobs import Job
from fabsleuth.reports.document import Text
from fabsleuth.reports.draft import Draft, table
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select

_MOST_IMAGES, _MOST_RECORDS, _READINGS = 24, 200, 4
_ANALYSES = {
    "trace": ("trace_return", "die_readings"),
    "risk": ("lots_at_risk",),
    "precedents": ("similar_jobs", "search_cases"),
    "diagnosis": ("diagnose", "abductive_reasoning", "explain_excursion"),
    "steps": ("next_steps", "practical_reasoning"),
}
_NOT_EVIDENCE = ("draft_report", "export_rows", "get_job", "job_images", "loaded_data")


@cache
def _vocabulary() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("entries.toml").read_text("utf-8"))


def _key(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.casefold())


class Dossier:
    """Each method adds one part to the draft's current section."""

    def __init__(self, draft: Draft, job: Job | None, scope: Scope) -> None:
        self.draft, self.job, self._lots = draft, job, scope.lots
        self._record = ""
        self._taken: set[str] = set()
        self.found: dict[str, list[Evidence | str]] = {name: [] for name in _ANALYSES}
        # What the run found about another job has no place here.
        own = [
            item
            for item in draft.lab.evidence
            if item.tool not in _NOT_EVIDENCE
            and not (job and _key(str(item.arguments.get("job") or job.id)) != _key(job.id))
        ]
        if job:
            exports = [Source(kind="file", ref=name) for name in job.sources]
            self._record = draft.cite(f"The record of job {job.id}", exports)
            for name, tools in _ANALYSES.items():
                if name not in ("diagnosis", "steps") or not self.settled:
                    made = [item for item in own if item.tool == tools[0] and item.arguments.get("job")]
                    self.found[name].append(made[-1] if made else draft.analyse(tools[0], job=job.id))
        elif given := scope.model_dump(exclude_defaults=True):
            select(draft.lab, scope)
            explained = draft.analyse("explain_excursion", **given)
            own += [explained] if isinstance(explained, Evidence) and explained not in own else []
            if len(scope.lots) == 1:
                self.found["risk"].append(draft.analyse("lots_at_risk", lot=scope.lots[0]))
        for name, tools in _ANALYSES.items():
            if not any(isinstance(item, Evidence) for item in self.found[name]):
                self.found[name] = [item for item in own if item.tool in tools] or self.found[name]
        placed = [item for items in self.found.values() for item in items if isinstance(item, Evidence)]
        self.others = [item for item in own if all(item.finding != other.finding for other in placed)]
        draft.used += [item for item in own if item not in draft.used]

    def recorded(self, name: str) -> str:
        """The job's own words on an entry of entries.toml, or nothing."""
        if self.job is None:
            return ""
        words = _vocabulary()
        wanted = set(map(_key, words["entries"][name].get("headers", [])))
        columns = {header: text for header, text in self.job.extra.items() if _key(header) in wanted}
        self._taken |= set(columns)
        texts = [getattr(self.job, name, ""), *columns.values()]
        return "\n".join(text for text in texts if _key(text) not in ("", *words["blanks"]))

    def hedged(self, name: str) -> bool:
        return any(word in self.recorded(name).casefold() for word in _vocabulary()["hedges"])

    @property
    def settled(self) -> bool:
        return bool(self.recorded("mechanism")) and not self.hedged("mechanism")

    def first(self, analysis: str) -> Evidence | None:
        return next((item for item in self.found[analysis] if isinstance(item, Evidence)), None)

    def facts(self) -> dict[str, str | None]:
        job = self.job or Job(id="", lots=self._lots)
        quantity = " of ".join(filter(None, [job.quantity_failed, job.quantity_total]))
        needed = {
            "Job": job.id,
            "Customer": job.customer,
            "Product": job.product,
            "Package": job.package,
            "Lots": listing(job.all_lots, 20),
            "Quantity failed": quantity if job.quantity_failed else "",
            "Point of failure": job.point_of_failure,
            "Analyst": job.analyst,
        }
        optional = {
            "Date code": job.date_code,
            "Stress": job.stress,
            "Opened": job.opened,
            "Closed": job.closed,
            "Status": job.status,
        }
        given: dict[str, str | None] = {label: value or None for label, value in needed.items()}
        return given | {label: str(value) for label, value in optional.items() if value}

    def entry(self, name: str, label: str = "") -> None:
        """What the job records, or else a gap."""
        if not (text := self.recorded(name)):
            self.draft.gap(_vocabulary()["entries"][name]["ask"])
            return
        doubtful = name in ("mechanism", "root_cause") and self.hedged(name)
        self.draft.add(
            Text(
                f"{label}: {as_name(text)}" if label else text,
                "hypothesis" if doubtful else "body",
                self._record,
            )
        )

    def summary(self) -> None:
        self.problem(brief=True)
        known = {"mechanism": "Recorded mechanism", "root_cause": "Recorded root cause"}
        for name, label in known.items():
            if self.recorded(name):
                self.entry(name, label)
        if missing := [name.replace("_", " ") for name in known if not self.recorded(name)]:
            self.draft.add(Text(f"No {listing(missing, joiner='or')} is recorded yet."))
        self.draft.lead(self.first("trace"))
        self.draft.lead(self.first("precedents"))
        self.draft.lead(self.first("diagnosis"), "hypothesis")

    def problem(self, brief: bool = False) -> None:
        job, draft = self.job, self.draft
        if job is None:
            if draft.lab.question:
                draft.add(Text(f"As asked: “{draft.lab.question}”"))
            if not brief:
                draft.gap("Describe the part, how and where it fails, and how many have failed.")
            return
        mode = f"Failure mode: {job.failure_mode}" if job.failure_mode else ""
        texts = list(dict.fromkeys(filter(None, [job.title, job.summary, mode])))
        for text in texts[:1] if brief else texts:
            draft.add(Text(f"Reported: {quoted(text)}." if brief else text, cites=self._record))
        if not texts and not brief:
            draft.gap("No complaint is recorded. Describe how and where the part fails.")

    def samples(self) -> None:
        rows = [sample.model_dump() for sample in self.job.samples] if self.job else []
        rows = [{"sample": row.pop("name"), **row} for row in rows]
        if shown := table(rows, most=_MOST_RECORDS):
            self.draft.add(shown)
        else:
            self.draft.gap("No sample is recorded. List the units received, with their markings.")

    def findings(self) -> None:
        steps = self.job.steps if self.job else []
        if not steps:
            self.draft.gap("No analysis step is recorded. List each method and what it showed or ruled out.")
        for step in steps:
            when = ", ".join(map(str, filter(None, [step.sample and f"sample {step.sample}", step.date])))
            what = " ".join(filter(None, [step.method, when and f"({when})"]))
            if step.finding:
                self.draft.add(Text(f"{what}: {step.finding}" if what else step.finding, cites=self._record))
            else:
                self.draft.gap(f"{what}: no finding is recorded.")
        images = self.draft.analyse("job_images", job=self.job.id) if self.job else None
        if isinstance(images, Evidence):
            self._images(images.finding.rows)

    def _images(self, rows: list[Row]) -> None:
        for row in rows[:_MOST_IMAGES]:
            caption = f"{row['label']} ({row['name']})" if row["label"] else row["name"]
            if row["image"]:
                self.draft.photo(Path(row["image"]), caption, self._record)
            else:
                self.draft.gap(f"Insert the image “{caption}”, or load it with `fabsleuth ingest`.")
        if len(rows) > _MOST_IMAGES:
            self.draft.note([f"Only the job's first {_MOST_IMAGES} images are shown."])

    def test_data(self) -> None:
        if not self.found["trace"]:
            self.draft.note(["The unit was not traced to its test data."])
        for item in self.found["trace"]:
            if isinstance(item, str):
                self.draft.finding(item)
                continue
            by_stage: dict[tuple[Any, ...], list[Row]] = {}
            for row in item.finding.rows:
                if "test" in row:
                    place = tuple(row.get(name) for name in ("lot", "wafer", "x", "y", "stage"))
                    unit = row["lot"] if row.get("x") is None else f"x {row['x']}, y {row['y']}"
                    by_stage.setdefault(place, []).append(row | {"tested_as": f"{unit}, {row['stage']}"})
            most = _READINGS if len(by_stage) <= 2 else 2
            furthest = [row for rows in by_stage.values() for row in rows[:most]]
            # A trace ends on the material at risk, which has a place of its own.
            part = slice(-1 if item.tool == "trace_return" and self.first("risk") else None)
            columns = ["tested_as", "test", "pin", "value", "low", "high", "median", "robust_sigmas"]
            self.draft.finding(item, columns, furthest, part)

    def risk(self) -> None:
        if not self.first("risk"):
            self.draft.gap("The lots at risk could not be worked out from test data. List them.")
        for item in self.found["risk"]:
            if isinstance(item, Evidence):
                self.draft.finding(item, ["lot", "reason", "good_dies", "dies_with_signature", "later_lots"])

    def precedents(self) -> None:
        if not self.found["precedents"]:
            self.draft.note(["Past jobs were not searched."])
        for item in self.found["precedents"]:
            rows = [] if isinstance(item, str) else item.finding.rows
            alike = [row | {"match": row.get("strength")} for row in rows if row.get("strength") != "weak"]
            columns = ["id", "match", "product", "summary", "mechanism", "root_cause"]
            self.draft.finding(item, columns, alike[:5], slice(1))
            self.draft.note(
                ["Other jobs may be confidential: check before this goes to a customer."] if alike else []
            )

    def mechanism(self) -> None:
        self.entry("mechanism", "Recorded mechanism")
        for item in self.found["diagnosis"]:
            ranked = isinstance(item, Evidence) and item.tool == "diagnose"
            columns = ["mechanism", "likelihood_pct", "evidence_for", "evidence_against"] if ranked else ()
            part = slice(1 if ranked else None)
            self.draft.finding(item, columns, part=part, figures=slice(0 if ranked else 3), role="hypothesis")

    def escape(self) -> None:
        trace = self.first("trace")
        stood_out = [v.subject for v in trace.finding.verdicts if v.value == "abnormal"] if trace else []
        self.entry("escape")
        if trace and stood_out and not self.recorded("escape"):
            text = (
                f"The {stood_out[0]} stood out from its peers and still passed. If that reading comes from "
                "the defect, an outlier screen or a tighter limit on that test could have stopped it."
            )
            self.draft.add(Text(text, "hypothesis", self.draft.cite_evidence(trace)))

    def next_steps(self) -> None:
        for item in self.found["steps"]:
            if isinstance(item, Evidence):
                self.draft.heading("Proposed next steps")
                if item.tool == "next_steps":
                    columns = ["step", "method", "purpose", "destroys"]
                    self.draft.finding(item, columns, omit=lambda text: text.startswith("1. "))
                else:
                    self.draft.finding(item, ())

    def appendices(self) -> None:
        """The run's other evidence, and the job's columns that no part has used."""
        if self.others:
            self.draft.section("Further evidence")
        for item in self.others:
            self.draft.finding(item)
        extra = self.job.extra if self.job else {}
        if rest := [f"{header}: {text}" for header, text in extra.items() if header not in self._taken]:
            self.draft.section("Also on record")
            self.draft.add(Text("\n".join(rest), cites=self._record))
