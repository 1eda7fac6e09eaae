"""Sources in object storage. S3 and the Hub are servers on loopback; Google Cloud Storage is a mock file system."""

import gzip
import hashlib
import json
import os
import socket
import sys
import threading
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.parse import parse_qs

import fsspec
import huggingface_hub
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.registry import _registry
from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.wrappers import Request, Response

from corpus_assets.sources.files import remote
from corpus_assets_tests.project import Project, documents
from corpus_assets_tests.sources.files import WRITERS, file_records, json_lines, kept_texts, source, stats

SECRET = "not-a-real-secret"
SERVING = {("127.0.0.1", 0)}  # host and port; 0 is for binding a free one


class Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


@contextmanager
def served(app):
    server = make_server("127.0.0.1", 0, app, threaded=True, request_handler=Quiet)
    thread = threading.Thread(target=server.serve_forever, args=(0.02,))
    thread.start()
    SERVING.add(("127.0.0.1", server.port))
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        SERVING.remove(("127.0.0.1", server.port))
        server.shutdown()
        thread.join()


class Store:
    """Objects below `url`. It records downloads, and answers with `faults` before it answers properly."""

    def __init__(self, url):
        self.url, self.downloads, self.faults = url, [], []


class S3(Store):
    def __init__(self):
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.moto_server.werkzeug_app import create_backend_app
        from moto.s3.models import s3_backends

        super().__init__("s3://corpus/raw")
        self._app, self._backend = create_backend_app("s3"), s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        self._backend.reset()
        self._backend.create_bucket("corpus", "us-east-1")

    def put(self, name, data):
        self._backend.put_object("corpus", f"raw/{name}", data)

    def remove(self, name):
        self._backend.delete_object("corpus", f"raw/{name}")

    def __call__(self, environ, respond):
        if "prefix=raw%2Fdenied" in environ["QUERY_STRING"]:
            return Response("<Error><Code>AccessDenied</Code></Error>", 403)(environ, respond)
        if environ["REQUEST_METHOD"] == "GET" and environ["PATH_INFO"].startswith("/corpus/raw/"):
            self.downloads.append(environ["PATH_INFO"].removeprefix("/corpus/raw/"))
            if self.faults:
                status, code = self.faults.pop()
                body = f"<Error><Code>{code}</Code><Message>No luck with {SECRET}</Message></Error>"
                return Response(body, status)(environ, respond)
        return self._app(environ, respond)


class Hub(Store):
    """The few requests of the Hub's API that listing and reading a dataset take."""

    def __init__(self):
        super().__init__("hf://datasets/me/corpus/raw")
        self._files, self._commits, self.requests = {}, {}, []

    def put(self, name, data):
        self._files[f"raw/{name}"] = data

    def remove(self, name):
        del self._files[f"raw/{name}"]

    def _entry(self, files, path):
        if path not in files:
            return {"type": "directory", "path": path, "oid": "0"}
        data = files[path]
        return {"type": "file", "path": path, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}

    @Request.application
    def __call__(self, request):
        self.requests.append(request.path)
        if self.faults:
            return Response("", 429, self.faults.pop())
        head = hashlib.sha1(repr(self._files).encode()).hexdigest()
        self._commits[head] = dict(self._files)
        _, _, _, verb, revision, *rest = [*request.path.removeprefix("/api")[1:].split("/"), "", ""]
        files, path = self._commits.get(revision, self._files), "/".join(rest).rstrip("/")
        paths = {"/".join(name.split("/")[:size]) for name in files for size in range(1, name.count("/") + 2)}
        missing = Response("", 404, {"X-Error-Code": "EntryNotFound"})
        if verb == "resolve":
            self.downloads.append(path.removeprefix("raw/"))
            start, stop = request.range.ranges[0]
            return Response(files[path][start:stop], 206) if path in files else missing
        if verb == "paths-info":
            asked = parse_qs(request.get_data(as_text=True))["paths"]
            answer = [self._entry(files, path) for path in asked if path in paths]
        elif verb == "tree":
            prefix, deep = f"{path}/".lstrip("/"), request.args["recursive"].lower() == "true"
            below = (path for path in sorted(paths) if path.startswith(prefix))
            if not (answer := [self._entry(files, path) for path in below if deep or "/" not in path[len(prefix) :]]):
                return missing
        else:
            answer = {"id": "me/corpus", "sha": revision if revision in self._commits else head}
        return Response(json.dumps(answer), mimetype="application/json")


