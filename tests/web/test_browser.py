"""What an engineer does, in real Chromium. A console error or a request to another site fails a test."""

import io
import re

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.imaging.drawn import pad_mask, radiograph, save
from tests.standin import HANG, ModelServer
from tests.web.served import PASSWORD, chromium, doubtful_image, served, with_logins

pytestmark = pytest.mark.browser
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def site(small_lab):
    with served(small_lab) as address:
        yield address


@pytest.fixture
def page(browser):
    context = browser.new_context(viewport={"width": 1366, "height": 800})
    opened, problems = context.new_page(), []
    opened.on("console", lambda message: message.type == "error" and problems.append(message.text))
    opened.on("pageerror", lambda error: problems.append(error))
    opened.on("request", lambda sent: "//127.0.0.1:" in sent.url or problems.append(sent.url))
    yield opened
    context.close()
    assert problems == []


def ask(page, question):
    page.get_by_label("Question").fill(question)
    page.keyboard.press("Enter")


def test_asking_citing_following_up_and_rating(page, site, small_lab):
    page.goto(site)
    ask(page, "Show the bin Pareto of lot A102")
    expect(page.locator(".answer")).to_contain_text("lot A102")
    expect(page.locator("#evidence .chart svg")).to_be_visible()
    ask(page, "What is its yield?")
    expect(page.locator("#evidence header")).to_contain_text('yield_summary(lots=["A102"]')

    page.reload()
    expect(page.locator(".turn")).to_have_count(2)
    first = page.locator(".turn").first
    first.locator(".cite").first.click()
    expect(page.locator("#evidence header")).to_contain_text("bin_pareto")
    expect(page.locator("#evidence table")).to_be_visible()
    first.locator(".steps > summary").click()
    first.locator(".steps li summary").first.click()
    expect(first.locator(".steps pre").first).to_contain_text("A102")

    first.get_by_title("Good").click()
    first.get_by_label("Comment").fill("Clear")
    page.keyboard.press("Enter")
    expect(first).to_contain_text("Thank you")
    rating = small_lab.ratings.recent()[0]
    assert (rating.question, rating.score, rating.comment) == ("Show the bin Pareto of lot A102", 4, "Clear")


def test_steps_stream_and_a_run_is_cancelled(page, small_lab):
    with ModelServer(HANG) as model, served(small_lab.using(**model.settings)) as address:
        page.goto(address)
        ask(page, "Why is lot A101 low?")
        expect(page.locator(".steps ol")).to_contain_text("explain_excursion")
        page.get_by_role("button", name="Cancel").click()
        expect(page.locator(".answer")).to_contain_text("cancelled")
        page.close()


def test_lot_to_wafer_to_die_to_test(page, site, small_lab):
    where = "lot = 'A103' AND wafer_key = '2' AND is_final"
    die = small_lab.sql(f"SELECT x, y, hard_bin FROM parts WHERE {where} AND NOT passed ORDER BY x, y")[0]
    (span,) = small_lab.sql(f"SELECT min(x) x0, max(x) x1, min(y) y0, max(y) y1 FROM parts WHERE {where}")
    page.goto(f"{site}/yield")
    page.get_by_role("link", name="A103").click()
    page.get_by_role("link", name="A103-W02").click()

    canvas = page.locator("#wafer canvas")
    expect(page.locator(".readout")).to_contain_text("yield")
    box = canvas.bounding_box()
    spot = {
        axis: (die[axis] - span[f"{axis}0"] + 0.5) / (span[f"{axis}1"] - span[f"{axis}0"] + 1) * box[side]
        for axis, side in (("x", "width"), ("y", "height"))
    }
    colour = Image.open(io.BytesIO(canvas.screenshot())).convert("RGB").getpixel((spot["x"], spot["y"]))
    canvas.click(position=spot)
    expect(page.locator("#die")).to_contain_text(
        re.compile(f"x {die['x']}, y {die['y']} .* failed in bin {die['hard_bin']}")
    )
    swatch = page.locator(".legend button", has_text=f"bin {die['hard_bin']} ").locator("i")
    expect(swatch).to_have_css("background-color", f"rgb{colour}")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#die")).to_contain_text(f"x {die['x'] + 1}, y {die['y']}")

    page.locator("#die td a").first.click()
    expect(page.locator(".chart svg")).to_have_count(3)
    page.keyboard.press("e")
    expect(page.locator(".turn")).to_have_attribute("data-status", "answered")


