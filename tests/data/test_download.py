"""`data get`, against a mirror on loopback."""

import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from helpers import write_visdrone

from fbrt_bench.data import download
from fbrt_bench.data.known import VISDRONE
from fbrt_bench.data.layouts import visdrone


class Mirror(BaseHTTPRequestHandler):
    def do_HEAD(self):
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if self.server.ranges else 0
        body = self.server.files[self.path[1:]][start:]
        self.send_response(206 if start else 200)
        if self.server.lengths:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return start, body

    def do_GET(self):
        start, body = self.do_HEAD()
        self.server.starts.append(start)
        cut, self.server.cut = self.server.cut, None
        self.wfile.write(body[:cut])

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(project, monkeypatch):
    source = write_visdrone(project / "source", (("train", 40), ("val", 4), ("test-dev", 2)))
    server = ThreadingHTTPServer(("127.0.0.1", 0), Mirror)
    server.files, server.starts, server.cut, server.ranges = {}, [], None, True
    server.lengths = True
    for name, folder in visdrone.find_splits(source).items():
        split, content = visdrone.read_split(folder, name), io.BytesIO()
        monkeypatch.setitem(VISDRONE.official_counts, name, (len(split), len(split.objects)))
        with zipfile.ZipFile(content, "w") as archive:
            for path in folder.rglob("*.*"):
                archive.write(path, path.relative_to(folder if name == "test-dev" else source))
            archive.writestr("../../../escaped.txt", "")
        server.files[f"{folder.name}.zip"] = content.getvalue()
    monkeypatch.setattr(download, "MIRROR", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("FBRT_BENCH_DATA", str(project / "home"))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def fetched():
    return sorted(visdrone.find_splits(Path("home/visdrone")))


def test_get_shows_the_terms_and_fetches_each_split_once(mirror, cli):
    result = cli("data get visdrone")
    assert "research use" in result.stderr
    assert Path(result.stdout.strip()).samefile("home/visdrone")
    assert fetched() == ["test-dev", "train", "val"]
    assert all("DET-test-dev" in str(path) for path in Path().rglob("escaped.txt"))
    assert not list(Path("home").rglob("*.zip"))
    cli("data get visdrone")
    assert len(mirror.starts) == 3


@pytest.mark.parametrize("ranges", [True, False])
def test_an_interrupted_download_goes_on(mirror, cli, ranges):
    mirror.cut, mirror.ranges = 100_000, ranges
    assert "Run the command again" in cli("data get visdrone", status=1).stderr
    assert fetched() == []
    cli("data get visdrone")
    assert (mirror.starts[1] > 0, len(fetched())) == (ranges, 3)


def test_a_mirror_need_not_give_sizes(mirror, cli):
    mirror.lengths = False
    assert "Downloading it to" in cli("data get visdrone").stderr
    assert fetched() == ["test-dev", "train", "val"]


def test_a_split_with_other_counts_is_not_installed(mirror, cli, monkeypatch):
    monkeypatch.setitem(VISDRONE.official_counts, "val", (5, 1))
    assert "arrived damaged" in cli("data get visdrone", status=1).stderr
    assert fetched() == ["train"]


@pytest.mark.parametrize(("answer", "status", "requests"), [("y\n", 0, 3), ("n\n", 1, 0)])
def test_run_offers_the_download_on_a_terminal(mirror, cli, monkeypatch, answer, status, requests):
    monkeypatch.setattr("fbrt_bench.cli.common.is_interactive", lambda: True)
    line = "run tiny.yaml --data visdrone --measure accuracy --only Full"
    assert "Download it now?" in cli(line, status=status, input=answer).stderr
    assert len(mirror.starts) == requests


def test_nothing_is_downloaded_into_a_single_splits_folder(mirror, cli):
    own = write_visdrone(Path("own"), [("val", 2)]) / "VisDrone2019-DET-val"
    cli("data use", own)
    assert cli("data get visdrone").stdout == f"{Path('home/visdrone').resolve()}\n"
    assert sorted(path.name for path in own.iterdir()) == ["annotations", "images"]
    assert fetched() == ["test-dev", "train", "val"]
