from typing import Literal

import pytest

from fabsleuth.core.errors import CannotAnswer, UsageError
from fabsleuth.core.finding import Finding
from fabsleuth.core.settings import Section, Settings
from fabsleuth.core.tool import Need, Tool, all_tools
from fabsleuth.core.wording import percent, quantity
from fabsleuth.lab import AccessSettings
from fabsleuth.testdata.scope import Scope


def sample(lab, scope: Scope, top: int = 3, order: Literal["up", "down"] = "up") -> Finding:
    """Do a thing.

    Args:
        top: How many
            to list.
    """
    return Finding(summary="Done.", rows=[{"lots": scope.lots, "top": top, "odd": float("nan")}])


def test_arguments_are_flat_and_forgiving(lab):
    assert Tool(sample).call(lab, {"lot": 4711, "top": "5", "order": None}).rows == [
        {"lots": ["4711"], "top": 5, "odd": None}
    ]
    assert Tool(sample).argument_notes()["top"] == "How many to list. Default: 3."


@pytest.mark.parametrize(
    ("given", "words"), [({"tpo": 1}, "Nearest: top"), ({"order": "x"}, "'up' or 'down'")]
)
def test_a_wrong_argument_says_what_is_right(lab, given, words):
    with pytest.raises(UsageError, match=words):
        Tool(sample).call(lab, given)


def test_an_unmet_need_is_explained(lab):
    with pytest.raises(CannotAnswer, match="Load it"):
        Tool(sample, [Need(lambda lab: False, "Load it.")]).call(lab, {})


def test_every_tool_has_a_description_and_a_schema():
    for tool in all_tools().values():
        assert tool.headline.endswith((".", '?"', '?".')), tool.name
        assert tool.arguments.model_json_schema()["type"] == "object"


def test_flags_outrank_the_environment_which_outranks_the_file(tmp_path, monkeypatch):
    (tmp_path / "fabsleuth.toml").write_text(
        'model = "ollama:file"\nmodel_url = "u"\n[agent]\nmax_steps = 2\n'
    )
    monkeypatch.setenv("FABSLEUTH_MODEL", "ollama:env")
    monkeypatch.setenv("FABSLEUTH_AGENT__OPENING", "false")
    loaded = Settings.load(tmp_path)
    assert (loaded.model, loaded.model_url, loaded.agent.keys()) == (
        "ollama:env",
        "u",
        {"max_steps", "opening"},
    )
    assert Settings.load(tmp_path, model="none").model == "none"


def test_a_list_in_the_environment_is_json(tmp_path, monkeypatch):
    monkeypatch.setenv("FABSLEUTH_ACCESS__HOSTS", '["lab.example"]')
    assert Settings.load(tmp_path).section("access", AccessSettings).hosts == ["lab.example"]


@pytest.mark.parametrize("text", ["modle = 1", "model = ", "[agent]\nmystery = 1"])
def test_a_mistake_in_the_settings_names_the_file(tmp_path, text):
    (tmp_path / "fabsleuth.toml").write_text(text)
    with pytest.raises(UsageError, match=r"fabsleuth\.toml"):
        Settings.load(tmp_path).section("agent", Section)


def test_figures_are_written_as_engineers_write_them():
    assert [percent(value) for value in (95.398, 99.97, 100, 0.004)] == [
        "95.4 %",
        "99.97 %",
        "100.0 %",
        "0.004 %",
    ]
    assert [quantity(0.00123, "A"), quantity(2.5e9, "Hz"), quantity(0.5, "dB")] == [
        "1.23 mA",
        "2.5 GHz",
        "0.5 dB",
    ]
