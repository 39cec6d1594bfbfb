import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from fabsleuth import Workspace, segment_voids
from fabsleuth.core.errors import CannotAnswer, InputError, UsageError
from fabsleuth.core.tool import find_tool
from fabsleuth.imaging import library, network
from fabsleuth.store.reviews import NeedsReview
from tests.imaging.drawn import ball_mask, case, iou, pad_mask, radiograph, save, tray
from tests.standin import ModelServer, Status

GOOD = pad_mask((100, 100, 25), (190, 170, 15))
BAD = pad_mask((115, 115, 55), (200, 195, 42))
NEAR = pad_mask((100, 100, 100, 96))


def verdict(finding):
    return finding.verdicts[0].value


@pytest.mark.parametrize("truth", [BAD, ball_mask({1: 10, 5: 18})], ids=["pad", "balls"])
@pytest.mark.parametrize("negative", [False, True])
def test_segmenter_finds_regions_and_voids_in_either_polarity(tmp_path, truth, negative):
    image = radiograph(truth)
    mask = segment_voids(save(tmp_path / "a.png", 255 - image if negative else image))
    assert iou(mask > 0, truth > 0) > 0.93
    assert iou(mask == 2, truth == 2) > 0.88


def test_a_scan_of_many_small_balls_is_tiled(tmp_path):
    truth = np.tile(ball_mask({2: 14, 7: 18})[::2, ::2], (8, 9))
    mask = segment_voids(save(tmp_path / "a.png", radiograph(truth)))
    assert iou(mask > 0, truth > 0) > 0.9
    assert iou(mask == 2, truth == 2) > 0.8


@pytest.mark.parametrize("length", [32, 1024, 1056, 1248, 9984])
def test_the_kept_parts_of_tiles_cover_a_side_once(length):
    line = np.arange(length)
    assert np.array_equal(np.concatenate([line[tile][kept] for tile, kept in network._spans(length)]), line)


def test_real_xrays(shared_data):
    for name in ("025", "gc10_lake_voids_260-31"):
        truth = np.asarray(Image.open(shared_data / "xrays/masks" / f"{name}.png"))
        assert iou(segment_voids(shared_data / "xrays/images" / f"{name}.jpg") == 2, truth == 2) > 0.75


def test_the_four_stages_are_traced_and_not_repeated(lab, tmp_path):
    steps, path = [], save(tmp_path / "a.png", radiograph(GOOD), dpi=(2540, 2540))
    traced = replace(lab, record=steps.append)
    first, again = (find_tool("inspect_image").call(traced, {"image": path}) for _ in range(2))
    assert [step.title for step in steps] == ["Preprocess", "Segment", "Measure and judge", "Error analysis"]
    assert first == again
    assert first.summary.startswith("a.png passes: voids take ")
    (row,) = first.rows
    assert row["void_pct"] == pytest.approx(100 * np.pi * (25**2 + 15**2) / 200**2, abs=0.7)
    assert (row["voids"], row["area_um2"]) == (2, pytest.approx(2000**2, rel=0.03))
    assert all(Path(artifact.path).is_file() for artifact in first.artifacts)


def test_stage_tools_chain_to_the_same_result(workspace, tmp_path):
    path = save(tmp_path / "a.png", radiograph(BAD))
    clean = workspace.tool("preprocess_image", image=path, denoise="median").rows[0]["image"]
    mask = workspace.tool("segment_image", image=clean).rows[0]["mask"]
    measured = workspace.tool("measure_voids", mask=mask)
    final = workspace.tool("analyse_errors", image=clean, mask=mask)
    whole = workspace.tool("inspect_image", image=path, denoise="median")
    assert not measured.verdicts
    assert verdict(final) == verdict(whole) == "fail"
    assert measured.rows[0]["void_pct"] == final.rows[0]["void_pct"]
    assert final.rows[0]["void_pct"] == pytest.approx(whole.rows[0]["void_pct"], abs=0.5)


@pytest.mark.parametrize(
    ("height", "expected"), [(88, "pass"), (92, "review"), (100, "review"), (108, "review"), (112, "fail")]
)
def test_the_margin_around_the_limit(workspace, tmp_path, height, expected):
    finding = workspace.tool("inspect_image", **case(tmp_path, "a", pad_mask((100, 100, 100, height))))
    assert (verdict(finding), finding.rows[0]["void_pct"]) == (expected, height / 4)
    assert len(workspace.reviews.tickets()) == (expected == "review")


@pytest.mark.parametrize(("decision", "expected"), [("approve", "pass"), ("reject", "fail")])
def test_a_decision_settles_the_verdict_in_another_session(lab, tmp_path, decision, expected):
    arguments = case(tmp_path, "a", NEAR)
    for _ in range(2):
        with pytest.raises(NeedsReview) as waiting:
            find_tool("inspect_image").call(lab, arguments)
    assert "24.0 %" in waiting.value.finding.summary
    assert lab.reviews.tickets() == [waiting.value.ticket]
    with Workspace(lab.root) as later:
        later.reviews.decide(waiting.value.ticket.id, decision, "kim", "measured again")
        finding = later.tool("inspect_image", **arguments)
    assert verdict(finding) == expected
    assert 'by kim in ticket 1 ("measured again")' in finding.summary


