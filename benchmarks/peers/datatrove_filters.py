"""datatrove's filters as FineWeb ran them. Prints the seconds, without start-up, and each document's verdict."""

import json
import sys
import time

from datatrove.data import Document
from datatrove.pipeline.filters import (
    C4QualityFilter,
    FineWebQualityFilter,
    GopherQualityFilter,
    GopherRepetitionFilter,
)

filters = [
    GopherRepetitionFilter(),
    GopherQualityFilter(),
    C4QualityFilter(filter_no_terminal_punct=False),
    FineWebQualityFilter(),
]


def verdict(text):
    document = Document(text, "")
    return next((result[1] for each in filters if (result := each.filter(document)) is not True), None)


with open(sys.argv[1], "rb") as lines:
    texts = [json.loads(line)["text"] for line in lines]
verdict(texts[0])
started = time.perf_counter()
verdicts = list(map(verdict, texts))
print(json.dumps({"seconds": time.perf_counter() - started, "verdicts": verdicts}))
