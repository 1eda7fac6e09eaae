"""datatrove's tokenizing pipeline, a task for each core. Arguments: tokenizer.json, EOS token, input folder, output."""

import os
import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer

if __name__ == "__main__":
    tokenizer, eos, source, output = sys.argv[1:]
    steps = [JsonlReader(source, glob_pattern="*.jsonl"), DocumentTokenizer(output, tokenizer, eos_token=eos)]
    LocalPipelineExecutor(steps, tasks=len(os.sched_getaffinity(0)), logging_dir=f"{output}/logs").run()
