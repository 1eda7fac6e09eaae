import errno
import hashlib
import os

import numpy as np
import psutil
import pytest

from corpus_assets.core import direct, writing


@pytest.mark.parametrize("write", [writing.write_and_hash, direct.write_direct])
def test_the_hash_is_that_of_the_file_though_one_buffer_is_refilled(tmp_path, monkeypatch, write):
    monkeypatch.setattr(direct, "BUFFER_BYTES", 100 * direct.PAGE)
    buffer = np.empty((512, 512), "<f2")

    def blocks():
        yield from (b"header", b"", np.empty(0))
        for value in range(20):
            buffer[:] = value
            yield buffer

    sha256 = write(tmp_path / "file", blocks())
    expected = b"header" + np.arange(20, dtype="<f2").repeat(buffer.size).tobytes()
    assert (tmp_path / "file").read_bytes() == expected
    assert sha256 == hashlib.sha256(expected).hexdigest()


def test_a_concatenated_file_is_read_from_the_disk(tmp_path):
    def bytes_from_disk(path):
        before = psutil.Process().io_counters().read_bytes
        path.read_bytes()
        return psutil.Process().io_counters().read_bytes - before

    mounts = (each for each in psutil.disk_partitions(all=True) if tmp_path.is_relative_to(each.mountpoint))
    if max(mounts, key=lambda each: len(each.mountpoint)).fstype not in ("ext4", "xfs"):
        pytest.skip("needs a temporary folder on a Linux disk")
    (tmp_path / "source").write_bytes(os.urandom(4 << 20))
    writing.concatenate_and_hash(tmp_path / "file", [writing.FileRange(tmp_path / "source", 0, 4 << 20)])
    assert bytes_from_disk(tmp_path / "file") >= 4 << 20


@pytest.mark.parametrize("kernel", ["copies", "copies a part", "refuses", "has no such call"])
def test_ranges_of_other_files_are_copied_whatever_the_kernel_does(tmp_path, monkeypatch, kernel):
    def copy(source, target, size, start):
        if kernel == "refuses":
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return os.write(target, os.pread(source, size // 3, start))

    if kernel == "has no such call":
        monkeypatch.delattr(os, "copy_file_range", raising=False)
    elif kernel != "copies":
        monkeypatch.setattr(os, "copy_file_range", copy, raising=False)
    source, target, data = tmp_path / "source", tmp_path / "target", os.urandom(20_000)
    source.write_bytes(data)
    ranges = [writing.FileRange(source, *each) for each in ((0, 8192), (9001, 50), (7, 9))]
    expected = data[:8192] + data[9001:9051] + data[7:16]
    assert writing.concatenate_and_hash(target, ranges) == hashlib.sha256(expected).hexdigest()
    assert target.read_bytes() == expected
    with open(target, "r+b") as file:
        file.write(b"a trainer writes here")
    assert source.read_bytes() == data
