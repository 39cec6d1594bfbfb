import pytest

from fabsleuth.core.errors import InputError
from fabsleuth.diagnosis.knowledge_base import load, mechanisms_named, methods_named
from fabsleuth.diagnosis.tools.diagnose import diagnose, next_steps


def write(lab, text, encoding="utf-8"):
    (lab.root / "diagnosis").mkdir(exist_ok=True)
    (lab.root / "diagnosis" / "ours.toml").write_bytes(text.encode(encoding))


def test_covers_the_field(base):
    assert len(base.mechanisms) >= 120
    assert len(base.methods) >= 50
    assert {m.family for m in base.mechanisms.values()} == set(base.families)
    assert all(m.root_causes for m in base.mechanisms.values())
    assert not base.mechanisms.keys() & base.terms.keys()


def test_every_entry_is_found_by_its_own_name(base):
    for mechanism in base.mechanisms.values():
        assert base.mechanisms_in(mechanism.name) == [mechanism]
    for method in base.methods.values():
        assert method in base.methods_in(method.name)
        assert base.methods_in(method.short_name) == [method]


def test_names_in_a_sentence(lab):
    assert mechanisms_named(lab.root, "Probably PURPLE PLAGUE.") == {
        "Kirkendall voiding in gold-aluminium intermetallic (purple plague)"
    }
    assert mechanisms_named(lab.root, "Lot A1 yields 95 %") == set()
    assert methods_named(lab.root, "csam, then a plasma decap") == [
        "Scanning acoustic microscopy (C-SAM)",
        "Laser and plasma decapsulation (acid-free decap, MIP)",
    ]


def test_a_lab_adds_a_mechanism_and_its_own_words(lab):
    write(
        lab,
        """
        [signs.blue_haze]
        label = "blue haze"
        phrases = ["blue|azure haze"]

        [signs.bulge]
        add_phrases = ["muffin-top"]

        [mechanisms.haze]
        name = "Lid haze"
        family = "package"
        description = "Our lid adhesive fogs the window."
        hallmarks = ["blue_haze"]
        confirm = ["ftir"]
        """.replace("\n", "\r\n"),
        "utf-8-sig",
    )
    found = diagnose(lab, "The haze on it is azure")
    assert found.rows[0]["mechanism"] == "Lid haze"
    assert found.sources[0].ref == "diagnosis/ours.toml"
    for wording in ("muffin top", "bulges"):
        assert "bulge" in diagnose(lab, f"Opens after reflow, package {wording}").rows[0]["evidence_for"]


def test_a_lab_switches_entries_off(lab):
    write(lab, "[methods.sam]\navailable = false\n[mechanisms.popcorn]\ncommonness = 0")
    findings = "Package bulges and is cracked after reflow, floor life exceeded"
    assert not any("Popcorn" in row["mechanism"] for row in diagnose(lab, findings).rows)
    assert not any("C-SAM" in step for step in next_steps(lab, findings).steps)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[mechanisms.eos", r"ours.toml: .*line 1|ours.toml: .*end of document"),
        ("[mechanism.eos]\nname = 'x'", "no table mechanism. Nearest: mechanisms"),
        ("mechanisms = 3", r"under a heading \[mechanisms.ID\]"),
        (
            "[mechanisms.eos]\nadd_signs = ['shrot']",
            r"ours.toml, \[mechanisms.eos\], signs: .*Nearest: short",
        ),
        ("[mechanisms.eos]\nadd_name = 'x'", "adds a list to a list"),
        ("[mechanisms.new]\nname = 'x'", r"\[mechanisms.new\]: family: Field required"),
        ("[methods.sam]\ncost = 9", r"\[methods.sam\]: cost"),
        ("[methods.sam]\nharm = 'destroys'", "say what it `destroys`"),
        ("[methods.sam]\nafter = ['decap']", "wait for each other"),
        ("[signs.open]\nadd_phrases = ['@nothing here']", "@nothing is not a word group"),
        ("[signs.open]\nadd_phrases = ['a||b']", "no word in it"),
        ("[groups]\ncrack = 'split'", "crack: Input should be a valid list"),
    ],
)
def test_a_faulty_file_is_explained(lab, text, message):
    write(lab, text)
    with pytest.raises(InputError, match=message):
        load(lab.root)


def test_another_encoding_is_explained(lab):
    write(lab, "[signs.open]\nlabel = 'öffnen'", "utf-16")
    with pytest.raises(InputError, match="Save it as UTF-8"):
        load(lab.root)
