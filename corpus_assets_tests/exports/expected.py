"""What an export should hold and say."""

import numpy as np

from corpus_assets.exports.views import config_text


def conversations(project, split="train"):
    """The ids and the labels of each conversation of `sft`."""
    ids = np.fromfile(project.output / f"sft/{split}.input_ids.bin", "<u2").astype(int)
    labels = np.where(np.fromfile(project.output / f"sft/{split}.loss_mask.bin", bool), ids, -100)
    spans = [
        slice(row["start"], row["start"] + row["length"]) for row in project.table(f"sft/{split}.documents.parquet")
    ]
    return [ids[span].tolist() for span in spans], [labels[span].tolist() for span in spans]


def config_lines(project, name):
    return config_text(*project.engine().as_published(name))


def flat(lists):
    return [value for values in lists for value in values]