_RNG = np.random.default_rng(1)
IMPLAUSIBLE = {
    "blank": np.full((300, 300), 128, np.uint8),
    "No region": _RNG.integers(0, 256, (300, 300), np.uint8),
    "saturated": np.where(pad_mask() > 0, 0, radiograph(pad_mask())),
    "in colour": np.stack([radiograph(GOOD), radiograph(GOOD) // 3, 255 - radiograph(GOOD)], -1),
    "looks like an acoustic scan": tray(),
    "only a part": radiograph(GOOD)[:, :215],
}


@pytest.mark.parametrize("reason", IMPLAUSIBLE)
def test_an_implausible_image_never_passes(workspace, tmp_path, reason):
    finding = workspace.tool("inspect_image", image=save(tmp_path / "a.png", IMPLAUSIBLE[reason]))
    assert verdict(finding) == "review"
    assert reason in finding.summary.partition("\n\n")[0]


def test_doubt_survives_the_stage_tools(workspace, tmp_path):
    path = save(tmp_path / "a.png", tray())
    mask = workspace.tool("segment_image", image=path, region="165,25,110,110").rows[0]["mask"]
    assert verdict(workspace.tool("analyse_errors", image=path, mask=mask)) == "review"


def test_a_given_region_and_a_mask_of_voids_alone(workspace, tmp_path):
    path = save(tmp_path / "a.png", radiograph(GOOD))
    (row,) = workspace.tool("inspect_image", image=path, region="50,50,100,100").rows
    assert (row["area_px"], row["void_pct"]) == (10_000, pytest.approx(19.6, abs=1.5))
    voids = save(tmp_path / "voids.png", (NEAR == 2).astype(np.uint8) * 255)
    region = save(tmp_path / "region.png", NEAR > 0)
    assert workspace.tool("inspect_image", image=path, mask=voids, region=region).rows[0]["void_pct"] == 24
    with pytest.raises(InputError, match="needs a region too"):
        workspace.tool("inspect_image", image=path, mask=voids)
    with pytest.raises(InputError, match="is 300 × 100 pixels, and the image 300 × 300"):
        workspace.tool("inspect_image", image=path, mask=save(tmp_path / "small.png", GOOD[:100]))
    with pytest.raises(UsageError, match="not inside the 300 × 300 image"):
        workspace.tool("inspect_image", image=path, region="250,0,100,100")


def test_every_page_is_judged(workspace, tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", np.stack([radiograph(GOOD), radiograph(BAD)]))
    finding = workspace.tool("inspect_image", image=str(path))
    assert [(row["image"], row["verdict"]) for row in finding.rows] == [
        ("a.tif, page 1", "pass"),
        ("a.tif, page 2", "fail"),
    ]


@pytest.mark.parametrize(
    ("reply", "note"),
    [
        ({"note": "Look at the large void's edge."}, "Look at the large void's edge."),
        ({"note": "Only 3 % voids."}, None),
        ({"note": "This part should pass."}, None),
        (Status(400), None),
    ],
)
def test_a_model_only_words_the_reason(tmp_path, reply, note):
    with ModelServer(reply) as server, Workspace(tmp_path / "workspace", **server.settings) as workspace:
        finding = workspace.tool("inspect_image", **case(tmp_path, "a", NEAR))
        (ticket,) = workspace.reviews.tickets()
    assert (verdict(finding), finding.rows[0]["void_pct"]) == ("review", 24)
    assert ticket.details.get("model_note") == note
    assert "within 2.5 points" in ticket.reason


def test_loaded_images_are_found_by_name_after_their_folder_is_cleared(lab, tmp_path):
    paths = [
        Path(save(tmp_path / "in" / name, radiograph(GOOD, seed)))
        for seed, name in enumerate(["U1.png", "a/U2.png", "b/U2.png"])
    ]
    assert [library.load(lab, path).status for path in [*paths, paths[0]]] == ["added"] * 3 + ["unchanged"]
    save(paths[0], radiograph(BAD))
    assert library.load(lab, paths[0]).status == "replaced"
    shutil.rmtree(tmp_path / "in")
    guarded = replace(lab, readable=())
    assert verdict(find_tool("inspect_image").call(guarded, {"image": "u1"})) == "fail"
    assert library.find_image(lab, "b/u2.png").origin == paths[2]
    with pytest.raises(CannotAnswer, match="Several loaded images"):
        library.find_image(lab, "U2.png")
    with pytest.raises(CannotAnswer, match=r"Nearest: U1\.png"):
        library.find_image(lab, "U1x.png")
    with pytest.raises(UsageError, match="outside the workspace"):
        library.find_image(guarded, save(tmp_path / "private.png", GOOD))


def test_a_small_given_region_of_a_large_image_gets_a_closer_look(workspace, tmp_path):
    truth = np.zeros((1500, 1500), np.uint8)
    truth[100:900, 100:900] = 1
    truth[1200:1260, 1200:1260] = pad_mask((100, 100, 15), (190, 170, 15))[::5, ::5]
    image = save(tmp_path / "a.png", radiograph(truth))
    (row,) = workspace.tool("inspect_image", image=image, region="1210,1210,40,40").rows
    assert (row["voids"], row["void_pct"]) == (2, pytest.approx(3.6, abs=1.2))
