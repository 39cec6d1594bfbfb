"""The rows of a job export as jobs."""

import json
import re
import tomllib
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from functools import cache
from importlib import resources
from itertools import zip_longest
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fabsleuth.core.errors import InputError
from fabsleuth.core.table import Table
from fabsleuth.core.table_cells import NO_TEXT
from fabsleuth.core.table_columns import header_key, match_headers
from fabsleuth.knowledge.ids import id_key
from fabsleuth.knowledge.jobs import Image, Job, Sample, Step, sample_key

Cells = dict[str, Any]

_DATES = ("opened", "closed", "step_date")
_IDS = (
    "id",
    "lots",
    "assembly_lot",
    "sample",
    "wafer",
    "chip_id",
    "date_code",
    "product",
    "package",
)
_TEXTS = tuple(name for name, field in Job.model_fields.items() if field.annotation is str and name != "id")
_OF_A_ROW = ("sample", "wafer", "x", "chip_id", "method", "finding", "images")
_EXTRA = "+"


@cache
def _columns() -> dict[str, Any]:
    file = resources.files("fabsleuth.knowledge") / "data" / "job_columns.toml"
    usual = tomllib.loads(file.read_text("utf-8"))
    usual["fields"]["id"] += usual["vague_ids"]
    for names in usual["fields"].values():
        for word, forms in usual["short"].items():
            names += [
                name.replace(word, form) for name in names if f" {word} " in f" {name} " for form in forms
            ]
    return usual


def usual_headers() -> dict[str, list[str]]:
    """The usual names of each field of a job."""
    return dict(_columns()["fields"])


def holds_jobs(table: Table) -> bool:
    """Whether the table has a job's id and something to say of it."""
    usual = _columns()
    found = table.match("jobs", usual["fields"])
    if "id" not in found or len(table.header) < 2:
        return False
    header = header_key(table.header[found["id"]])
    own = table.settings.mapping("jobs", usual["fields"]).get("id", [])
    if header in map(header_key, own):
        return True
    telling = any(field in found for field in usual["telling"])
    foreign = bool(match_headers(table.header, {"any": usual["foreign"]}))
    if header not in usual["vague_ids"]:
        return telling or not foreign
    # "ID" and "Description" alone could be a list of anything.
    specific = {"mechanism", "root_cause", "failure_mode", "package", "customer", "product"} & set(found)
    return (telling or ("finding" in found and not foreign)) and (header in ("job", "case") or bool(specific))


def has_ids(table: Table) -> bool:
    return "id" in table.match("jobs", _columns()["fields"])


def jobs_in(tables: list[Table]) -> tuple[list[Job], list[str]]:
    """The jobs, each from all its rows in all the tables, and where each row without an id is."""
    rows: dict[str, list[Cells]] = {}
    left_out: list[str] = []
    for table in tables:
        key = ""
        for number, cells in zip(table.row_numbers, _cells(table), strict=True):
            if id_key(cells.get("id", "")) in _columns()["totals"]:
                continue
            # Under a merged cell, a job's further samples and steps have no id of their own.
            goes_on = "summary" not in cells and "title" not in cells and any(f in cells for f in _OF_A_ROW)
            key = id_key(cells.get("id", "")) or (key if goes_on else "")
            if key:
                rows.setdefault(key, []).append(cells)
            else:
                left_out.append(f"{table.sheet} row {number}".lstrip())
    return [_job(group, tables[0].path.parent) for group in rows.values()], left_out


def _cells(table: Table) -> Iterator[Cells]:
    """Each row's filled cells by field, and by "+header" where the column is not a known one."""
    found = table.match("jobs", _columns()["fields"])
    columns = {}
    for field, index in found.items():
        if field in _DATES:
            # "TBD" in a column of dates is kept as text. A date that cannot be read is an error.
            dated = pc.match_substring_regex(table.text(index), r"\d")
            dates = replace(table, columns=[*table.columns])
            dates.columns[index] = pc.if_else(dated, table.text(index), NO_TEXT)
            columns[field] = dates.times(index).cast("date32")
            columns[_EXTRA + table.header[index]] = pc.if_else(dated, NO_TEXT, table.ids(index))
        elif field in ("x", "y"):
            columns[field] = _coordinates(table, index)
        else:
            columns[field] = table.ids(index) if field in _IDS else table.text(index)
    for index, header in enumerate(table.header):
        if index not in found.values():
            name = _EXTRA + (header or f"column {index + 1}")
            columns[f"{name} {index + 1}" if name in columns else name] = table.text(index)
    for start in range(0, len(table), 10_000):
        for row in zip(
            *(cells[start : start + 10_000].to_pylist() for cells in columns.values()), strict=True
        ):
            yield {field: cell for field, cell in zip(columns, row, strict=True) if cell is not None}


def _coordinates(table: Table, column: int) -> pa.Array:
    """Whole numbers in their plain spelling. A column with anything else stays as it was typed."""
    try:
        return table.integers(column).cast(pa.string())
    except InputError:
        return table.ids(column)


