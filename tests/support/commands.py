"""Running the command in this process, in a scratch folder."""

import csv
import json
from pathlib import Path

import pytest

from gpuclust._cli import main
from tests.support.processes import ROOT

PENGUINS = ROOT / "docs" / "penguins.csv"


def read(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def column(path, name):
    header, *rows = read(path)
    return [row[header.index(name)] for row in rows]


def write(content, name="in.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


class Command:
    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *args):
        """What it printed, with `self.warnings` set to the rest."""
        status = main(list(map(str, args)))
        out, self.warnings = self._capsys.readouterr()
        assert status == 0, self.warnings
        return out

    def json(self, *args):
        return json.loads(self(*args, "--json"))

    def error(self, *args):
        """The one line that it failed with, having changed no file."""
        before = {path: path.read_bytes() for path in Path().iterdir()}
        status = main(list(map(str, args)))
        out, err = self._capsys.readouterr()
        assert (status, out, err.count("\n")) == (1, "", 1), err
        assert {path: path.read_bytes() for path in Path().iterdir()} == before
        return err


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Command(capsys)
