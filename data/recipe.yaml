# The demo. `make demo` writes raw/ and builds this; paths are relative to this file.
assets:
  code: {kind: source, files: raw/code/*.parquet, validation: 0.02, test: 0.02}
  questions: {kind: source, files: raw/questions.jsonl, validation: 0.02, test: 0.02}
  bpe: {kind: tokenizer, train_on: [code, questions], vocab_size: 8192}
  shards: {kind: token_shards, sources: [code, questions], tokenizer: bpe}
