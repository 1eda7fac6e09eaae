import gzip

import pytest

from corpus_assets.sources.lookup import FoundRow, Place, files_by_origin, find_rows
from corpus_assets_tests.project import documents
from corpus_assets_tests.sources.files import WRITERS, source


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.slow
def test_rows_are_found_in_every_format_and_piece(project):
    rows = [{"id": f"doc {n}", "text": text} for n, text in enumerate(documents(40, words=10))]
    for name, write in WRITERS.items():
        project.write(f"raw/{name}", write(rows))
    project.write("raw/packed.jsonl.gz", gzip.compress(WRITERS["lines.jsonl"](rows)))
    source(project).build()
    job, asset = project.engine().as_published("web")
    files, wanted = files_by_origin([asset]).values(), [39, 0, 17, 17, 18]
    assert len(files) == len(WRITERS) + 1
    assert max(len(file.pieces) for file in files) > 2
    found = find_rows(job, [Place(file, row) for row in wanted for file in files])
    assert found == [FoundRow(rows[row]["text"], rows[row]["id"]) for row in wanted for _ in files]
