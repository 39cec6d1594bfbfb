"""Jobs as findings write them."""

from fabsleuth.core.finding import Row
from fabsleuth.core.wording import as_name, count, listing, quoted
from fabsleuth.knowledge.jobs import Job, Sample

_LISTS = {"samples", "steps", "images", "extra", "sources"}


def shorten(text: str, width: int) -> str:
    """One line of at most `width` characters, without a closing full stop."""
    line = " ".join(text.split())
    if len(line) > width:
        gap = line.rfind(" ", width // 2, width - 3)
        return f"{line[: gap if gap > 0 else width - 4]} […]"
    return line.rstrip(" .。")


def there_are(jobs: int, scope: str) -> str:
    return f"There {'is' if jobs == 1 else 'are'} {count(jobs, 'job')}{f' ({scope})' if scope else ''}"


def headline(job: Job, width: int = 160) -> str:
    """What the job is about, in a few words."""
    return shorten(job.title or job.summary or job.failure_mode or job.description, width)


def conclusion(job: Job) -> str:
    """ "mechanism: EOS; root cause: load dump", or as much of that as is recorded."""
    named = {"mechanism": job.mechanism, "root cause": job.root_cause}
    return "; ".join(f"{label}: {as_name(shorten(text, 200))}" for label, text in named.items() if text)


def job_line(job: Job) -> str:
    subject = ", ".join(map(as_name, filter(None, [job.product, job.package, str(job.opened or "")])))
    found = f" Recorded {conclusion(job)}." if conclusion(job) else ""
    return f"{job.id}{f' ({subject})' if subject else ''}: {as_name(headline(job))}.{found}"


def job_columns(job: Job) -> Row:
    fields = job.model_dump(
        include={"id", "product", "package", "customer", "mechanism", "root_cause", "opened"}
    )
    text = ". ".join(filter(None, [job.title, job.summary])) or job.description
    return {name: value or None for name, value in fields.items()} | {"summary": shorten(text, 300)}


def job_row(job: Job) -> Row:
    """Every field that is recorded. The export's other columns follow under their own headers."""
    row = {name: value for name, value in job.model_dump(exclude=_LISTS).items() if value}
    lists = job.model_dump(include={"samples", "steps", "images"}, exclude_defaults=True)
    return row | lists | {header: value for header, value in job.extra.items() if header not in row | lists}


def describe_sample(sample: Sample) -> str:
    known = {
        "lot": sample.lot,
        "wafer": sample.wafer,
        "x": sample.x,
        "y": sample.y,
        "chip id": sample.chip_id,
    }
    details = [f"{label} {as_name(str(value))}" for label, value in known.items() if value not in ("", None)]
    detail = ", ".join(filter(None, [*details, as_name(sample.note)]))
    return f"{as_name(sample.name)} ({detail})" if sample.name and detail else as_name(sample.name) or detail


def describe_job(job: Job) -> str:
    """The job in full, with its subject and conclusion first."""
    subject = ", ".join(map(as_name, filter(None, [job.product, job.package, job.customer])))
    found = conclusion(job)
    ending = f"Recorded {found}." if found else "No mechanism or root cause is recorded."
    about = headline(job, 300)
    paragraphs = [
        f"Job {job.id}{f' ({subject})' if subject else ''}: {as_name(about) or 'no description'}. {ending}"
    ]
    if job.summary and shorten(job.summary, 10_000) != about:
        paragraphs.append(f"Summary: {quoted(job.summary)}.")

    told = _LISTS | {"id", "title", "summary", "product", "package", "customer", "mechanism", "root_cause"}
    fields = {name.replace("_", " "): value for name, value in job if value and name not in told}
    facts = [
        f"{as_name(label[0].upper() + label[1:])}: {as_name(shorten(str(value), 500))}."
        for label, value in (fields | ({"lots": ", ".join(job.lots)} if job.lots else {}) | job.extra).items()
    ]
    paragraphs.append(" ".join(facts))
    lists = {
        "Samples": [describe_sample(sample) for sample in job.samples],
        "Steps": [
            f"{str(step).rstrip('.')}{f' (sample {step.sample})' if step.sample else ''}"
            for step in job.steps
        ],
        "Images": [image.label or image.path.replace("\\", "/").rpartition("/")[2] for image in job.images],
    }
    paragraphs += [
        f"{label}: {'; '.join(items if label == 'Samples' else map(as_name, items))}."
        for label, items in lists.items()
        if items
    ]
    return "\n\n".join(filter(None, paragraphs))


def slips_read(slips: dict[str, str]) -> str:
    return f"Read {listing(f'{quoted(typed)} as {quoted(meant)}' for typed, meant in slips.items())}."
