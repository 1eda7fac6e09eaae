"""TRL's preparation of pairs for DPO: trl_prepare_pairs.py TOKENIZER PROCESSES WORK FILE...

Prints the seconds that reading and preparing took, which leaves out the imports.
"""

import json
import sys
import tempfile
import time

from datasets import load_dataset
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM
from trl import DPOConfig, DPOTrainer

name, processes, work, *files = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(name)
sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
model, reference = (LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes)) for _ in range(2))
with tempfile.TemporaryDirectory(dir=work) as folder:
    config = DPOConfig(folder, max_length=2048, dataset_num_proc=int(processes), use_cpu=True, bf16=False, report_to=[])
    started = time.perf_counter()
    dataset = load_dataset("json", data_files=files, split="train", cache_dir=folder)
    trainer = DPOTrainer(model, ref_model=reference, args=config, train_dataset=dataset, processing_class=tokenizer)
    print(json.dumps({"seconds": time.perf_counter() - started, "records": len(trainer.train_dataset)}))
