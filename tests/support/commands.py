"""This module runs the command in this process, in a scratch folder."""

import csv
import json
from pathlib import Path

import pytest

from gpuclust._cli import main
from tests.support.processes import ROOT

PENGUINS = ROOT / "docs" / "penguins.csv"


def read(path):
    """Read a CSV file as rows of text, with its header."""
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def column(path, name):
    """Read one column of a CSV file as text."""
    header, *rows = read(path)
    return [row[header.index(name)] for row in rows]


def write(content, name="in.csv"):
    """Write text or bytes to a file in the current folder, and return its name."""
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


class Command:
    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *args):
        """Run a command that must succeed, return its output, and keep its standard error in `warnings`."""
        status = main(list(map(str, args)))
        out, self.warnings = self._capsys.readouterr()
        assert status == 0, self.warnings
        return out

    def json(self, *args):
        """Run a command with --json and parse its output."""
        return json.loads(self(*args, "--json"))

    def error(self, *args):
        """Run a command that must fail without changing any file, and return its one line of error."""
        before = {path: path.read_bytes() for path in Path().iterdir()}
        status = main(list(map(str, args)))
        out, err = self._capsys.readouterr()
        assert (status, out, err.count("\n")) == (1, "", 1), err
        assert {path: path.read_bytes() for path in Path().iterdir()} == before
        return err


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Give a test a `Command` that runs in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return Command(capsys)
