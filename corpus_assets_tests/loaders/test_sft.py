import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from corpus_assets.loaders import LoaderError, SFTPackedDataset
from corpus_assets.sft.format import SftManifest, SplitCounts, write_manifest


def write_pair(prefix, ids, mask, dtype="<u2"):
    prefix.parent.mkdir(exist_ok=True)
    np.array(ids, dtype).tofile(f"{prefix}.input_ids.bin")
    np.array(mask, np.uint8).tofile(f"{prefix}.loss_mask.bin")
    return prefix


def write_wide_pack(folder, tokenizer="aa"):
    """One record of 7: conversations of 3 and 2 tokens, then padding that equals EOS."""
    prefix = write_pair(folder / "train", [5, 70000, 2, 7, 2, 2, 2], [0, 1, 1, 1, 1, 0, 0], "<u4")
    pq.write_table(pa.table({"start": [0, 3], "length": [3, 2]}), folder / "train.documents.parquet")
    splits = {"train": SplitCounts(1, 2, 5, 4)}
    write_manifest(folder, SftManifest(7, "little-endian uint32", 70001, 2, 2, "t", tokenizer, "best_fit", 0, splits))
    return prefix


def test_no_label_crosses_a_join_and_padding_is_known_by_position(tmp_path):
    dataset = SFTPackedDataset([write_wide_pack(tmp_path / "a"), write_wide_pack(tmp_path / "b")])
    _, labels = dataset.evaluation_batch(batch_index=0, batch_size=2)
    assert labels.tolist() == [[-100, 70000, 2, 7, 2, -100, -100]] * 2
    _, labels, positions = dataset.evaluation_batch(batch_index=0, batch_size=2, position_ids=True)
    assert positions.tolist() == [[0, 1, 2, 0, 1, 0, 1]] * 2
    assert labels.tolist() == [[-100, 70000, 2, -100, 2, -100, -100]] * 2
    assert dataset.boundaries(1).tolist() == [0, 3, 5, 7]


def test_pairs_made_elsewhere_join_ours(tmp_path):
    other = write_pair(tmp_path / "old.v2", [*range(13), 65535], [0] * 12 + [1, 255])
    dataset = SFTPackedDataset([str(other), write_wide_pack(tmp_path / "ours")], 7)
    inputs, labels = dataset.evaluation_batch(batch_index=0, batch_size=3)
    assert inputs[:, 1].tolist() == [1, 8, 70000]
    assert labels[1].tolist() == SFTPackedDataset(other, 7)[1]["labels"].tolist() == [-100] * 5 + [12, 65535]
    with pytest.raises(LoaderError, match="unknown where documents begin"):
        dataset.training_batch(micro_step=0, batch_size=1, position_ids=True)


@pytest.mark.parametrize(
    ("ids", "mask", "length", "message"),
    [(4, 3, 2, "unequal sizes"), (3, 3, 2, "partial record"), (0, 0, 2, "is empty"), (4, 4, None, "sequence_length")],
)
def test_a_broken_pair_is_refused(tmp_path, ids, mask, length, message):
    with pytest.raises(LoaderError, match=message):
        SFTPackedDataset(write_pair(tmp_path / "pair", [1] * ids, [1] * mask), length)


def test_other_mistakes_are_refused(tmp_path):
    ours = write_wide_pack(tmp_path / "a")
    with pytest.raises(LoaderError, match="records of 7 tokens, not 1"):
        SFTPackedDataset(ours, 1)
    with pytest.raises(LoaderError, match="different tokenizers"):
        SFTPackedDataset([ours, write_wide_pack(tmp_path / "b", "bb")])
    with pytest.raises(LoaderError, match="No prefix"):
        SFTPackedDataset([])
    (tmp_path / "a/train.loss_mask.bin").unlink()
    with pytest.raises(LoaderError, match=r"loss_mask\.bin is missing"):
        SFTPackedDataset(ours)
