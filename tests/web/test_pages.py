import json

import pytest
from bs4 import BeautifulSoup

from fabsleuth.core.run import Evidence, Run
from fabsleuth.web import rendering, tables
from tests.web.served import HOSTILE, HTML, client_of, doubtful_image

SECTIONS = [
    "/",
    "/yield",
    "/jobs",
    "/inspections",
    "/review",
    "/workflows",
    "/tools",
    "/data",
    "/status",
    "/docs",
]


def filled(client, path):
    """The page, with the parts that a browser would go on to fetch."""
    reply = client.get(path, headers=HTML, follow_redirects=True)
    assert reply.status_code == 200, path
    page = BeautifulSoup(reply.text, "html.parser")
    for box in page.select("[data-load], [data-tool][data-panel]"):
        if box.get("data-load"):
            part = client.get(box["data-load"])
        else:
            part = client.post(f"/panels/{box['data-tool']}", json=json.loads(box["data-panel"]))
        box.append(BeautifulSoup(part.raise_for_status().text, "html.parser"))
    assert not page.select("script:not([src]), style, [style], [onerror], [src^=http], link[href^=http]"), (
        path
    )
    return page


def test_every_section_of_an_empty_lab_says_what_to_do(empty):
    client = client_of(empty)
    pages = {path: filled(client, path) for path in [*SECTIONS, "/distilled"]}
    assert all(
        pages[path].select("main a[href='/data']") for path in ("/", "/yield", "/jobs", "/inspections")
    )


def test_every_section_of_a_full_lab(client, small_lab, tmp_path):
    ticket = doubtful_image(small_lab, tmp_path, 104)
    job = small_lab.tool("search_cases").rows[0]["id"]
    details = [
        "/lot?lot=a101",
        "/wafer?lot=A101&wafer=2",
        "/test?test=IDDQ&lot=A101&by=site",
        "/jobs?query=open",
    ]
    for path in [*SECTIONS, *details, f"/jobs/{job}", "/inspections/1", "/workflows/yield"]:
        assert path == "/review" or not filled(client, path).select(".panel .notice"), path
    assert [link.text for link in filled(client, "/yield").select("td a")] == ["A104", "A103", "A102", "A101"]
    for image in filled(client, f"/review/{ticket.id}").select(".viewer img"):
        assert client.get(image["src"]).headers["content-type"] == "image/jpeg"


def test_every_tool_has_a_form_with_all_its_arguments(client, small_lab):
    for tool in small_lab.tools():
        controls = filled(client, f"/tools/{tool.name}").select("main [name]")
        assert {control["name"] for control in controls} == set(tool.arguments.model_fields)


@pytest.mark.parametrize(
    ("path", "says"),
    [("/lot?lot=A109", "Nearest: A10"), ("/runs/1", "no run 1"), ("/jobs/J-0", "no job J-0")],
)
def test_what_does_not_exist_is_named(client, path, says):
    reply = client.get(path, headers=HTML)
    assert reply.status_code == 404 and says in reply.text


def test_text_from_files_and_users_stays_text(empty, tmp_path):
    (tmp_path / "jobs.csv").write_text(f'Job ID,Package,Summary\nFA/1,"{HOSTILE}""",=cmd() {HOSTILE}\n')
    (tmp_path / "log.csv").write_text(f"Lot,Wafer,X,Y,Hard Bin,VDD\n{HOSTILE},1,1,1,1,1.0\n")
    empty.ingest(tmp_path / "jobs.csv", tmp_path / "log.csv")
    client = client_of(empty)
    run = client.post("/api/ask", json={"question": HOSTILE}).json()
    client.post(f"/api/runs/{run['id']}/ratings", json={"score": 1, "comment": HOSTILE})
    lot = filled(client, "/yield").select_one("td a")["href"]
    for path in ("/", f"/runs/{run['id']}", "/jobs", tables.job_address("FA/1"), "/status", lot):
        assert HOSTILE in filled(client, path).text, path
    assert ",=cmd" not in client.post("/api/tools/search_cases/rows").text


def test_an_answer_has_no_image_or_link_but_its_citations():
    run = Run.model_construct(
        id="r1",
        answer=f"Low [E1]. ![a](//other.example/a.png) [b](/b) <http://other.example> {HOSTILE} [E9]",
        evidence=[Evidence.model_construct(id="E1")],
    )
    tags = BeautifulSoup(rendering.answer(run), "html.parser").find_all()
    assert [(tag.name, tag.get("href")) for tag in tags] == [("p", None), ("a", "/runs/r1/evidence/E1")]


def test_a_table_gives_numbers_their_units():
    row = {"number": 1040, "dies": 2622, "mean": 0.0000196, "unit": "A", "fail_pct": 1.109, "pin": None}
    shown = tables.table([row] * 301)
    assert [head.text for head in shown.headings] == ["Number", "Dies", "Mean", "Fail"]
    assert ([cell.text for cell in shown.rows[0]], shown.more) == (["1040", "2,622", "19.6 µA", "1.1 %"], 1)
