import pytest
from PIL import Image
from skimage import data

from fabsleuth.workspace import Workspace


@pytest.mark.parametrize("name", ["coins", "camera", "moon"])
def test_a_photograph_goes_to_review(tmp_path, name):
    Image.fromarray(getattr(data, name)()).save(tmp_path / "picture.png")
    with Workspace(tmp_path / "workspace") as workspace:
        finding = workspace.tool("inspect_image", image=str(tmp_path / "picture.png"))
    assert [verdict.value for verdict in finding.verdicts] == ["review"]
