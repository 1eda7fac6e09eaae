import os
import pickle
import sys
import types
import zipfile
from collections import Counter, OrderedDict, defaultdict
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from random import Random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from corpus_assets.rollouts import DumpReader, DumpUnreadable
from corpus_assets.rollouts.archive import is_complete, load_archive, to_torch
from corpus_assets_tests.rollouts.dumps import rollout_project
from data.make_dump import random_samples, sample, write_rollout, write_step


def round_trip(folder, value, convert=None, **options):
    torch.save(value, folder / "saved.pt", **options)
    return load_archive(folder / "saved.pt", convert)


def respell(path, old, new):
    """Change the pickle of an archive, as if it had been saved elsewhere."""
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    [pickled] = [name for name in entries if name.endswith("data.pkl")]
    assert old in entries[pickled]
    entries[pickled] = entries[pickled].replace(old, new)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in entries.items():
            archive.writestr(name, data)


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize(
    "dtype", ["bfloat16", "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool"]
)
def test_tensors_and_their_views_load_with_their_type(tmp_path, dtype):
    whole = (torch.arange(24) / 3).to(getattr(torch, dtype))
    grid = whole.reshape(4, 6)
    views = [whole, whole[5:9], whole[::5], whole[24:], whole[7], grid.T, grid[1:, 2:4], whole[:1].expand(3), grid[:0]]
    for loaded, saved in zip(round_trip(tmp_path, views, to_torch), views, strict=True):
        assert loaded.dtype == saved.dtype
        assert torch.equal(loaded, saved)


@pytest.mark.parametrize("protocol", [2, 4])
def test_plain_values_and_numpy_load(tmp_path, protocol):
    plain = [{1, 2}, frozenset("a"), b"\xff\0", b"", bytearray(b"x"), 1j, OrderedDict(a=1), Counter("aab"), "é\ud83d"]
    grid = np.arange(24, dtype=np.int32).reshape(2, 3, 4)
    arrays = [grid, grid.T, grid[:0], grid.astype(">f4"), np.array(["ab"]), np.float32(1.5), np.bool_(True)]
    loaded_plain, loaded_arrays = round_trip(tmp_path, [plain, arrays], pickle_protocol=protocol)
    assert loaded_plain == plain
    for loaded, saved in zip(loaded_arrays, arrays, strict=True):
        assert loaded.dtype.name == saved.dtype.name
        assert np.array_equal(loaded, saved)


def test_a_file_from_a_gpu_and_numpy_1_loads(tmp_path):
    path = tmp_path / "saved.pt"
    torch.save([torch.arange(3), np.arange(2)], path)
    respell(path, b"\x03\0\0\0cpu", b"\x06\0\0\0cuda:7")
    respell(path, b"numpy._core", b"numpy.core")
    assert [array.tolist() for array in load_archive(path)] == [[0, 1, 2], [0, 1]]


def test_miles_classes_load_without_miles(tmp_path):
    adapter = type("AdapterRef", (), {"__module__": "miles.utils.types"})()
    adapter.name, adapter.slot = "lora", 3
    with pytest.MonkeyPatch.context() as patch:
        for name in ("miles", "miles.utils", "miles.utils.types"):
            patch.setitem(sys.modules, name, types.SimpleNamespace(AdapterRef=type(adapter)))
        write_rollout(tmp_path, 0, [sample(0, 0, [1], [2], adapter=adapter, media={"pixels": torch.ones(2)})])
    [loaded] = DumpReader(tmp_path).load_joined(0).samples
    assert (loaded.adapter.name, loaded.adapter.slot) == ("lora", 3)
    assert torch.equal(loaded.media["pixels"], torch.ones(2))


def test_a_function_outside_the_allow_list_is_named_and_not_called(tmp_path):
    marker = tmp_path / "called"
    write_rollout(tmp_path, 0, [sample(0, 0, [1], [2], metadata={"note": Calls(os.mkdir, str(marker))})])
    with pytest.raises(DumpUnreadable, match=r"0\.pt names \w+\.mkdir, which is not on the allow-list"):
        DumpReader(tmp_path).summary(0)
    assert not marker.exists()


@pytest.mark.parametrize(
    ("value", "name"),
    [(Random(0), "random.Random"), (np.array([None]), "numpy.dtype.'object'."), (torch.load, "load")],
)
def test_other_objects_are_named(tmp_path, value, name):
    write_rollout(tmp_path, 0, [sample(0, 0, [1], [2], reward={"score": value})])
    with pytest.raises(DumpUnreadable, match=name):
        DumpReader(tmp_path).load_joined(0)


def test_a_tensor_longer_than_its_storage_is_refused(tmp_path):
    path = tmp_path / "saved.pt"
    torch.save(torch.arange(7), path)
    respell(path, pickle.BININT1 + b"\x07" + pickle.TUPLE1, pickle.BININT1 + b"\x08" + pickle.TUPLE1)
    with pytest.raises(ValueError, match="outside its storage"):
        load_archive(path)


def test_a_changed_bit_in_a_tensor_is_noticed(tmp_path):
    path, values = tmp_path / "saved.pt", torch.arange(100, 200)
    torch.save(values, path)
    path.write_bytes(path.read_bytes().replace(values.numpy().tobytes(), (values ^ 1).numpy().tobytes()))
    with pytest.raises(ValueError, match="checksum"):
        load_archive(path)


def test_an_archive_saved_without_checksums_loads(tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        assert round_trip(tmp_path, torch.arange(3)).tolist() == [0, 1, 2]
    finally:
        torch.serialization.set_crc32_options(True)


def test_no_prefix_of_an_archive_looks_complete(tmp_path):
    path = tmp_path / "saved.pt"
    torch.save(torch.arange(3), path)
    assert is_complete(path)
    for size in reversed(range(path.stat().st_size)):
        os.truncate(path, size)
        assert not is_complete(path)


@settings(max_examples=25)
@given(
    st.recursive(
        st.none() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary(),
        lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(), inner),
        max_leaves=8,
    )
)
def test_any_plain_value_loads_as_saved(tmp_path_factory, value):
    assert round_trip(tmp_path_factory.getbasetemp(), value) == value


def test_everyday_objects_in_a_sample_are_read_through_stand_ins(project):
    when = datetime(2025, 1, 2, tzinfo=UTC)
    metadata = {"at": when, "log": Path("/logs/a"), "calls": defaultdict(list, search=[1]), "cost": Decimal("0.1")}
    dump = rollout_project(project, steps=0)
    samples = random_samples(0)
    samples[0] |= {"metadata": metadata, "multimodal_inputs": {"images": [Image.new("RGB", (2, 2))]}}
    write_step(dump, 0, samples, None)
    project.build()
    read = DumpReader(dump).load_joined(0).samples[0]
    assert (read.metadata["at"], read.metadata["log"], read.metadata["calls"]) == (when, "/logs/a", {"search": [1]})
