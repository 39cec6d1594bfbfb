import zipfile

import docx
import pptx
import pytest
import xlsxwriter

from fabsleuth.knowledge import document_formats, documents


def pdf(pages, trailer=""):
    """A PDF with a page for each list of lines. Readers rebuild the cross-reference table."""
    objects = ["<</Type/Catalog/Pages 2 0 R>>", "", "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>"]
    for lines in pages:
        stream = "BT /F1 12 Tf 14 TL 50 700 Td " + " ".join(f"({line}) Tj T*" for line in lines) + " ET"
        page = "/Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Resources<</Font<</F1 3 0 R>>>>"
        objects += [
            f"<<{page}/Contents {len(objects) + 2} 0 R>>",
            f"<</Length {len(stream)}>>stream\n{stream}\nendstream",
        ]
    kids = " ".join(f"{4 + 2 * number} 0 R" for number in range(len(pages)))
    objects[1] = f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>"
    body = "".join(f"{number} 0 obj\n{text}\nendobj\n" for number, text in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R{trailer}>>\n%%EOF".encode()


def write_pdf(path):
    path.write_bytes(pdf([["The scan showed no", "voids."], ["Dendrites between the leads."]]))


def write_docx(path):
    document = docx.Document()
    document.add_paragraph("The scan showed no voids.")
    document.add_page_break()
    document.add_heading("Findings")
    cells = document.add_table(1, 2).rows[0].cells
    cells[0].text, cells[1].text = "SEM", "Dendrites between the leads."
    document.save(path)


def write_pptx(path):
    deck = pptx.Presentation()
    deck.slides.add_slide(deck.slide_layouts[0]).shapes.title.text = "No voids"
    group = deck.slides.add_slide(deck.slide_layouts[6]).shapes.add_group_shape()
    group.shapes.add_textbox(0, 0, 9, 9).text = "Dendrites between the leads."
    deck.save(path)


def write_xlsx(path):
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("Checks").write_row(0, 0, ["Voids", "none"])
        book.add_worksheet("D4").write_row(0, 0, ["Cause", "Dendrites between the leads."])


def text(content, encoding="utf-8"):
    return lambda path: path.write_text(content, encoding)


@pytest.mark.parametrize(
    ("name", "write", "location"),
    [
        ("a.pdf", write_pdf, "page 2"),
        ("a.docx", write_docx, 'page 2, section "Findings"'),
        ("a.pptx", write_pptx, "slide 2"),
        ("a.xlsx", write_xlsx, 'sheet "D4"'),
        ("a.html", text("<script>void(0)</script><p>No\nvoids<h2>SEM</h2><b>Dend</b>rites"), 'section "SEM"'),
        ("a.md", text("| Voids | none |\n|-|-|\n\n## SEM\n**Dendrites** between leads"), 'section "SEM"'),
        ("a.txt", text("No\r\nvoids at 85 °C. Dendrites between the leads.", "utf-16"), ""),
    ],
)
def test_each_format_is_cited_and_its_denials_hold(lab, tmp_path, call, name, write, location):
    write(tmp_path / name)
    assert documents.load(lab, tmp_path / name).status == "added"
    finding = call("search_documents", query="electrochemical migration")
    assert (finding.sources[0].ref, finding.sources[0].location) == (name, location)
    assert "Dendrites" in finding.summary.partition("\n")[0]
    assert call("search_documents", query="voids").summary == "No document says anything close to “voids”."


LOCKED = f"/ID[<00><00>]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'ab' * 32}>/U<{'cd' * 32}>>>"


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("scan.pdf", pdf([[]]), "OCR"),
        ("locked.pdf", pdf([["secret"]], LOCKED), "password"),
        ("cut.pdf", b"%PDF-1.4\n1 0 obj", "damaged"),
        ("locked.docx", b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"), "password"),
        ("cut.pptx", b"PK\x03\x04", "damaged"),
        ("old.doc", b"\xd0\xcf\x11\xe0", "Save it as .docx"),
        ("binary.txt", b"ab\0\0\0\1\2", "not text"),
    ],
)
def test_a_skipped_document_gives_its_reason(lab, tmp_path, name, content, reason):
    (tmp_path / name).write_bytes(content)
    loaded = documents.load(lab, tmp_path / name)
    assert (loaded.status, reason in loaded.message) == ("skipped", True)


def test_a_scanned_page_among_others_is_named(lab, tmp_path):
    (tmp_path / "a.pdf").write_bytes(pdf([["Text"], []]))
    assert "No text on page 2" in documents.load(lab, tmp_path / "a.pdf").message


def test_expansion_is_limited(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(document_formats, "MOST_XML_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "a.docx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", " " * 2000)
    assert "It unpacks to over" in documents.load(lab, tmp_path / "a.docx").message


def test_an_edited_document_replaces_its_earlier_self(lab, tmp_path, call):
    path = tmp_path / "note.txt"
    path.write_text("Whiskers.")
    assert [documents.load(lab, path).status for _ in range(2)] == ["added", "unchanged"]
    assert call("search_documents", query="whisker").rows
    path.write_text("Cratering.")
    assert documents.load(lab, path).status == "replaced"
    assert not call("search_documents", query="whisker").rows
    assert call("search_documents", query="crater").rows[0]["passage"] == "Cratering."


def test_long_text_is_cut_without_loss(lab, tmp_path, call):
    sentences = [f"Probe mark {number} is deep." for number in range(200)]
    (tmp_path / "a.txt").write_text(" ".join(sentences) + " " + "字" * 2000, "utf-8")
    documents.load(lab, tmp_path / "a.txt")
    for number in (0, 99, 199):
        passage = call("search_documents", query=f"probe mark {number}").rows[0]["passage"]
        assert sentences[number] in passage
        assert len(passage) < 1.3 * documents.PASSAGE_CHARACTERS


def test_documents_make_their_jobs_findable_whichever_is_loaded_first(lab, tmp_path, load_jobs, call):
    files = {
        "8D_fa_2024_001_final.md": "# Result\nWhiskers, as in FA-2024-002.",
        "report.md": "# Job 4711\nOpen.\n# Result\nCratering under pad 4712.",
        "monthly.md": "# March\nA busy month.\n# A\nFA-2024-002 had dendrites.\n# B\nFA-2024-001 was burnt.",
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
        documents.load(lab, tmp_path / name)
    load_jobs("Job ID,Summary\nFA-2024-001,a\nFA-2024-002,b\n4711,c\n4712,d\n")
    for query, job in {"whisker": "FA-2024-001", "crater": "4711", "dendrite": "FA-2024-002"}.items():
        assert [row["id"] for row in call("search_cases", query=query).rows] == [job]
        assert call("count_jobs", query=query).summary.startswith("There is 1 job")
    assert call("get_job", job="4711").rows[0]["documents"] == ["report.md"]
