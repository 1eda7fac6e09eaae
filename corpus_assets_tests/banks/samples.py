"""Episodes, banks as another program would write them, and models small enough to build in a test."""

import hashlib
import json
import string

import numpy as np

from corpus_assets_tests.project import documents


def key(text):
    return hashlib.sha1(text.strip().encode("utf-8", "replace")).hexdigest()


def episodes(texts, prefix="g"):
    """Each takes a query and up to two candidates."""
    return [
        {"group_id": f"{prefix}{at}", "query": texts[at], "candidates": [{"text": t} for t in texts[at + 1 : at + 3]]}
        for at in range(0, len(texts), 3)
    ]


def write_episodes(project, folder, texts):
    """The last three texts are eval's."""
    project.jsonl(f"{folder}/train.jsonl", episodes(texts[:-3]))
    project.jsonl(f"{folder}/eval.jsonl", episodes(texts[-3:], "e"))
    return texts


def bank_project(project, model, count=30, **fields):
    """A `bank` over the folder `episodes`, not yet built. Gives its texts."""
    project.recipe(bank={"kind": "feature_bank", "episodes": "episodes", "model": str(model), **fields})
    return write_episodes(project, "episodes", documents(count, words=6))


def vector(text, hidden=8):
    return np.random.default_rng(int(key(text), 16)).normal(size=hidden).astype("f2")


def write_foreign(project, name, texts, hidden=8, **manifest):
    """A bank in `name` with its episodes in `name`_episodes, and the recipe entry that imports it."""
    write_episodes(project, f"{name}_episodes", texts)
    project.write(f"{name}/index.json", json.dumps({key(text): row for row, text in enumerate(texts)}))
    lines = "".join(json.dumps(text, ensure_ascii=False) + "\n" for text in texts)
    project.write(f"{name}/texts.jsonl", lines.encode("utf-8", "backslashreplace"))
    project.write(f"{name}/lengths.i32", np.array([len(text.split()) for text in texts], "<i4").tobytes())
    np.save(project.root / name / "features.f16.npy", np.stack([vector(text, hidden) for text in texts]))
    fields = {
        "format_version": 2,
        "model_path": "some/model",
        "max_key_tokens": 256,
        "hidden_size": hidden,
        "text_count": len(texts),
        "encoded_rows": len(texts),
        "complete": True,
        "dtype": "float16_memmap",
        "bank": "features.f16.npy",
        "index": "index.json",
        "texts": "texts.jsonl",
    }
    project.write(f"{name}/manifest.json", json.dumps(fields | manifest))
    record_episodes(project, name)
    return {"kind": "imported_bank", "path": name, "episodes": f"{name}_episodes"}


def record_episodes(project, name):
    """Bring a foreign manifest up to date with its episode files."""
    for split in ("train", "eval"):
        digest = hashlib.sha256((project.root / f"{name}_episodes/{split}.jsonl").read_bytes()).hexdigest()
        edit_json(project.root / name / "manifest.json", **{f"{split}_sha256": digest})


def edit_json(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def set_row(folder, row, value):
    features = np.load(folder / "features.f16.npy", mmap_mode="r+")
    features[row] = value
    features.flush()


def rows_by_text(folder):
    """Read without the package's own reader."""
    index, features = json.loads((folder / "index.json").read_text()), np.load(folder / "features.f16.npy")
    texts = [json.loads(line) for line in (folder / "texts.jsonl").read_bytes().split(b"\n")[:-1]]
    assert index == {key(text): row for row, text in enumerate(texts)}
    return {text: row.tobytes() for text, row in zip(texts, features, strict=True)}


def least_cosine(first, second):
    first, second = np.asarray(first, "f8"), np.asarray(second, "f8")
    return ((first * second).sum(1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)).min()


def save_model(folder, architecture="bert", seed=0, change=lambda model: None, **tokenizer_options):
    """Random weights, and a token for each character."""
    import torch
    import transformers

    letters = [letter for letter in string.printable.strip() if not letter.isupper()]
    tokens = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    transformers.BertTokenizer(vocab=vocabulary, **tokenizer_options).save_pretrained(folder)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": len(tokens)}
    usual = sizes | {"intermediate_size": 32, "max_position_embeddings": 300}
    ends = {"bos_token_id": 0, "eos_token_id": 2}
    bart = {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "decoder_layers": 1, "decoder_attention_heads": 2}
    kind, fields = {
        "bert": (transformers.AutoModel, usual),
        "roberta": (transformers.AutoModelForMaskedLM, usual | {"max_position_embeddings": 42}),
        "llama": (transformers.AutoModelForCausalLM, usual | {"num_key_value_heads": 1}),
        "gpt2": (transformers.AutoModelForCausalLM, sizes | ends),
        "t5": (transformers.AutoModelForSeq2SeqLM, sizes | {"d_ff": 32, "d_kv": 16}),
        "bart": (transformers.AutoModelForSeq2SeqLM, sizes | bart),
    }[architecture]
    torch.manual_seed(seed)
    model = kind.from_config(transformers.AutoConfig.for_model(architecture, **fields))
    with torch.no_grad():
        change(model)
    model.save_pretrained(folder)
    return folder


def plain_loop(model, texts, limit=256, pool=lambda states: states.mean(0)):
    """One text at a time, through transformers alone."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer, body = AutoTokenizer.from_pretrained(model), AutoModel.from_pretrained(model, dtype=torch.float32)
    body = body.get_encoder() if body.config.is_encoder_decoder else body
    ids = [tokenizer(text, add_special_tokens=False)["input_ids"][:limit] for text in texts]
    with torch.no_grad():
        return np.stack([pool(body(torch.tensor([each])).last_hidden_state[0]).numpy() for each in ids])
