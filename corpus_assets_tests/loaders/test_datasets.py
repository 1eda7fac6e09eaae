"""One contract for the three token datasets, then what each adds."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from corpus_assets.loaders import DocumentPackDataset, LoaderError, SFTPackedDataset, TokenShardDataset, cu_seqlens
from corpus_assets.loaders.order import permuted, shuffled
from corpus_assets_tests.packs.made_elsewhere import random_pieces, read_pieces, set_value, write_pack

KINDS = ["shards", "pack", "sft"]


def open_dataset(output, kind, split="train", **options):
    if kind == "sft":
        return SFTPackedDataset(output / "sft" / split, **options)
    return {"shards": TokenShardDataset, "pack": DocumentPackDataset}[kind](output / kind, split, **options)


def expected_records(project, kind, split):
    """Ids, labels and positions, read with plain NumPy."""
    if kind == "pack":
        pieces = read_pieces(project.output / "pack", {"train": 0, "validation": 2}[split])
        ids = np.array([piece + [2] * (64 - len(piece)) for piece in pieces]).ravel()
        spans = [(64 * number, len(piece)) for number, piece in enumerate(pieces)]
    else:
        files = sorted((project.output / kind).glob(f"{split}-*.bin" if kind == "shards" else f"{split}.input_ids.bin"))
        ids = np.concatenate([np.fromfile(file, "<u2") for file in files]).astype(int)
        spans = [(row["start"], row["length"]) for row in project.table(f"{kind}/{split}.documents.parquet")]
    owner = np.full(len(ids), -1)
    for number, (start, length) in enumerate(spans):
        owner[start : start + length] = number
    mask = np.fromfile(project.output / f"sft/{split}.loss_mask.bin", bool) if kind == "sft" else owner >= 0
    positions = [0]
    for at in range(1, len(ids)):
        positions.append(positions[-1] + 1 if at % 64 and owner[at] == owner[at - 1] else 0)
    return [np.reshape(each, (-1, 64)) for each in (ids, np.where(mask, ids, -100), positions)]


@pytest.mark.parametrize("split", ["train", "validation"])
@pytest.mark.parametrize("kind", KINDS)
def test_records_batches_and_positions(built, kind, split):
    dataset, (ids, labels, positions) = open_dataset(built.output, kind, split), expected_records(built, kind, split)
    assert (len(dataset), dataset.sequence_length) == ids.shape
    last, mask = dataset.sequence(len(ids) - 1)
    assert (last.dtype, mask.dtype) == (np.int64, bool)
    assert (last.tolist(), mask.tolist()) == (ids[-1].tolist(), (labels[-1] != -100).tolist())
    assert dataset[-1]["labels"].tolist() == np.where(positions == 0, -100, labels)[-1].tolist()
    assert dataset[-1]["position_ids"].tolist() == positions[-1].tolist()
    assert dataset.boundaries(1).tolist() == [*np.flatnonzero(positions[1] == 0), 64]
    with pytest.raises(IndexError, match=f"there is no {len(ids)}"):
        dataset[len(ids)]

    size = len(ids) + 3
    step = {"batch_size": size, "rank": 1, "world_size": 2, "device": "cpu"}
    order = (permuted if kind == "shards" else shuffled)(range(3 * size, 4 * size), len(ids), 7)
    batch = dataset.training_batch(micro_step=1, seed=7, **step)
    assert {str(tensor.dtype) for tensor in batch} == {"torch.int64"}
    assert [tensor.tolist() for tensor in batch] == [ids[order].tolist(), labels[order].tolist()]
    order = np.arange(3 * size, 4 * size) % len(ids)
    batch = dataset.evaluation_batch(batch_index=1, position_ids=True, **step)
    separated = np.where(positions == 0, -100, labels)
    assert [tensor.tolist() for tensor in batch] == [each[order].tolist() for each in (ids, separated, positions)]
    assert cu_seqlens(batch[2]).tolist() == [*np.flatnonzero(positions[order] == 0), size * 64]


@pytest.mark.parametrize("fill", [False, True])
@pytest.mark.parametrize(("size", "world"), [(7, 1), (4, 3), (1000, 2)])
def test_evaluation_counts_every_record_once(built, size, world, fill):
    dataset = open_dataset(built.output, "shards", "validation")
    ranks = [
        [labels for _, labels in dataset.evaluation_batches(batch_size=size, rank=rank, world_size=world, fill=fill)]
        for rank in range(world)
    ]
    rows = [row for batches in ranks for labels in batches for row in labels.tolist()]
    if fill:
        assert len({len(batches) for batches in ranks}) == 1
        assert len(rows) == -(-len(dataset) // (size * world)) * size * world
        rows = [row for row in rows if max(row) >= 0]
    assert sorted(rows) == sorted(expected_records(built, "shards", "validation")[1].tolist())


@pytest.fixture
def copy(built, project):
    shutil.copytree(built.root, project.root)
    return project


def rebuild_with_another_seed(project):
    project.write("recipe.yaml", project.path.read_text() + "seed: 1\n")
    project.build()


def test_open_loaders_and_forked_workers_keep_their_version(built, copy):
    from torch.utils.data import DataLoader

    datasets = {kind: open_dataset(copy.output, kind) for kind in KINDS}
    sent = [pickle.dumps(dataset) for dataset in datasets.values()]
    assert max(map(len, sent)) < 3000
    assert [pickle.loads(each)[0]["labels"].tolist() for each in sent] == [
        dataset[0]["labels"].tolist() for dataset in datasets.values()
    ]
    rebuild_with_another_seed(copy)
    for kind, dataset in datasets.items():
        ids, _, positions = expected_records(built, kind, "train")
        assert ids.tolist() != expected_records(copy, kind, "train")[0].tolist()
        loader = DataLoader(dataset, batch_size=16, num_workers=1, multiprocessing_context="fork")
        assert [row for batch in loader for row in batch["input_ids"].tolist()] == ids.tolist()
        assert dataset.evaluation_batch(batch_index=0, batch_size=len(ids), position_ids=True)[2].tolist() == (
            positions.tolist()
        )
    assert [pickle.loads(each)[0]["labels"].tolist() for each in sent] == [
        dataset[0]["labels"].tolist() for dataset in datasets.values()
    ]
    shutil.rmtree(copy.output / ".versions")
    for each in sent:
        with pytest.raises(LoaderError, match="was rebuilt or removed after this loader was made"):
            pickle.loads(each)[0]


@pytest.mark.slow
def test_spawned_workers_keep_their_version_or_say_that_it_is_gone(copy):
    from torch.utils.data import DataLoader

    dataset = open_dataset(copy.output, "sft", position_ids=True)
    options = {"batch_size": 8, "num_workers": 1, "multiprocessing_context": "spawn"}
    lasting = DataLoader(dataset, persistent_workers=True, **options)
    before = [batch["position_ids"].tolist() for batch in lasting]
    rebuild_with_another_seed(copy)
    assert [batch["position_ids"].tolist() for batch in lasting] == before
    assert [batch["position_ids"].tolist() for batch in DataLoader(dataset, **options)] == before
    shutil.rmtree(copy.output / ".versions")
    with pytest.raises(LoaderError, match="is not kept"):
        next(iter(DataLoader(dataset, **options)))


@pytest.mark.parametrize("registered", [True, False])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_dataloader_gives_the_batches_of_training_batch(built, monkeypatch, workers, registered):
    from torch.utils.data import DataLoader

    from corpus_assets.loaders import transport

    if not registered:  # as under a torch that has moved its registry of collate functions
        monkeypatch.delitem(transport.default_collate_fn_map, transport.Row)
    dataset = open_dataset(built.output, "sft", position_ids=True)
    step = {"batch_size": 5, "rank": 1, "world_size": 2, "seed": 4}
    loader = DataLoader(dataset, batch_sampler=dataset.batch_sampler(start=3, stop=12, **step), num_workers=workers)
    assert len(loader) == 9
    for micro_step, batch in enumerate(loader, 3):
        expected = dataset.training_batch(micro_step=micro_step, **step)
        assert [batch[key].tolist() for key in ("input_ids", "labels", "position_ids")] == [
            t.tolist() for t in expected
        ]
        assert batch["use_cache"] is False


def test_a_workers_batch_is_a_plain_dict_and_takes_no_shared_memory(built):
    import torch

    dataset = open_dataset(built.output, "shards")
    for size in (4, None):
        batch = next(iter(torch.utils.data.DataLoader(dataset, batch_size=size, num_workers=1)))
        assert type(batch) is dict
        assert batch.pop("use_cache", False) is False
        assert {(tensor.dtype, tensor.is_shared()) for tensor in batch.values()} == {(torch.int64, False)}


def test_what_a_collate_function_changes_in_a_worker_arrives(built):
    import torch

    def collate(rows):
        for row in rows:
            row["input_ids"][0] = 200_000
            row |= {"weight": torch.ones(2), "name": "a", "extremes": torch.tensor([-(2**63), 2**63 - 1])}
        batch = torch.utils.data.default_collate(rows)
        batch.update(labels=batch["labels"][:, 1::2], count=torch.tensor(3), none=torch.arange(0))
        return batch

    dataset = open_dataset(built.output, "sft")
    here, there = (
        next(iter(torch.utils.data.DataLoader(dataset, batch_size=4, collate_fn=collate, num_workers=workers)))
        for workers in (0, 1)
    )
    assert list(here) == list(there)
    assert here.pop("name") == there.pop("name")
    torch.testing.assert_close(here, there, rtol=0, atol=0)


def test_reading_imports_no_heavy_library(built):
    script = (
        "import sys; from corpus_assets.loaders import *;"
        "TokenShardDataset('shards', position_ids=True).boundaries(0); DocumentPackDataset('pack').sequence(0);"
        "SFTPackedDataset('sft/train').sequence(0);"
        "print([name for name in ('dagster', 'transformers', 'torch', 'pandas') if name in sys.modules])"
    )
    code = f"import os, corpus_assets; os.chdir({str(built.output)!r}); {script}"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.skipif(sys.platform != "linux", reason="counts descriptors in /proc")
def test_shards_hold_no_file_open(built):
    before = len(os.listdir("/proc/self/fd"))
    dataset = open_dataset(built.output, "shards")
    assert len(dataset) > 2048 // 64
    assert len(os.listdir("/proc/self/fd")) <= before


def test_wrong_folders_and_splits_are_refused(copy):
    os.truncate(copy.output / "shards/train-00001.bin", 128)
    for kind, split, message in [
        ("shards", "train", "train-00001.bin has 128 bytes"),
        ("shards", "dev", "no split 'dev'"),
        ("pack", "test", "no split 'test'"),
    ]:
        with pytest.raises(LoaderError, match=message):
            open_dataset(copy.output, kind, split)
    with pytest.raises(LoaderError, match=r"no corpus_manifest\.json"):
        TokenShardDataset(copy.output / "pack")
    with pytest.raises(LoaderError, match=r"no tokens\.npy"):
        DocumentPackDataset(copy.output / "shards")


@pytest.mark.parametrize("kind", KINDS)
def test_a_tilde_that_names_no_user_is_part_of_the_name(built, tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(LoaderError, match="~data"):
        open_dataset(Path("~data"), kind)
    Path("~data").symlink_to(built.output)
    assert len(open_dataset(Path("~data"), kind)) == len(open_dataset(built.output, kind))


def test_a_pack_made_elsewhere_loads_by_its_folder_or_its_import(project):
    holdout = random_pieces(3, 2)
    folder = write_pack(project.root / "old", random_pieces(9, 1), holdout, dtype=">i4", length_dtype="<u8")
    project.recipe(old={"kind": "imported_pack", "path": "old"})
    project.build()
    for path in (folder, project.output / "old"):
        assert len(DocumentPackDataset(path)) == 9
        ids, mask = DocumentPackDataset(path, "validation").sequence(2)
        assert ids[mask].tolist() == holdout[2]
    sent = pickle.dumps(DocumentPackDataset(project.output / "old"))
    shutil.rmtree(folder / "epoch_2")
    with pytest.raises(LoaderError, match="was rebuilt or removed"):
        pickle.loads(sent).sequence(0)
    with pytest.raises(LoaderError, match="no validation pieces"):
        DocumentPackDataset(folder, "validation")
    set_value(folder / "epoch_0/doc_start.npy", 1, 10**6)
    with pytest.raises(LoaderError, match="piece 1 is out of range"):
        DocumentPackDataset(folder)
