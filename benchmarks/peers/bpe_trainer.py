"""`tokenizers`' BpeTrainer with our settings; prints the merges. Arguments: vocabulary size, JSON Lines files."""

import json
import sys

from tokenizers import Tokenizer, models, pre_tokenizers, trainers


def distinct_texts(paths):
    texts = {}
    for path in paths:
        with open(path, "rb") as lines:
            texts.update((json.loads(line)["text"], None) for line in lines)
    return list(texts)


tokenizer = Tokenizer(models.BPE())
tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
trainer = trainers.BpeTrainer(
    vocab_size=int(sys.argv[1]),
    min_frequency=2,
    special_tokens=[f"<|special_{number}|>" for number in range(5)],
    initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    show_progress=False,
)
tokenizer.train_from_iterator(distinct_texts(sys.argv[2:]), trainer)
json.dump(json.loads(tokenizer.to_str())["model"]["merges"], sys.stdout)