class Bucket(Store):
    """Not gcsfs, which asks the cloud's metadata address about its machine as soon as it is constructed."""

    def __init__(self):
        super().__init__("gs://corpus/raw")
        bucket, self._generations = self, {}

        class FileSystem(fsspec.AbstractFileSystem):
            def ls(self, path, detail=True, **_):
                return [self._entry(entry) for entry in bucket._memory.ls(path, detail=True)]

            def info(self, path, **_):
                return self._entry(bucket._memory.info(path))

            def _entry(self, entry):
                name = entry["name"].lstrip("/")
                return (
                    entry
                    | {"name": name, "generation": bucket._generations.get(name)}
                    | ({"contentEncoding": "gzip"} if "transcoded" in name else {})
                )

            def cat_file(self, path, start, end):
                bucket.downloads.append(path.removeprefix("corpus/raw/"))
                return bucket._memory.cat_file(path, start, end)

        self.file_system, self._memory = FileSystem, MemoryFileSystem()

    def put(self, name, data):
        self._memory.pipe(f"corpus/raw/{name}", data)
        self._generations[f"corpus/raw/{name}"] = max(self._generations.values(), default=0) + 1

    def remove(self, name):
        self._memory.rm(f"corpus/raw/{name}", recursive=True)


@pytest.fixture(autouse=True)
def nothing_but_our_servers(monkeypatch):
    def guarded(call, address_of):
        def refuse_others(*arguments, **options):
            if address_of(arguments) not in SERVING:
                raise PermissionError(f"the test tried to reach {address_of(arguments)}")
            return call(*arguments, **options)

        return refuse_others

    monkeypatch.setattr(
        socket, "getaddrinfo", guarded(socket.getaddrinfo, lambda given: (given[0], int(given[1] or 0)))
    )
    monkeypatch.setattr(socket.socket, "connect", guarded(socket.socket.connect, lambda given: given[1]))
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "not-a-real-key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setattr(remote, "RETRY_SECONDS", (0, 0))


@pytest.fixture
def s3(monkeypatch):
    store = S3()
    with served(store) as address:
        monkeypatch.setenv("AWS_ENDPOINT_URL", address)  # for workers
        monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": address})
        yield store


@pytest.fixture
def hf(monkeypatch):
    store = Hub()
    with served(store) as address:
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        # Downloads use this template, which was made from the endpoint on import.
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": address, "token": False})
        huggingface_hub.close_session()  # it holds other tests' connections and proxy settings
        yield store
        huggingface_hub.close_session()


@pytest.fixture
def gs(monkeypatch):
    store = Bucket()
    monkeypatch.setattr(MemoryFileSystem, "store", {})
    monkeypatch.setitem(_registry, "gs", store.file_system)
    return store


@pytest.fixture(params=["s3", "gs", "hf"])
def store(request):
    return request.getfixturevalue(request.param)


def rows(*texts):
    return json_lines({"text": text} for text in texts)


def test_folders_globs_and_single_objects(project, store):
    for name in ("a.jsonl", "b c.jsonl", "test/d.jsonl", ".hidden/e.jsonl", "README.md"):
        store.put(name, rows(name))
    assert kept_texts(source(project, f"{store.url}/")) == ["a.jsonl", "b c.jsonl", "test/d.jsonl"]
    assert stats(project)["splits"]["test"] == 1
    record = file_records(project)[0]
    assert record["name"] == f"{store.url}/a.jsonl"
    assert record["content"]["sha256"] == hashlib.sha256(rows("a.jsonl")).hexdigest()
    assert kept_texts(source(project, f"{store.url}/*.jsonl")) == ["a.jsonl", "b c.jsonl"]
    assert kept_texts(source(project, f"{store.url}/t*")) == ["test/d.jsonl"]
    assert stats(project)["splits"]["test"] == 1
    assert kept_texts(source(project, f"{store.url}/a.jsonl")) == ["a.jsonl"]
    assert "matches no object" in source(project, f"{store.url}/nothing").error()


def test_changes_are_found_without_downloading(project, store):
    store.put("a.jsonl", rows("a"))
    store.put("b.jsonl", rows("b"))
    store.put("c.jsonl", rows("c"))
    assert source(project, store.url).status()["web"].status == "missing"
    assert store.downloads == []
    project.build()
    store.downloads.clear()
    assert project.build()["web"].status == "reused"
    store.put("a.jsonl", rows("A"))
    store.remove("b.jsonl")
    assert project.status()["web"].reasons == [f"changed: {store.url}/a.jsonl", f"removed: {store.url}/b.jsonl"]
    assert store.downloads == []
    project.build()
    assert set(store.downloads) == {"a.jsonl"}
    assert kept_texts(project) == ["A", "c"]


def test_an_object_replaced_while_it_is_read(project, store, monkeypatch):
    store.put("a.jsonl", rows("a"))
    original = remote._Ranges.readinto

    def replace_then_read(self, buffer):
        store.put("a.jsonl", rows("b"))
        return original(self, buffer)

    with monkeypatch.context() as patch:
        patch.setattr(remote._Ranges, "readinto", replace_then_read)
        if isinstance(store, Hub):  # it is read at the commit at which it was listed
            assert "a.jsonl changed during the build" in source(project, store.url).error()
        else:
            assert "a.jsonl was changed or removed" in source(project, store.url).error()
    assert kept_texts(project) == ["b"]


