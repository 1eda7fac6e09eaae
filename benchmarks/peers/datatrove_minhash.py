"""datatrove's MinHash signature stage alone, a task for each core. Arguments: input folder, output folder.

Prints the seconds that the slowest task spent in the stage, which leaves out starting Python and loading spaCy.
"""

import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from datatrove.pipeline.dedup import MinhashDedupSignature
from datatrove.pipeline.readers import JsonlReader

TASKS = len(os.sched_getaffinity(0))


def sign(rank: int) -> float:
    source, output = sys.argv[1:]
    stage = MinhashDedupSignature(output)
    stage.get_shingles("The first text loads the word tokenizer.")
    started = time.perf_counter()
    stage.run(JsonlReader(source, glob_pattern="*.jsonl").run(None, rank, TASKS), rank, TASKS)
    return time.perf_counter() - started


if __name__ == "__main__":
    with ProcessPoolExecutor(TASKS) as pool:
        print(max(pool.map(sign, range(TASKS))))
