"""The columns of a datalog's Parquet files."""

import pyarrow as pa

# A part's id is its datalog's id times this, plus its number in the datalog.
PART_IDS_PER_DATALOG = 100_000_000

# What the parts of one wafer or lot in one file share.
SETUP = pa.schema(
    {
        **dict.fromkeys(["file", "product", "lot", "sublot", "wafer", "wafer_key", "stage"], pa.string()),
        **dict.fromkeys(["tester", "probe_card", "load_board", "handler", "facility"], pa.string()),
        **dict.fromkeys(["operator", "program", "revision", "mode", "lot_key", "digest"], pa.string()),
        "temperature": pa.float64(),
        "retest": pa.int32(),
        "finished_at": pa.timestamp("us"),
    }
)

# What a reader says about each part.
PART = pa.schema(
    {
        **dict.fromkeys(["x", "y", "site", "head", "hard_bin", "soft_bin"], pa.int32()),
        **dict.fromkeys(["chip_id", "serial", "hard_bin_name", "soft_bin_name"], pa.string()),
        "passed": pa.bool_(),
        "tested_at": pa.timestamp("us"),
        "test_time": pa.float64(),
    }
)

# What the writer works out. `identity.py` explains `located`, `origin` and `flagged`.
DERIVED = pa.schema(
    {
        "part_id": pa.int64(),
        "datalog_id": pa.int32(),
        "sequence": pa.int32(),
        "located": pa.bool_(),
        "origin": pa.int64(),
        "flagged": pa.bool_(),
        "failed_tests": pa.list_(pa.int32()),
    }
)

PARTS = pa.schema([*DERIVED, *SETUP, *PART])

RESULTS = pa.schema(
    [
        pa.field("part_id", pa.int64(), nullable=False),
        pa.field("test_id", pa.int32(), nullable=False),
        ("pin", pa.string()),
        pa.field("occurrence", pa.int32(), nullable=False),
        *((name, pa.float64()) for name in ("value", "low", "high")),
        ("passed", pa.bool_()),
    ]
)

TEXT = pa.schema({"file": pa.string(), "text": pa.string()})

TESTS = pa.schema(
    {"test_id": pa.int32(), "number": pa.int64(), **dict.fromkeys(["name", "kind", "unit"], pa.string())}
)


def no_parts() -> str:
    """SQL for a relation with the columns of `PARTS` and no rows."""
    names = {"timestamp[us]": "timestamp", "list<item: int32>": "int32[]"}
    columns = (f'NULL::{names.get(str(field.type), field.type)} AS "{field.name}"' for field in PARTS)
    return f"(SELECT {', '.join(columns)} LIMIT 0)"
