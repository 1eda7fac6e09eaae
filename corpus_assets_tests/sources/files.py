"""Rows as the bytes of each format, and what a source makes of a file."""

import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq

from corpus_assets.rows.sampling import read_texts
from corpus_assets.sources.row_set import open_rows


def json_lines(rows, **options):
    return "".join(json.dumps(row, **options) + "\n" for row in rows).encode()


def delimited(rows, **options):
    out = io.StringIO()
    writer = csv.DictWriter(out, list(rows[0]), **options)
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue().encode()


def table_of(rows):
    return rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(rows)


def parquet(rows, **options):
    out = io.BytesIO()
    pq.write_table(table_of(rows), out, **options)
    return out.getvalue()


def arrow(rows, writer=pa.ipc.new_stream, **options):
    out, table = io.BytesIO(), table_of(rows)
    with writer(out, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as opened:
        opened.write_table(table, max_chunksize=7)
    return out.getvalue()


WRITERS = {
    "lines.jsonl": json_lines,
    "raw.ndjson": lambda rows: json_lines(rows, ensure_ascii=False),
    "lines.json": json_lines,
    "array.json": lambda rows: json.dumps(rows, ensure_ascii=False).encode(),
    "indented.json": lambda rows: json.dumps(rows, indent=2).encode(),
    "objects.json": lambda rows: json_lines(rows, indent=2),
    "commas.csv": delimited,
    "semicolons.csv": lambda rows: delimited(rows, delimiter=";", quoting=csv.QUOTE_ALL, lineterminator="\n"),
    "tabs.tsv": lambda rows: delimited(rows, delimiter="\t"),
    "groups.parquet": lambda rows: parquet(rows, row_group_size=7),
    "one_group.parquet": parquet,
    "stream.arrow": arrow,
    "file.feather": lambda rows: arrow(rows, pa.ipc.new_file, compression="zstd"),
}


def source(project, files="raw", **settings):
    project.recipe(web={"kind": "source", "files": files, **settings})
    return project


def kept_texts(project, name="web"):
    """Builds the source, and reads its rows back as its dependants do."""
    project.build(name)
    with project.engine() as engine:
        job, asset = engine.as_published(name)
        rows = open_rows(job.workers, asset.folder)
        return read_texts(job, rows, rows.table.read())


def texts_of(project, name, content, **settings):
    project.write(name, content)
    return kept_texts(source(project, name, **settings))


def error_of(project, name, content, **settings):
    project.write(name, content)
    return source(project, name, **settings).error()


def dropped(project, name="web"):
    return [(row["row"], row["reason"]) for row in project.table(f"{name}/dropped.parquet")]


def stats(project, name="web"):
    return project.json(f"{name}/asset.json")["stats"]


def file_records(project, name="web"):
    return project.json(f"{name}/files.json")["files"]
