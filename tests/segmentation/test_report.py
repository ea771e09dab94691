"""These tests check the HTML report and the notebook view, as text and in a browser."""

import html
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpuclust import segment
from gpuclust.segmentation._formatting import format_alike, format_share
from tests.support.commands import PENGUINS, write

MARKUP = "<script>document.title='ran'</script>$\\frac{$"


def report_of(command, *args):
    command("cluster", *args, "--report", "report.html")
    return Path("report.html").read_text(encoding="utf-8")


def test_a_report_opens_with_the_answer_and_has_every_part(command):
    page = report_of(command, PENGUINS, "--method", "agnes", "-k", "3", "--outcome", "sex")
    assert re.findall("<h2>(.*?)</h2>", page) == [
        "How the segments compare",
        "How sure is the split?",
        "The rows",
        "Typical rows",
        "Criteria",
        "What was done to each column",
    ]
    opening = page.partition("<h2>")[0]
    assert "<h1>3 segments in penguins.csv" in opening
    assert opening.count("<small>sex: female</small>") == 3
    assert re.findall(r' id="(\w+)"', page) == ["map", "silhouettes", "tree", "criteria"]
    for words in ("against 0% elsewhere)", "an alternative", "Stability", ">5,000</td>", "standardised"):
        assert words in page
    assert not re.search(r"https?:|<script|<link|\bnan\b", page)


def test_reports_of_degenerate_tables(command, rng):
    np.save("noise.npy", rng.random((60, 1)))
    for source, title in [(["noise.npy"], "No clear clusters"), ([write("x\n1.5\n2\n9\n"), "-k", "3"], "3 segments")]:
        assert f"<h1>{title}" in report_of(command, *source)


@pytest.mark.parametrize(
    ("values", "written"),
    [
        ([5, 1234.5, 20], ["5", "1,234", "20"]),
        ([0.99512, 0.9978, np.nan], ["0.9951", "0.9978", "-"]),
        ([23.14, 70, -0.01], ["23.1", "70.0", "0.0"]),
        ([1957, 1984], ["1957", "1984"]),
        ([3e-9, 2.5e20], ["3e-09", "2.5e+20"]),
    ],
)
def test_numbers_in_a_line_are_written_alike(values, written):
    assert format_alike(values) == written


def test_a_share_is_none_or_all_only_if_it_is():
    assert list(map(format_share, (0, 0.001, 0.5, 0.999, 1))) == ["0%", "<1%", "50%", ">99%", "100%"]


def test_in_a_browser_text_stays_text_and_nothing_overflows_a_phone(command, rng, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    cells = {MARKUP: np.repeat([0, 9], 20) + rng.random(40), "y" * 99: rng.random(40)}
    frame = pd.DataFrame(cells | {name: np.repeat([MARKUP, "b"], 20) for name in ("kind", f"{MARKUP}!")})
    frame.to_csv("in.csv", index=False)
    # With its policy lifted, any script that the cells had smuggled in would run.
    page = re.sub("<meta http-equiv[^>]*>", "", report_of(command, "in.csv", "-k", "2", "--outcome", "4"))
    views = (page, segment(frame, 2, outcome=f"{MARKUP}!")._repr_html_())
    frames = "".join(f'<iframe width="360" srcdoc="{html.escape(view)}"></iframe>' for view in views)
    facts = "[d.scripts.length, d.body.innerText.includes('<script>doc'), d.body.scrollWidth <= 360]"
    probe = f"[...document.querySelectorAll('iframe')].map(each => each.contentDocument).map(d => {facts})"
    write(f"<body>{frames}<script>onload = () => document.body.dataset.seen = {probe}</script>", "probed.html")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    arguments = [browser, *flags, f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "probed.html").as_uri()]
    shown = subprocess.run(arguments, capture_output=True, text=True, timeout=120, check=True).stdout
    assert 'data-seen="0,true,true,0,true,true"' in shown


def test_a_dendrograms_leaves_have_the_files_row_numbers(command):
    page = report_of(command, write("a,b,c\n1,2,3\n4,,\n2,3,1\n9,8,7\n8,9,9\n7,7,8\n"), "--method", "agnes", "-k", "2")
    assert sorted(re.findall(r'class="leaf"[^>]*>(\d+)', page)) == list("13456")
