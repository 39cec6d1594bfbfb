import pytest
from hypothesis import given
from hypothesis import strategies as st

from fabsleuth.knowledge import negation


@pytest.mark.parametrize(
    ("text", "denied"),
    [
        ("SAM showed no delamination.", ["delamination"]),
        ("No evidence of corrosion; wire is broken", ["corrosion"]),
        ("no voids, cracks or delamination at the die pad", ["voids, cracks or delamination at the die pad"]),
        ("No voids, cracks, delamination.", ["voids, cracks, delamination"]),
        ("no voids and no cracks", ["voids", "cracks"]),
        ("no cracks and delamination", ["cracks and delamination"]),
        ("no delamination, wire lifted", ["delamination"]),
        ("no delamination, die crack found at the corner", ["delamination"]),
        ("no voids and the wire is broken", ["voids"]),
        ("no voids or cracks, leakage on pin 3 or 4", ["voids or cracks"]),
        ("no delamination but a die crack", ["delamination"]),
        ("X-ray: voids not seen, wire sweep", ["voids"]),
        ("Pin 3 open, delamination was not observed", ["delamination"]),
        ("voids, cracks and whiskers were not found", ["voids, cracks and whiskers"]),
        ("We have not seen any whiskers", ["whiskers"]),
        ("Whiskers have not been seen", ["Whiskers"]),
        ("Delamination: not observed", ["Delamination:"]),
        ("SAM - delamination - none", ["delamination"]),
        ("no visible damage, cracks, or corrosion; pin 4 shorted", ["visible damage, cracks, or corrosion"]),
        ("voids\xa0not\xa0seen", ["voids"]),
        ("Die is free of cracks", ["cracks"]),
        ("ESD ruled out. EOS likely", ["ESD"]),
        ("We ruled out ESD and EOS", ["ESD and EOS"]),
        ("Ruled out: ESD", ["ESD"]),
        ("Delamination: none, cracks: yes", ["Delamination"]),
        ("Delamination: no. Cracks: yes", ["Delamination"]),
        ("package not discoloured", ["discoloured"]),
        ("SAM didn't show any delamination", ["delamination"]),
        ("void-free lead-free solder", ["void"]),
        ("parts without underfill cracked after TC", ["underfill"]),
        ("no contact spiking", ["contact spiking"]),
        ("no cracks, no output", ["cracks"]),
        ("no 2nd bond lift", ["2nd bond lift"]),
        ("Keine Delamination, aber Riss im Chip", ["Delamination"]),
        ("Korrosion wurde nicht festgestellt", ["Korrosion"]),
        ("未发现分层，芯片有裂纹", ["分层"]),
        ("无空洞、裂纹或分层。引线断裂", ["空洞、裂纹或分层"]),
    ],
)
def test_what_is_denied(text, denied):
    assert negation.negated(text) == denied


@pytest.mark.parametrize(
    "text",
    [
        "no output at 125 C",
        "No contact on pin 4",
        "solder not wetting the pad",
        "non-wet open at a corner ball",
        "unit doesn't boot",
        "ESD cannot be ruled out",
        "not only voids",
        "sample no. 5 cracked",
        "no-clean flux residue",
        "no fault found",
        "Haven't we seen voids?",
        "We have never seen whiskers before",
        "有没有分层的案例",
        "kein Ausgangssignal",
        "芯片无输出，无法启动",
    ],
)
def test_symptoms_and_lookalikes_deny_nothing(text):
    assert negation.affirmed(text) == text


WORDS = "no not seen , . : or and but void none 无 ， without ( free"


@given(st.lists(st.sampled_from(WORDS.split())))
def test_spans_are_ordered_pieces_of_the_text(words):
    text = " ".join(words)
    position = 0
    for span in negation.split(text):
        assert span.start >= position
        assert text[span.start :].startswith(span.text)
        position = span.start + len(span.text)
