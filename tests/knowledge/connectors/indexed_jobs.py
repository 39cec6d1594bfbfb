"""A small job index, with the kinds of field that real ones mix."""

import json

import httpx

_TEXT = {"type": "text", "fields": {"keyword": {"type": "keyword", "ignore_above": 256}}}
MAPPING = {
    "properties": {
        "@timestamp": {"type": "date"},
        "job_no": {"type": "keyword"},
        "summary": _TEXT,
        "device": {"properties": {"pkg": {"type": "keyword"}}},
        "customer": {"properties": {"name": _TEXT}},
        "mechanism": {"type": "keyword"},
        "lot": {"type": "keyword"},
        "opened": {"type": "date"},
        "hours": {"type": "float"},
        "steps": {
            "type": "nested",
            "properties": {"method": {"type": "keyword"}, "finding": {"type": "text"}},
        },
        "images": {"properties": {"url": {"type": "keyword", "index": False}, "label": {"type": "text"}}},
        "thumbnail": {"type": "binary"},
    }
}
FIELDS = {"package": "device.pkg"}


def _job(number, summary, package, mechanism, opened, hours, *steps):
    return {
        "@timestamp": "2026-01-01T00:00:00Z",
        "job_no": f"FA-2024-{number:03}",
        "summary": summary,
        "device": {"pkg": package},
        "customer": {"name": "Acme Motors" if number % 2 else "Borealis"},
        "mechanism": mechanism,
        "lot": [f"K{number}77A"],
        "opened": opened,
        "hours": hours,
        "steps": [{"method": method, "finding": finding} for method, finding in steps],
        "thumbnail": "c2VjcmV0",
    }


DOCUMENTS = [
    _job(
        1,
        "Open pins after reflow",
        "QFN-32",
        "Popcorn cracking",
        "2024-01-15",
        10,
        ("SAM", "Delaminated paddle"),
    ),
    _job(
        2, "Leakage after HAST", "QFN-48", "Corrosion", "2024-02-20T08:30:00Z", 20, ("SAM", "No delamination")
    ),
    _job(
        3,
        "Short on VDD in the field",
        "BGA-256",
        "EOS",
        "2024-07-01",
        30,
        ("Decap", "Melted metal at the pad"),
    ),
    _job(4, "Lifted ball bonds after HTSL", "QFN-32", "Kirkendall voiding", "2025-03-09", 40),
    _job(5, "Fractured die corner", "BGA-256", "EOS", "2025-05-05", 50, ("X-ray", "Nothing unusual")),
]


def fill(url, index, mapping, documents, ids=None):
    """Make an index on a real server."""
    httpx.put(f"{url}/{index}", json={"mappings": mapping}, timeout=60).raise_for_status()
    actions = [{"index": {"_id": name}} for name in ids] if ids else [{"index": {}}] * len(documents)
    lines = "".join(f"{json.dumps(a)}\n{json.dumps(d)}\n" for a, d in zip(actions, documents, strict=True))
    headers = {"Content-Type": "application/x-ndjson"}
    reply = httpx.post(f"{url}/{index}/_bulk?refresh=true", content=lines, headers=headers, timeout=60)
    assert reply.json()["errors"] is False
