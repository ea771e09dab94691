"""Counting what the host asks of the emulated GPU."""

import threading
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass
class Counts:
    by_name: Counter = field(default_factory=Counter)
    """The launches of each kernel or library routine. Uploads, fills and copies on the device are launches too."""
    waits: int = 0
    """The times that the host waited for the device, to read a result or otherwise."""
    uploads: list = field(default_factory=list)
    """The bytes in each copy to the device."""
    downloads: list = field(default_factory=list)
    """The bytes in each copy to the host."""
    pageable_bytes_down: int = 0
    """The bytes that were copied to host memory that is not pinned."""

    @property
    def launches(self):
        return self.by_name.total()

    @property
    def bytes_up(self):
        return sum(self.uploads)

    @property
    def bytes_down(self):
        return sum(self.downloads)

    def __repr__(self):
        kernels = "".join(f"\n{count:8,} {name}" for name, count in self.by_name.most_common(25))
        transfers = f"{self.bytes_up:,} bytes up, {self.bytes_down:,} bytes down"
        return f"{self.launches:,} launches, {self.waits:,} waits, {transfers}{kernels}"


class _Thread(threading.local):
    is_counted = True
    device_is_busy = False
    """This says whether the thread has given the device work since it last waited."""


_open, _thread, _lock = [], _Thread(), threading.Lock()


@contextmanager
def recording():
    _open.append(counts := Counts())
    try:
        yield counts
    finally:
        _open[:] = [other for other in _open if other is not counts]


@contextmanager
def uncounted():
    before = _thread.is_counted, _thread.device_is_busy
    _thread.is_counted = False
    try:
        yield
    finally:
        _thread.is_counted, _thread.device_is_busy = before


def _counters():
    return _open if _thread.is_counted else ()


def note_launch(name):
    _thread.device_is_busy = True
    for counts in _counters():
        with _lock:
            counts.by_name[name] += 1


def note_upload(n_bytes):
    note_launch("upload")
    for counts in _counters():
        counts.uploads.append(n_bytes)


def note_download(n_bytes, is_pinned):
    _thread.device_is_busy = True
    for counts in _counters():
        with _lock:
            counts.downloads.append(n_bytes)
            counts.pageable_bytes_down += 0 if is_pinned else n_bytes
    if not is_pinned:  # CUDA finishes a copy to pageable memory before it returns.
        note_wait()


def note_wait():
    """Waiting again for a device that is idle costs nothing, and is not counted."""
    if _thread.device_is_busy:
        _thread.device_is_busy = False
        for counts in _counters():
            with _lock:
                counts.waits += 1
