# The demo. `make demo` writes raw/ and builds this; paths are relative to this file.
assets:
  code:      {kind: source, files: raw/code/*.parquet, validation: 0.02, test: 0.02}
  questions: {kind: source, files: raw/questions.jsonl, validation: 0.02, test: 0.02}
  exam:      {kind: source, files: raw/exam.jsonl, split: test}

  # Pretraining: filter, redact, drop repeats and whatever overlaps the exam, then tokenize once.
  sizable:  {kind: filter, sources: [code], where: "length(text) >= 200 and module <> 'this'"}
  private:  {kind: rewrite, sources: [sizable], steps: [fix_unicode, redact_pii]}
  trimmed:  {kind: paragraph_dedup, sources: [private]}
  public:   {kind: export, input: trimmed, format: parquet}
  distinct: {kind: near_dedup, sources: [trimmed, questions]}
  cleaned:  {kind: decontaminate, sources: [distinct], against: [exam]}
  bpe:      {kind: tokenizer, train_on: [cleaned], vocab_size: 8192}
  shards:   {kind: token_shards, sources: [cleaned], tokenizer: bpe}
  pack:     {kind: document_pack, shards: shards}
  megatron: {kind: export, input: shards, format: megatron}

  # Fine-tuning in a model's own chat template, on the questions and on the best rollouts of an RL run.
  smollm:   {kind: tokenizer, pretrained: HuggingFaceTB/SmolLM2-135M-Instruct}
  sft:      {kind: sft_pack, sources: [questions], tokenizer: smollm}
  rl_run:   {kind: rollout_tables, path: raw/rollouts, validation: 0.05, test: 0.05}
  best_rollouts: {kind: sft_pack, sources: [rl_run], tokenizer: smollm, min_reward: 1}
  rollout_pairs: {kind: preference_pack, sources: [rl_run], tokenizer: smollm, min_reward_gap: 0.5}

  # A vector for every distinct text.
  bank_a: {kind: feature_bank, episodes: raw/episodes_a, model: sentence-transformers/all-MiniLM-L6-v2}
  bank_b: {kind: feature_bank, episodes: raw/episodes_b, model: sentence-transformers/all-MiniLM-L6-v2}
  bank:   {kind: merged_bank, banks: [bank_a, bank_b]}
