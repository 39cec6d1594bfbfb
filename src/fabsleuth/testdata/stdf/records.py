"""STDF's record types, and the fields of those that are rare enough to decode in Python."""

import struct
from typing import Any, Literal

Order = Literal["<", ">"]

HEADER_BYTES = 4
LONGEST_RECORD = 0xFFFF


def _code(kind: int, sub: int) -> int:
    return kind << 8 | sub


FAR, ATR, VUR = _code(0, 10), _code(0, 20), _code(0, 30)
MIR, MRR, PCR, HBR, SBR = (_code(1, sub) for sub in (10, 20, 30, 40, 50))
PMR, PGR, PLR, RDR, SDR = (_code(1, sub) for sub in (60, 62, 63, 70, 80))
PSR, NMR, CNR, SSR, CDR = (_code(1, sub) for sub in (90, 91, 92, 93, 94))
WIR, WRR, WCR = _code(2, 10), _code(2, 20), _code(2, 30)
PIR, PRR, TSR = _code(5, 10), _code(5, 20), _code(10, 30)
PTR, MPR, FTR, STR = (_code(15, sub) for sub in (10, 15, 20, 30))
BPS, EPS, GDR, DTR = _code(20, 10), _code(20, 20), _code(50, 10), _code(50, 30)

# The lengths that a record of each type can have, with room for those that end early or run past their
# fields. Any other header is damage or a vendor's own record.
LENGTHS = {
    **dict.fromkeys([VUR, PGR, PLR, RDR, PSR, NMR, CNR, SSR, CDR, STR, GDR, DTR], (0, LONGEST_RECORD)),
    **dict.fromkeys([MIR, SDR, MPR, FTR], (3, LONGEST_RECORD)),
    **dict.fromkeys([ATR, MRR, WCR, BPS, EPS], (0, 2048)),
    **dict.fromkeys([PCR, HBR, SBR, PMR, WIR, WRR, TSR, PIR, PRR, PTR], (1, 2048)),
    FAR: (2, 255),
}

# A field is `struct`'s letter, "n" for counted text, or "k" for a count and as many bytes.
_FIELDS = {
    FAR: "B:cpu B:version",
    MIR: "I:setup_time I:start_time B:station c:mode c:retest c:protection H:burn_in c:command n:lot "
    "n:product n:tester n:tester_type n:program n:revision n:sublot n:operator n:executive "
    "n:executive_version n:test_code n:temperature n:user_text n:aux_file n:package n:family n:date_code "
    "n:facility",
    MRR: "I:finish_time",
    PCR: "B:head B:site I:parts",
    HBR: "B:head B:site H:number I:parts c:verdict n:name",
    SBR: "B:head B:site H:number I:parts c:verdict n:name",
    PMR: "H:index H:channel_type n:channel n:physical n:logical",
    RDR: "H:bins",
    SDR: "B:head B:group k:sites n:handler_type n:handler n:card_type n:probe_card n:load_type n:load_board "
    "n:dib_type n:dib",
    WIR: "B:head B:group I:time n:wafer",
    WRR: "B:head B:group I:time I:parts I:retested I:aborted I:good I:functional n:wafer",
    TSR: "B:head B:site c:kind I:number I:executed I:failed I:alarms n:name",
    DTR: "n:text",
}
_LAYOUTS = {code: [(field[0], field[2:]) for field in text.split()] for code, text in _FIELDS.items()}
DECODED = frozenset(_FIELDS)


def byte_order(head: bytes) -> Order | None:
    """The byte order that the first record's length shows, or None if `head` does not start STDF."""
    if len(head) < 6 or head[2] << 8 | head[3] != FAR or min(head[:2]) != 0 or max(head[:2]) < 2:
        return None
    return "<" if head[0] else ">"


def subject(record: bytes) -> bytes:
    """A record's type, and the test, head and site that it is about if it has those."""
    code = _code(*record[2:4])
    return record[2 : 10 if code in (PTR, MPR, FTR) else 6 if code in (PIR, PRR) else 4]


def constant_end(record: bytes, order: Order) -> bytes:
    """The bytes after a result's measurements, which are the same for other parts. Others have none."""
    code = _code(*record[2:4])
    start = {PTR: 12, FTR: 38}.get(code, LONGEST_RECORD)
    if code == MPR:
        indexes, values = struct.unpack_from(f"{order}HH", record.ljust(16), 12)
        start = 12 + (indexes + 1) // 2 + 4 * values
    return record[HEADER_BYTES + start :]


def reads_well(record: bytes, order: Order, zeros_follow: bool) -> bool:
    """Whether a record's own text shows that damage after it did not begin inside it."""
    code, body = _code(*record[2:4]), record[HEADER_BYTES:]
    if code == PRR:
        at = 17
        for _ in range(3):
            at += 1 + body[at] if at < len(body) else 0
        if at != len(body) or at == 17:
            return False
        serial = body[18 : 18 + body[17]]
        return serial.isascii() and serial.decode().isprintable() if serial else not zeros_follow
    if code not in DECODED or code in (FAR, MRR):
        return code not in (PIR, PTR, MPR, FTR)
    fields = decode(code, body, order)
    words = "".join(fields[name] for form, name in _LAYOUTS[code] if form == "n")
    return bool(words) and words.isascii() and words.isprintable() and not (zeros_follow and body[-1] == 0)


def text(raw: bytes) -> str:
    """Text up to any NUL and without outer blanks. STDF says ASCII; testers write UTF-8 and CP-1252."""
    raw = raw.partition(b"\0")[0].strip()
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("cp1252", "replace")


def decode(code: int, body: bytes, order: Order) -> dict[str, Any]:
    """A record's fields. Those past its end are "" or None, and bytes past its fields are ignored."""
    fields: dict[str, Any] = {}
    at = 0
    for form, name in _LAYOUTS[code]:
        if form in "nk":
            size = body[at] if at < len(body) else 0
            raw = body[at + 1 : at + 1 + size]
            fields[name] = text(raw) if form == "n" else raw
            at += 1 + size
        elif form == "c":
            fields[name] = text(body[at : at + 1]).upper()
            at += 1
        else:
            size = struct.calcsize(form)
            fields[name] = struct.unpack_from(order + form, body, at)[0] if at + size <= len(body) else None
            at += size
    return fields
