"""Outputs appear together or not at all, also on Windows, where an open file cannot be replaced or deleted."""

import os
import sys
import threading
from contextlib import ExitStack

import pytest

from gpuclust._backend.files import atomic_outputs

windows_only = pytest.mark.skipif(sys.platform != "win32", reason="only Windows refuses to replace an open file")


@pytest.fixture
def outputs(tmp_path):
    paths = [tmp_path / "labels.csv", tmp_path / "größe 表.csv"]
    for path in paths:
        path.write_text("old")
    return paths


def contents(folder):
    return [path.read_text() for path in folder.iterdir()]


def write(outputs, then=lambda drafts: None):
    with atomic_outputs(*outputs) as drafts:
        for draft in drafts:
            draft.write_text("new")
        then(drafts)


def never(drafts):
    pytest.fail("The work was started.")


def test_existing_files_are_replaced(outputs, tmp_path):
    write(outputs)
    assert contents(tmp_path) == ["new", "new"]


def test_no_file_is_moved_if_a_later_one_can_no_longer_be(outputs):
    with pytest.raises(ValueError, match="not a regular file"):
        write(outputs, lambda drafts: outputs[1].unlink() or outputs[1].mkdir())
    assert outputs[0].read_text() == "old"


def test_a_read_only_file_is_refused_before_the_work(outputs, tmp_path):
    outputs[1].chmod(0o444)
    if os.access(outputs[1], os.W_OK):
        pytest.skip("root may write to any file")
    with pytest.raises(PermissionError, match=r"表\.csv is read-only"):
        write(outputs, never)
    assert contents(tmp_path) == ["old", "old"]


@windows_only
def test_an_open_file_is_refused_before_the_work(outputs, tmp_path):
    with outputs[1].open(), pytest.raises(PermissionError, match=r"表\.csv cannot be replaced.*close it"):
        write(outputs, never)
    assert contents(tmp_path) == ["old", "old"]


@windows_only
def test_a_file_opened_during_the_work_leaves_all_as_they_were(outputs, tmp_path):
    with ExitStack() as files, pytest.raises(PermissionError, match="close it"):
        write(outputs, lambda drafts: files.enter_context(outputs[1].open()))
    assert contents(tmp_path) == ["old", "old"]


@windows_only
def test_a_file_that_a_scanner_holds_for_a_moment_is_waited_for(outputs, tmp_path):
    write(outputs, lambda drafts: threading.Timer(0.1, drafts[1].open().close).start())
    assert contents(tmp_path) == ["new", "new"]


def test_a_draft_left_open_does_not_hide_the_error(outputs):
    with ExitStack() as files, pytest.raises(ZeroDivisionError):
        write(outputs, lambda drafts: (files.enter_context(drafts[0].open()), 1 / 0))
