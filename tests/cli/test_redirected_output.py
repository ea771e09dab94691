"""Output may go to a pipe that closes early, or on Windows to one whose code page lacks most of Unicode."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.processes import ROOT


@pytest.mark.slow
@pytest.mark.parametrize(("code_page", "flags"), [("cp1252", []), ("cp437", []), ("cp437", ["--json"])])
def test_names_that_the_code_page_lacks_do_not_stop_the_command(tmp_path, code_page, flags):
    table, out = tmp_path / "größe 表.csv", tmp_path / "größe 表 out.csv"
    table.write_text("größe,都市\n" + "".join(f"{at % 2 * 50 + at}.5,{'東西'[at % 2]}\n" for at in range(20)), "utf-8")
    command = [sys.executable, "-m", "gpuclust", "cluster", table, "-k", "2", "--out", out, *flags]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | {"PYTHONIOENCODING": code_page}, capture_output=True)
    assert done.returncode == 0, done.stderr
    text = done.stdout.decode(code_page)
    assert "都市" in str(json.loads(text)) if flags else "größe" in text
    assert out.read_text("utf-8-sig").startswith("größe,都市,cluster")


@pytest.mark.slow
def test_a_reader_that_stops_early_is_no_error(tmp_path):
    (table := tmp_path / "in.csv").write_text("x\n1.5\n2\n9\n")
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "gpuclust", "cluster", table, "-k", "2", "--out", tmp_path / "out.csv"]
    with open(writer, "wb") as closed_pipe:
        done = subprocess.run(command, cwd=ROOT, stdout=closed_pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, b"")
    assert (tmp_path / "out.csv").read_text().count("\n") == 4
