"""Jobs in Elasticsearch or OpenSearch, through the REST search API that both have."""

import json
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow.compute as pc

from fabsleuth.core.errors import CannotAnswer, InputError, Unavailable, UsageError
from fabsleuth.core.settings import FILE_NAME
from fabsleuth.core.table import Table
from fabsleuth.core.table_columns import ColumnSettings, match_headers
from fabsleuth.core.table_formats import json_lines_grid
from fabsleuth.core.wording import unknown
from fabsleuth.knowledge.connectors.client import Client, dig
from fabsleuth.knowledge.connectors.index_fields import DATE, NUMBER, IndexField, exact_form, read_mapping
from fabsleuth.knowledge.connectors.settings import HasJobIndex, connectors
from fabsleuth.knowledge.ids import id_key
from fabsleuth.knowledge.job_rows import jobs_in, usual_headers
from fabsleuth.knowledge.jobs import Job
from fabsleuth.lab import Lab

Json = dict[str, Any]

MAPPING_SECONDS = 60
MOST_IDS = 30
_OWN_ID = "_id"


@dataclass
class Reply:
    total: int
    hits: list[Json]
    aggregations: Json


class JobIndex:
    """The configured index. Every method raises `Unavailable` if it cannot be read."""

    def __init__(self, lab: Lab) -> None:
        settings = connectors(lab).job_index
        if settings is None:
            raise CannotAnswer(HasJobIndex.missing)
        self.settings, self._lab = settings, lab
        self.client = Client(lab, settings)
        self.name = f"job index {settings.index}"
        self._url = self.client.address(quote(settings.index, safe="*,:"))

    @cached_property
    def fields(self) -> dict[str, IndexField]:
        recent = self._lab.shared(_recent_mappings)
        when, fields = recent.get(self._url, (0.0, {}))
        if not fields or time.monotonic() - when > MAPPING_SECONDS:
            reply = self.client.json(f"{self._url}/_mapping")
            try:
                fields = read_mapping(reply)
            except (AttributeError, KeyError, TypeError):
                raise self.client.odd_reply("it is not an index's mapping") from None
            recent[self._url] = time.monotonic(), fields
        if not fields:
            raise Unavailable(f"{self.client.name} has no index {self.settings.index} with fields in it.")
        return fields

    @cached_property
    def columns(self) -> dict[str, str]:
        """The index's field for each field of a job that has one."""
        names = [field.name for field in self.fields.values() if not field.copy_of]
        for key, name in self.settings.fields.items():
            for noun, given, known in (
                ("job field", key, usual_headers()),
                ("field", name, [*names, _OWN_ID]),
            ):
                if given not in known:
                    raise UsageError(
                        f"{FILE_NAME}, [connectors.job_index.fields]: {unknown(noun, given, list(known))}"
                    )
        # "customer.name" is the customer, and the object that holds it is not.
        lists = {key: usual_headers()[key] for key in ("samples", "steps", "images", "finding")}
        objects = [name for name in names if self.fields[name].type in ("object", "nested")]
        listed = {key: objects[at] for key, at in match_headers(objects, lists).items()}
        plain = [name for name in names if name not in objects and name not in self.settings.fields.values()]
        plain = [name for name in plain if name.partition(".")[0] not in listed.values()]
        found = {key: plain[at] for key, at in match_headers(plain, usual_headers()).items()}
        return {"id": _OWN_ID} | found | listed | self.settings.fields

    def search(self, body: Json) -> Reply:
        """Run a search that either covers the whole index or fails."""
        # The server writes dates out, since an index may keep them in any format.
        dates = [field.name for field in self.fields.values() if field.type in DATE and not field.nested]
        own = {
            "track_total_hits": True,
            "timeout": f"{int(self.settings.timeout * 800)}ms",
            "docvalue_fields": [
                {"field": name, "format": "yyyy-MM-dd"} for name in self.columns.values() if name in dates
            ],
        }
        reply = self.client.json(
            f"{self._url}/_search", body | own, {"allow_partial_search_results": "false"}
        )
        total, hits = dig(reply, "hits.total.value"), dig(reply, "hits.hits")
        if not isinstance(total, int) or not isinstance(hits, list):
            raise self.client.odd_reply("it is not a search result of Elasticsearch 7 or later")
        if reply.get("timed_out") or dig(reply, "_shards.failed"):
            raise Unavailable(
                f"{self.client.name} searched only a part of the index, so its result is not used."
            )
        return Reply(total, hits, reply.get("aggregations") or {})

    def find(self, ids: Iterable[str]) -> dict[str, Job]:
        """The jobs with these ids, in any letter case or punctuation, by `id_key`."""
        names = list(dict.fromkeys(name.strip() for name in ids if 0 < len(id_key(name)) < 100))[:MOST_IDS]
        clauses = [clause for name in names for clause in self._with_id(name)]
        if not clauses:
            return {}
        found = self.jobs(self.search({"query": {"bool": {"should": clauses}}, "size": 100}).hits)
        keys = set(map(id_key, names))
        return {id_key(job.id): job for job in found if id_key(job.id) in keys}

    def _with_id(self, name: str) -> Iterator[Json]:
        field, runs = self.columns["id"], id_key(name).split("-")
        if field == _OWN_ID:
            spellings = [name, *(gap.join(runs) for gap in ("-", "_", ""))]
            yield {"ids": {"values": [form for text in spellings for form in (text, text.upper())]}}
        elif exact := exact_form(self.fields, field):
            pattern = "[^a-zA-Z0-9]*".join(["", *runs, ""])
            yield {"regexp": {exact: {"value": pattern, "case_insensitive": True}}}
        elif self.fields[field].type not in NUMBER:
            yield from ({"match_phrase": {field: text}} for text in (name, " ".join(runs)))
        elif name.isdecimal():
            yield {"match": {field: {"query": name, "lenient": True}}}

    def jobs(self, hits: list[Json]) -> list[Job]:
        """Search hits as jobs, read as the rows of an export are. The hits' metadata is left behind."""
        if not hits:
            return []
        records = [self._record(hit) for hit in hits]
        try:
            found = self._read(records)
        except InputError:
            # A date that was indexed as text and cannot be read stays text.
            dated = {self.columns.get(key) for key in ("opened", "closed", "step_date")}
            found = self._read([{f"{k} text" if k in dated else k: v for k, v in r.items()} for r in records])
        for job in found:
            job.sources = [self.name]
        return found

    def _record(self, hit: Json) -> Json:
        record = self._flat(hit.get("_source") or {}, "")
        record |= {name: values[0] for name, values in (hit.get("fields") or {}).items()}
        if not record.get(self.columns["id"]):
            record[self.columns["id"]] = hit.get("_id")
        return record

    def _flat(self, source: Json, prefix: str) -> Json:
        flat: Json = {}
        for key, value in source.items():
            name = prefix + key
            if isinstance(value, dict) and name not in self.columns.values():
                flat |= self._flat(value, f"{name}.")
            elif name in self.fields and not key.startswith(("@", "_")):
                flat[name] = value
        return flat

    def _read(self, records: list[Json]) -> list[Job]:
        header, grid = json_lines_grid("\n".join(map(json.dumps, records)), self.name)
        cells = [pc.if_else(pc.equal(column, ""), None, column) for column in grid]
        settings = ColumnSettings.model_validate(self._lab.settings.columns | {"jobs": self.columns})
        numbers = np.arange(1, len(records) + 1)
        return jobs_in([Table(Path(), self.name, "", header, cells, numbers, [], settings, typed=True)])[0]


def _recent_mappings(_lab: Lab) -> dict[str, tuple[float, dict[str, IndexField]]]:
    return {}
