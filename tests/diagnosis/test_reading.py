import pytest
from hypothesis import given
from hypothesis import strategies as st

from fabsleuth.core.errors import UsageError
from fabsleuth.diagnosis.reading import read
from fabsleuth.diagnosis.sample import read_sample


@pytest.mark.parametrize(
    ("text", "sign"),
    [
        ("cracked die", "die_crack"),
        ("THE SILICON HAS FRACTURES", "die_crack"),
        ("delamnation at the paddle", "delam"),
        ("1000 h at 85C/85%RH", "bias_humid"),
        ("Rth +20% after cycling", "rth_high"),
        ("two TQFPs", "plastic"),
        ("no continuity on pin 4", "open"),
        ("no voids after reflow", "reflow"),
        ("no delamination on top, but delamination under the die", "delam"),
        ("wires are not intact: one wire is broken", "wire_broken"),
    ],
)
def test_reported(base, text, sign):
    reading = read(base, text)
    assert sign in reading.present
    assert sign not in reading.absent


@pytest.mark.parametrize(
    ("text", "sign"),
    [
        ("no delamination or cracks", "delam"),
        ("Corrosion was not seen", "corrosion"),
        ("C-SAM is clean", "delam"),
        ("the wires look intact", "wire_fused"),
        ("gate leakage normal, drain shorted", "gate_leak"),
    ],
)
def test_denied(base, text, sign):
    reading = read(base, text)
    assert sign in reading.absent
    assert sign not in reading.present


@pytest.mark.parametrize(
    ("text", "sign"),
    [
        ("we opened the box", "open"),
        ("The die is large. The lid has a crack.", "die_crack"),
        ("yield dropped shortly afterwards", "short"),
        ("yield dropped shortly afterwards", "drop"),
    ],
)
def test_not_mentioned(base, text, sign):
    assert sign not in read(base, text).present


@pytest.mark.parametrize(
    ("text", "done", "proposed"),
    [
        ("X-ray shows nothing. No voids in C-SAM.", ("xray", "sam"), ()),
        ("No X-ray yet, haven't decapped it", (), ()),
        ("Curve trace done, C-SAM pending", ("curve",), ("sam",)),
        ("X-ray is clean. Should I decap a few?", ("xray",), ("decap",)),
        ("Cross-section now?", (), ("xsection",)),
        ("We ran SAM before decap", ("sam",), ("decap",)),
        ("Still sealed; the last job's decap showed little", (), ()),
    ],
)
def test_what_was_done(base, text, done, proposed):
    sample = read_sample(base, read(base, text))
    assert (sample.done, sample.proposed) == (done, proposed)


def test_too_long(base):
    with pytest.raises(UsageError, match="limit is 20,000"):
        read(base, "x" * 20_001)


@given(
    st.text()
    | st.lists(st.sampled_from(["no", "die", "crack", ",", "ok", "?", "İ", "#", "+5%"])).map(" ".join)
)
def test_any_text_can_be_read(base, text):
    reading = read(base, text)
    assert not reading.absent & reading.present.keys()
    assert set(read_sample(base, reading).done) <= base.methods.keys()
