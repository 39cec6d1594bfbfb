import io
from pathlib import Path

import pytest
from PIL import Image

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.workspace import Workspace
from tests.imaging.drawn import tray
from tests.knowledge.connectors.systems import Answer, call, configure


def scan():
    Image.fromarray(tray()).save(png := io.BytesIO(), "PNG")
    return png.getvalue()


def job_system(lab, system, images):
    files = {"/api/jobs/FA%2F7/images": {"images": images}, "/files/1": Answer(200, scan())}
    files["/files/login.png"] = Answer(200, b"<html>")
    server = system(lambda request: files.get(request.path, Answer(404)))
    configure(lab, "job_system", url=f"{server.url}/api")
    return server


def test_images_come_with_labels_and_only_from_the_job_system(lab, system):
    elsewhere = system(Answer(200, scan()))
    links = {"/files/1": ["SAM", "top"], f"{elsewhere.url}/2.png": "X-ray", "/files/login.png": "Optical"}
    job_system(lab, system, [{"url": url, "label": label} for url, label in links.items()])
    found = call(lab, "job_images", job="FA/7")
    assert found.summary == "Job FA/7 has 3 images: SAM, top, X-ray and Optical. 1 of them is shown."
    (saved,) = found.artifacts
    assert Path(saved.path).is_relative_to(lab.root) and Path(saved.path).read_bytes() == scan()
    assert "not configured" in found.caveats[0] and "not a PNG" in found.caveats[1]
    assert elsewhere.requests == []


def test_a_job_that_no_system_has(lab, system):
    server = job_system(lab, system, [])
    for name in ("FA-8", ".."):
        with pytest.raises(CannotAnswer, match="There is no job"):
            call(lab, "job_images", job=name)
    assert len(server.requests) == 1


def test_mould_voids_are_sought_on_a_scan_that_only_the_api_has(lab, system):
    images = [{"url": "/files/1", "label": "C-SAM top side"}, {"url": "/files/2", "label": "X-ray"}]
    server = job_system(lab, system, images)
    found = call(lab, "job_mould_voids", job="FA/7")
    assert found.scope == "job FA/7, 1 of its 2 images"
    assert [request.path for request in server.requests[1:]] == ["/files/1"]


def test_an_exports_column_serves_without_the_api_and_when_it_is_down(lab, system, tmp_path):
    (tmp_path / "a.png").write_bytes(scan())
    (tmp_path / "jobs.csv").write_text("Job ID,Summary,Images,Captions\nJ1,Open,a.png;gone.png,SAM;X-ray\n")
    with Workspace(lab.root) as workspace:
        workspace.ingest(tmp_path / "jobs.csv")
    found = call(lab, "job_images", job="j1")
    assert [(row["label"], bool(row["image"])) for row in found.rows] == [("SAM", True), ("X-ray", False)]
    configure(lab, "job_system", url=system(Answer(503, headers={"Retry-After": 60})).url)
    assert call(lab, "job_images", job="j1").rows == found.rows
    assert "HTTP 503" in lab.notices[0]