def test_every_format_is_streamed_in_ranges(project, gs, small_pieces, monkeypatch):
    monkeypatch.setattr(remote, "REQUEST_BYTES", 1000)
    texts = documents(40, words=20)
    for name, write in WRITERS.items():
        gs.put(name, write([{"text": text} for text in texts]))
    gs.put("zipped.jsonl.gz", gzip.compress(rows(*texts)))
    assert kept_texts(source(project, gs.url)) == texts * (len(WRITERS) + 1)


def test_a_manifest_holds_for_objects(project, gs):
    gs.put("a.jsonl", rows("a"))
    project.write("sums", f"{hashlib.sha256(rows('a')).hexdigest()}  a.jsonl\n")
    source(project, gs.url, manifest="sums").build()
    gs.put("a.jsonl", rows("b"))
    assert "do not match sums" in project.error()


def test_transient_errors_are_retried(project, s3):
    s3.put("a.jsonl", rows("a"))
    s3.faults += [(503, "SlowDown"), (400, "SomethingPassing")]
    assert kept_texts(source(project, s3.url)) == ["a"]
    assert not s3.faults


def test_a_refusal_names_the_object_and_no_secret(project, s3):
    s3.put("a.jsonl", rows("a"))
    s3.faults += [(403, "AccessDenied")] * 5
    message = source(project, s3.url).error()
    assert "s3://corpus/raw/a.jsonl could not be read" in message
    assert "No luck with ***" in message
    assert len(s3.downloads) == 1


def test_a_missing_library_names_the_extra(project, monkeypatch):
    monkeypatch.delitem(_registry, "gs", raising=False)
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    assert "its `gcs` extra" in source(project, "gs://corpus/raw").error()


def test_a_listing_of_more_than_one_page(s3):
    for number in range(1100):
        s3.put(f"{number}.jsonl", b"")
    s3.put("folder/", b"")
    assert len(remote.list_objects(s3.url)[1]) == len(remote.list_objects(f"{s3.url}/*.jsonl")[1]) == 1100


@pytest.mark.parametrize(("objects", "workers"), [(13, 1), pytest.param(1050, 2, marks=pytest.mark.slow)])
def test_s3_gives_the_shards_of_the_same_files_on_disk(tmp_path, s3, objects, workers):
    local, far = Project(tmp_path / "local"), Project(tmp_path / "far")
    for number in range(objects):
        name, write = list(WRITERS.items())[number % len(WRITERS)]
        data = write([{"text": text} for text in documents(4, seed=number)])
        local.write(f"raw/{number:04}-{name}", data)
        s3.put(f"{number:04}-{name}", data)
    for project, files in ((local, "raw"), (far, s3.url)):
        project.recipe(
            {"workers": workers},
            web={"kind": "source", "files": files, "validation": 0.2},
            bpe={"kind": "tokenizer", "train_on": ["web"], "vocab_size": 400},
            shards={"kind": "token_shards", "sources": ["web"], "tokenizer": "bpe"},
        )
        assert project.build()["web"].stats["files"] == objects
    for name in ("train-00000.bin", "validation-00000.bin"):
        assert (far.output / "shards" / name).read_bytes() == (local.output / "shards" / name).read_bytes()
    assert not [path for path in far.output.rglob("*") if path.is_file() and b"not-a-real" in path.read_bytes()]


def test_a_folder_that_cannot_be_listed_is_an_error(project, s3):
    for name in ("open/a.jsonl", "denied/b.jsonl"):
        s3.put(name, rows(name))
    assert kept_texts(source(project, f"{s3.url}/o*/**/*.jsonl")) == ["open/a.jsonl"]
    assert "could not be read" in source(project, f"{s3.url}/*/*.jsonl").error()


def test_the_hub_is_read_at_one_commit_and_its_wait_is_honoured(project, hf, small_pieces, monkeypatch):
    waits, texts = [], documents(100)
    monkeypatch.setattr(remote, "time", SimpleNamespace(sleep=waits.append))
    hf.put("a.jsonl", rows(*texts))
    hf.faults += [{"Retry-After": "70"}, {"RateLimit": '"api";r=0;t=55'}, {"Retry-After": "3"}]
    assert kept_texts(source(project, hf.url)) == texts
    assert waits == [3, 55, 70]
    assert len(hf.downloads) > 10
    assert [
        path for path in hf.requests if "paths-info" in path or "/main" in path.removesuffix("/revision/main")
    ] == []


def test_an_object_that_the_server_unpacks_is_refused(project, gs):
    gs.put("transcoded.jsonl", rows("a"))
    assert "`Content-Encoding: gzip`" in source(project, gs.url).error()
