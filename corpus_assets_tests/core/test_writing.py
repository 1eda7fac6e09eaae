import hashlib
import os

import numpy as np
import psutil
import pytest

from corpus_assets.core import writing


@pytest.mark.parametrize("evict", [False, True])
def test_the_hash_is_that_of_the_file_though_one_buffer_is_refilled(tmp_path, monkeypatch, evict):
    monkeypatch.setattr(writing, "WRITEBACK_BYTES", 1 << 20)
    buffer = np.empty((512, 512), "<f2")

    def blocks():
        yield from (b"header", b"", np.empty(0))
        for value in range(20):
            buffer[:] = value
            yield buffer

    sha256 = writing.write_and_hash(tmp_path / "file", blocks(), evict=evict)
    expected = b"header" + np.arange(20, dtype="<f2").repeat(buffer.size).tobytes()
    assert (tmp_path / "file").read_bytes() == expected
    assert sha256 == hashlib.sha256(expected).hexdigest()


def test_an_evicted_file_is_read_from_the_disk(tmp_path):
    def bytes_from_disk(path):
        before = psutil.Process().io_counters().read_bytes
        path.read_bytes()
        return psutil.Process().io_counters().read_bytes - before

    mounts = (each for each in psutil.disk_partitions(all=True) if tmp_path.is_relative_to(each.mountpoint))
    if max(mounts, key=lambda each: len(each.mountpoint)).fstype not in ("ext4", "xfs"):
        pytest.skip("needs a temporary folder on a Linux disk")
    writing.write_and_hash(tmp_path / "file", [os.urandom(4 << 20)], evict=True)
    assert bytes_from_disk(tmp_path / "file") >= 4 << 20
