"""The report of a source in object storage, against a server on loopback."""

import pytest

from corpus_assets.report.page import write_report
from corpus_assets_tests.report.pages import after, page_of
from corpus_assets_tests.sources.files import json_lines, source
from corpus_assets_tests.sources.test_remote import nothing_but_our_servers, s3  # noqa: F401


@pytest.mark.slow
def test_remote_rows_are_read_once_and_only_after_a_build(project, s3):  # noqa: F811
    s3.put("a.jsonl", json_lines([{"text": "A row from afar."}]))
    source(project, s3.url).build()
    s3.downloads.clear()
    with project.engine() as engine:
        write_report(engine)
    assert s3.downloads == []
    assert "Its file is remote" in page_of(project).text
    after(project)
    assert "A row from afar." in page_of(project).text
    s3.downloads.clear()
    after(project)
    assert s3.downloads == []
    s3.put("b.jsonl", json_lines([{"text": "Another."}]))
    assert after(project, "verify").entries[0].standing.reasons == [f"added: {s3.url}/b.jsonl"]
