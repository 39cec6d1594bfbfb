import subprocess
import sys

import pytest
from pydantic import SecretStr

from fabsleuth.core.finding import Finding
from fabsleuth.monitoring.log import FILE
from fabsleuth.workspace import Workspace

NAME = "Zanzibar"


def broken(lab, lot: str) -> Finding:
    """Fail."""
    try:
        raise KeyError(lot)
    except KeyError as error:
        raise ValueError(f"{lot} with {lab.settings.model_key.get_secret_value()}") from error


@pytest.mark.parametrize("content", [False, True])
def test_a_failed_tool_leaves_its_traceback(opened, add_tool, content):
    add_tool(broken)
    with opened(model_key=SecretStr("sk-hush"), monitoring={"content": content}) as lab:
        run = lab.request("broken", lot=NAME)
        log = (lab.lab.root / FILE).read_text("utf-8")
    assert f"run {run.id} execute_tool broken failed" in log
    assert log.index("raise KeyError(lot)") < log.index("raise ValueError(")
    assert (NAME in log) == content
    assert "sk-hush" not in log + run.model_dump_json()


def test_a_log_that_cannot_be_written_costs_nothing(tmp_path, capsys):
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / FILE.parent).write_text("not a folder")
    with Workspace(tmp_path / "other") as lab:
        assert lab.tool("calculate", expression="6 * 7").rows[0]["value"] == 42
    assert capsys.readouterr().err == ""


def test_processes_rotate_one_log_and_lose_no_line(tmp_path):
    code = (
        "import sys, pathlib; from fabsleuth.monitoring import log\n"
        "log.MOST_BYTES = 8000; opened = log.open_log(pathlib.Path(sys.argv[1]))\n"
        "for line in range(200): opened.info('%s-%d', sys.argv[2], line)"
    )
    writers = [subprocess.Popen([sys.executable, "-c", code, tmp_path, name]) for name in "abc"]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    files = list((tmp_path / FILE.parent).glob(f"{FILE.name}*"))
    written = [line.split()[-1] for file in files for line in file.read_text().splitlines()]
    assert sorted(written) == sorted(f"{name}-{line}" for name in "abc" for line in range(200))
    assert len(files) > 2
    assert max(file.stat().st_size for file in files) < 8100
