"""The download, from a server on this machine."""

import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support import download
from tests.support.download import Source

CONTENTS = {"first.tflite": b"one", "recent/second.tflite": b"two"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        address = self.path.removeprefix("/")
        self.server.requests.append(address)
        if address not in self.server.files:
            self.send_error(404)
            return
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.server.files[address])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests = {}, []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def folder(server, tmp_path, monkeypatch):
    """The default folder, for two small files that stand in for the models."""
    sources = []
    for file, content in CONTENTS.items():
        address = f"owner/repository/commit/{file}"
        sources.append(Source(file, address, hashlib.sha256(content).hexdigest()))
        server.files[address] = content
    monkeypatch.setattr(download, "SOURCES", sources)
    monkeypatch.setattr(download, "DEFAULT_FOLDER", tmp_path / "models")
    monkeypatch.delenv("REFOPS_MODELS", raising=False)
    return download.DEFAULT_FOLDER


def run(server, *arguments):
    download.main([*map(str, arguments), "--mirror", f"http://127.0.0.1:{server.server_port}/"])


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_the_tests_find_what_it_downloads(server, folder):
    assert download.models_folder() is None
    run(server)
    assert contents(download.models_folder()) == CONTENTS


def test_the_variable_chooses_the_folder(server, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("REFOPS_MODELS", str(tmp_path / "elsewhere"))
    run(server)
    assert contents(tmp_path / "elsewhere") == contents(download.models_folder()) == CONTENTS
    assert not folder.exists()


def test_an_optional_model_comes_only_when_asked_for(server, folder, monkeypatch):
    monkeypatch.setattr(download, "OPTIONAL_SOURCES", [download.SOURCES.pop()])
    run(server)
    assert contents(download.models_folder()) == {"first.tflite": b"one"}
    run(server, "--optional")
    assert contents(folder) == CONTENTS


def test_only_damaged_files_are_asked_for_again(server, folder):
    run(server)
    server.requests.clear()
    (folder / "first.tflite").write_bytes(b"on")
    run(server)
    assert server.requests == ["owner/repository/commit/first.tflite"]
    assert contents(folder) == CONTENTS


@pytest.mark.parametrize(("served", "cause"), [(b"changed", "SHA256"), (None, "404")])
def test_a_failure_is_named_and_leaves_no_part_of_its_file(server, folder, served, cause):
    address = download.SOURCES[1].address
    del server.files[address]
    if served:
        server.files[address] = served
    with pytest.raises(SystemExit, match=f"cannot download recent/second.tflite .*{cause}"):
        run(server)
    assert contents(folder) == {"first.tflite": b"one"}
    assert download.models_folder() is None


def test_every_source_is_pinned():
    sources = download.SOURCES + download.OPTIONAL_SOURCES
    assert len({source.file for source in sources}) == len(sources) > 0
    for source in sources:
        assert re.fullmatch(r"[\w-]+/[\w-]+/[0-9a-f]{40}/[\w./-]+\.tflite", source.address)
        assert re.fullmatch(r"[0-9a-f]{64}", source.sha256)


def test_the_real_models_have_their_checksums(server, models, tmp_path):
    wanted = {source.file: (models / source.file).read_bytes() for source in download.SOURCES}
    server.files = {source.address: wanted[source.file] for source in download.SOURCES}
    run(server, tmp_path)
    assert contents(tmp_path) == wanted