def test_uploading_files(page, site, tmp_path):
    (tmp_path / "more jobs.csv").write_text("Job ID,Package,Summary\nFA-9001,QFN,Open pin after reflow\n")
    (tmp_path / "notes.xyz").write_text("nothing")
    page.goto(f"{site}/data")
    page.locator("input[type=file]").set_input_files([tmp_path / "more jobs.csv", tmp_path / "notes.xyz"])
    expect(page.locator("#loaded tr", has_text="more jobs.csv")).to_contain_text("added")
    expect(page.locator("#loaded tr", has_text="notes.xyz")).to_contain_text("skipped")
    expect(page.locator("#sources")).to_contain_text("more jobs.csv")

    page.goto(f"{site}/jobs?query=FA-9001")
    page.get_by_role("link", name="FA-9001").first.click()
    page.get_by_label("Method").fill("X-ray")
    page.get_by_label("Finding").fill("Broken wire at pin 3")
    page.get_by_role("button", name="Add finding").click()
    expect(page.locator(".timeline")).to_contain_text("Broken wire at pin 3")


def test_an_image_in_a_question_new_and_then_known(page, site, tmp_path):
    for name in ("pad 1.png", "the same pad.png"):
        page.goto(site)
        page.locator("input[type=file]").set_input_files(
            save(tmp_path / name, radiograph(pad_mask((120, 120, 15))))
        )
        expect(page.get_by_label("Question")).to_have_value(re.compile("pad 1.png"))
        page.keyboard.press("Enter")
        expect(page.locator(".answer")).to_contain_text(re.compile(r"pad 1.png.*take [12]\.\d\s%", re.DOTALL))


def test_reviewing_by_keyboard(page, site, small_lab, tmp_path):
    first, second = (doubtful_image(small_lab, tmp_path, height) for height in (94, 106))
    page.goto(f"{site}/review/{first.id}")
    overlay = page.locator(".over")
    expect(overlay).to_be_visible()
    width = overlay.bounding_box()["width"]
    page.keyboard.press("+")
    assert overlay.bounding_box()["width"] > 1.5 * width
    page.keyboard.press("o")
    expect(overlay).to_be_hidden()
    page.keyboard.type("nrather large")
    page.keyboard.press("Escape")
    page.keyboard.press("r")
    page.wait_for_url(f"**/review/{second.id}")
    with page.expect_navigation():
        page.keyboard.press("a")
    decided = [small_lab.reviews.get(ticket.id) for ticket in (first, second)]
    assert [(ticket.decision, ticket.note) for ticket in decided] == [
        ("reject", "rather large"),
        ("approve", ""),
    ]


def test_a_tool_from_its_form_and_its_rows_as_a_file(page, site):
    page.emulate_media(color_scheme="dark")
    page.goto(f"{site}/tools/yield_summary")
    page.locator("[name=lots]").fill("A101, A104")
    page.locator("[name=by]").fill("lot")
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#result td:first-child")).to_have_text(["A101", "A104"])
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    assert [line[:4] for line in download.value.path().read_text("utf-8-sig").splitlines()[1:]] == [
        "A101",
        "A104",
    ]


def test_logging_in_and_out(page, small_lab):
    small_lab.accounts.put("kim", "viewer", PASSWORD)
    with served(with_logins(small_lab)) as address:
        page.goto(f"{address}/data")
        page.get_by_label("Name").fill("kim")
        for password in ("not the password", PASSWORD):
            page.get_by_label("Password").fill(password)
            with page.expect_navigation():
                page.keyboard.press("Enter")
            expect(page.locator("main")).to_contain_text("Loaded" if password == PASSWORD else "do not match")
        expect(page.locator("#upload")).to_have_count(0)
        page.get_by_role("button", name="Log out").click()
        page.wait_for_url("**/login")
        page.close()
