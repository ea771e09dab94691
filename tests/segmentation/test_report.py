"""These tests check the HTML report, as text and in a browser."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support.commands import PENGUINS, write

MARKUP = "<script>document.title='ran'</script>$\\frac{$"


def pictures(page):
    return set(re.findall(r'<img src="data:image/png;base64,[^"]{2000,}" alt="(\w+)"', page))


def test_a_trees_report_has_every_part(command):
    command("cluster", PENGUINS, "--method", "agnes", "-k", "3", "--report", "report.html")
    page = Path("report.html").read_text(encoding="utf-8")
    assert pictures(page) == {"map", "criteria", "silhouette", "scree", "dendrogram"}
    for words in ("runner-up", "species is Gentoo", "Stability 1.00", "<td>5000</td>", "Typical rows", "standardised"):
        assert words in page
    assert not re.search(r"https?:|<script|<link", page)


def test_reports_of_degenerate_tables(command, rng):
    np.save("noise.npy", rng.random((60, 1)))
    for source, title in [(["noise.npy"], "No clear clusters"), ([write("x\n1.5\n2\n9\n"), "-k", "3"], "3 segments")]:
        command("cluster", *source, "--report", "report.html")
        assert f"<h1>{title}" in Path("report.html").read_text(encoding="utf-8")


def test_in_a_browser_the_pictures_load_and_text_stays_text(command, rng, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    cells = {MARKUP: np.repeat([0, 9], 20) + rng.random(40), "y": rng.random(40), "kind": np.repeat([MARKUP, "b"], 20)}
    pd.DataFrame(cells).to_csv("in.csv", index=False)
    command("cluster", "in.csv", "-k", "2", "--report", "report.html")
    # With its policy lifted, any script that the cells had smuggled in would run beside this probe.
    page = re.sub("<meta http-equiv[^>]*>", "", Path("report.html").read_text(encoding="utf-8"))
    probe = "[document.title, document.scripts.length, [...document.images].filter(each => each.naturalWidth).length]"
    write(f"{page}<script>onload = () => document.body.dataset.seen = {probe}</script>", "probed.html")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    arguments = [browser, *flags, f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "probed.html").as_uri()]
    shown = subprocess.run(arguments, capture_output=True, text=True, timeout=120, check=True).stdout
    assert 'data-seen="Segments of in.csv,1,4"' in shown
    assert "&lt;script&gt;document.title" in shown


def test_a_dendrograms_leaves_have_the_files_row_numbers(command, monkeypatch):
    named = []
    monkeypatch.setattr("gpuclust.plot.dendrogram", lambda model, labels, ax: named.extend(labels))
    text = "a,b,c\n1,2,3\n4,,\n2,3,1\n9,8,7\n8,9,9\n7,7,8\n"
    command("cluster", write(text), "--method", "agnes", "-k", "2", "--report", "report.html")
    assert named == [1, 3, 4, 5, 6]