def _job(rows: list[Cells], folder: Path) -> Job:
    values: dict[str, list[Any]] = {}
    for cells in rows:
        for field, cell in cells.items():
            if cell not in (seen := values.setdefault(field, [])):
                seen.append(cell)
    job = Job(
        id=values["id"][0],
        lots=list(dict.fromkeys(lot for cell in values.get("lots", []) for lot in _texts(cell, r"[,;|\n]"))),
        opened=min(values.get("opened", []), default=None),
        closed=max(values.get("closed", []), default=None),
        extra={field[1:]: _joined(cells) for field, cells in values.items() if field[0] == _EXTRA},
        **{field: _joined(values[field]) for field in _TEXTS if field in values},
    )
    samples = {}
    for cells in rows:
        for sample in _samples(cells):
            samples[sample_key(sample)] = sample
        job.steps += [step for step in _steps(cells) if step not in job.steps]
        job.images += [image for image in _images(cells, folder) if image not in job.images]
    job.samples = list(samples.values())
    return job


def _samples(cells: Cells) -> Iterator[Sample]:
    listed = cells.get("samples", "")
    # A column "Samples" that holds 3 is a count.
    for item in [cells, *([] if listed.isdigit() else _objects(listed, "sample", r"[,;|\n]"))]:
        if any(field in item for field in ("sample", "wafer", "x", "chip_id")):
            x, y = (int(item[c]) if re.fullmatch(r"[+-]?\d{1,9}", item.get(c, "")) else None for c in "xy")
            unread = [f"{c} {item[c]}" for c, value in (("x", x), ("y", y)) if c in item and value is None]
            lots = _texts(item.get("lots") or cells.get("lots", ""), r"[,;|\n]")
            yield Sample(
                name=item.get("sample", ""),
                lot=lots[0] if len(lots) == 1 else "",
                wafer=item.get("wafer", ""),
                x=x,
                y=y,
                chip_id=item.get("chip_id", ""),
                note="; ".join([*unread, *_rest(item, "sample", "lots", "wafer", "x", "y", "chip_id")]),
            )


def _steps(cells: Cells) -> Iterator[Step]:
    own = [] if cells.get("finding", "").startswith("[") and "method" not in cells else [cells]
    listed = _objects(cells.get("steps", ""), "finding", r"\n")
    for item in [*own, *listed, *([] if own else _objects(cells["finding"], "finding", r"\n"))]:
        when = item.get("step_date")
        if isinstance(when, str):
            when = date.fromisoformat(when[:10]) if _is_iso_date(when) else None
        used = ("method", "finding", "sample", *(["step_date"] if when else []))
        finding = "; ".join(filter(None, [item.get("finding"), *_rest(item, *used)]))
        if finding or "method" in item:
            method = _joined([item.get("method", "")])
            yield Step(method=method, finding=finding, sample=item.get("sample", ""), date=when)


def _is_iso_date(text: str) -> bool:
    try:
        date.fromisoformat(text[:10])
    except ValueError:
        return False
    return True


def _images(cells: Cells, folder: Path) -> Iterator[Image]:
    images = _objects(cells.get("images", ""), "images", r"[;|\n]|(?<=\.\w{3}),|(?<=\.\w{4}),")
    labels = _texts(cells.get("image_labels", ""), r"[;|\n]")
    for item, label in zip_longest(images, labels[: len(images)], fillvalue=""):
        if isinstance(item, dict) and (path := item.get("images")):
            placed = path if re.match(r"\w+:|[/\\]", path) else str(folder / path)
            yield Image(path=placed, label=_joined([item.get("image_labels", label)]))


def _objects(cell: str, field: str, separator: str) -> list[Cells]:
    """A cell that lists things, as the cells of each. A plain item is the value of `field`."""
    usual = _columns()
    found: list[Cells] = []
    for item in _items(cell, separator):
        if not isinstance(item, dict):
            found.append({field: _as_text(item)})
            continue
        keys = [key for key, value in item.items() if value not in (None, "", [])]
        related = [field, *{"finding": ["method", "step_date"], "images": ["image_labels"]}.get(field, [])]
        names = {f: usual["fields"][f] + usual["nested"][f] for f in related}
        names |= {
            f: usual["fields"][f] for f in ("sample", "lots", "wafer", "x", "y", "chip_id") if f != field
        }
        fields = {index: name for name, index in match_headers(keys, names).items()}
        named: Cells = {
            fields.get(index, _EXTRA + key): _as_text(item[key]) for index, key in enumerate(keys)
        }
        found.append(named | {"nested": True})
    return found


def _rest(item: Cells, *used: str) -> list[str]:
    """What else a JSON object says, so that nothing is lost."""
    unused = [field for field in item if field not in (*used, "nested")] if "nested" in item else []
    return [f"{field.lstrip(_EXTRA)}: {item[field]}" for field in unused]


def _items(cell: str, separator: str) -> list[Any]:
    """The items of a JSON list, or of text with separators."""
    if cell.startswith(("[", "{")):
        try:
            parsed = json.loads(cell)
        except ValueError:
            pass
        else:
            return [item for item in parsed if item is not None] if isinstance(parsed, list) else [parsed]
    return [item.strip() for item in re.split(separator, cell) if item.strip()] if cell else []


def _texts(cell: str, separator: str) -> list[str]:
    return [_as_text(item) for item in _items(cell, separator)]


def _as_text(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key}: {_as_text(item)}" for key, item in value.items() if item is not None)
    return "; ".join(map(_as_text, value)) if isinstance(value, list) else str(value)


def _joined(cells: list[str]) -> str:
    """The different values that a job's rows have in one column, with JSON as plain text."""
    return "; ".join(
        "; ".join(_texts(cell, r"\0")) if cell.startswith(("[", "{")) else cell.replace("\r\n", "\n")
        for cell in cells
    )
