import pytest

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.table import read_tables
from fabsleuth.imaging import library, mould
from fabsleuth.knowledge import job_import
from tests.imaging.drawn import ball_mask, radiograph, save, tray


def test_a_tray_is_split_into_packages(workspace, tmp_path):
    finding = workspace.tool("find_mould_voids", image=save(tmp_path / "tray.png", tray()))
    assert [(row["package"], row["voids"]) for row in finding.rows] == [(1, 0), (2, 2), (3, 0), (4, 0)]
    assert finding.summary.startswith("Found 2 mould voids in 1 of 4 packages in tray.png: 2 high,")
    assert finding.rows[1]["void_pct"] == pytest.approx(100 * 3.14 * (7**2 + 5**2) / 110**2, abs=0.4)
    assert "simulated scans only" in finding.caveats[0]


def test_an_xray_is_not_searched_for_mould_voids(workspace, tmp_path):
    image = save(tmp_path / "a.png", radiograph(ball_mask({1: 10})))
    finding = workspace.tool("find_mould_voids", image=image)
    assert "outside what the model was made for. The image looks like an X-ray" in finding.summary
    assert finding.rows == []


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("C-SAM, top side", True),
        ("U3_CSAM_TOP2.tif", True),
        ("SAMTopView", True),
        ("Acoustic scan", None),
        ("SAM bottom", False),
        ("SAM top, thru-scan", False),
        ("X-ray top", False),
        ("Sample 1 top", False),
    ],
)
def test_labels(lab, label, expected):
    assert mould.is_top_side_scan(lab, label) is expected


@pytest.mark.parametrize(
    ("package", "outside"),
    [
        ("WLCSP36", True),
        ("TO-39", True),
        ("Flip-Chip BGA", True),
        ("TO-220", False),
        ("TO-3P", False),
        ("QFN48", False),
    ],
)
def test_packages_outside_the_model(lab, package, outside):
    assert mould.mentions(lab, package, "unmoulded_packages") is outside


def test_a_job_gives_its_top_side_scans(workspace, tmp_path):
    save(tmp_path / "1.png", tray())
    save(tmp_path / "elsewhere" / "2.png", tray(1))
    library.load(workspace.lab, tmp_path / "elsewhere" / "2.png")
    (export := tmp_path / "jobs.csv").write_text(
        "Job ID,Package,Summary,Images,Image labels\n"
        "FA-1,QFN48,Open,1.png;2.png;3.png,SAM top;SAM bottom;C-SAM top\n"
        "FA-2,WLCSP,Open,C:\\scans\\2.png,CSAM\n"
        "FA-3,QFN48,Open,1.png,X-ray\n"
    )
    job_import.load(workspace.lab, export, read_tables(export))
    first = workspace.tool("job_mould_voids", job="fa-1")
    assert {(row["job"], row["image"]) for row in first.rows} == {("FA-1", "1.png")}
    assert any("3.png cannot be opened" in caveat for caveat in first.caveats)
    second = workspace.tool("job_mould_voids", job="FA-2")
    assert second.summary.startswith("Job FA-2: The package type WLCSP lies outside")
    assert len(second.rows) == 4
    with pytest.raises(CannotAnswer, match=r"no top-side acoustic scan\. Its images are X-ray"):
        workspace.tool("job_mould_voids", job="FA-3")
