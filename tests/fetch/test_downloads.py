import gzip
import hashlib
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from samebits import SamebitsError
from samebits.pipeline.fetch import download
from samebits.pipeline.fetch.stage import fetch
from tests.support.datasets import CATALOG, noise
from tests.support.server import answer, drop, ignore_range, stall

CONTENT = gzip.compress(noise(50_000).tobytes())
ARFF = b"@relation r\n@attribute x real\n@attribute class {a,b}\n@data\n1,a\n2,b\n"


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(download, "backoff", lambda _: 0)
    monkeypatch.setenv("SAMEBITS_TIMEOUT", "2")


@pytest.fixture
def get(server, tmp_path):
    """Fetches a source, by default one file with one URL, and returns the file's bytes."""
    server.files |= {"/f.gz": CONTENT, "/other": CONTENT}
    (tmp_path / "set/source").mkdir(parents=True)

    def declare(urls=(f"{server.url}/f.gz",), content=CONTENT, **source):
        pin = {"md5": hashlib.md5(content).hexdigest(), "urls": list(urls)} if content else {}
        source["files"] = [{"name": "f.gz", **pin}]
        (tmp_path / "set/source/source.yaml").write_text(json.dumps(source))

    def fetched(*arguments, **source):
        declare(*arguments, **source)
        fetch(tmp_path / "set", tmp_path / "raw")
        return (tmp_path / "raw/f.gz").read_bytes()

    fetched.declare = declare
    return fetched


@pytest.mark.parametrize(
    "faults",
    [
        [drop, ignore_range],
        [drop, answer(416)],
        [drop, answer(206, b"elsewhere", {"Content-Range": "bytes 3-11/12"})],
        [answer(302, b"", {"Location": "/other"})],
        [answer(503), answer(429), answer(500)],
        [answer(200, CONTENT, {"Content-Encoding": "gzip"})],
        [answer(200, gzip.compress(CONTENT), {"Content-Encoding": "gzip"})],
    ],
)
def test_passing_faults_end_with_the_right_file(server, get, faults):
    server.faults["/f.gz"] = list(faults)
    assert get() == CONTENT


@pytest.mark.parametrize("fault", [drop, stall])
def test_a_broken_transfer_resumes_where_it_stopped(server, get, fault):
    server.faults["/f.gz"] = [fault]
    assert get() == CONTENT
    assert [asked for _, asked, _ in server.requests] == [None, f"bytes={len(CONTENT) // 2}-"]


def test_retry_after_is_honoured(server, get):
    server.faults["/f.gz"] = [answer(429, headers={"Retry-After": 1})]
    assert get() == CONTENT
    assert server.requests[1][2] - server.requests[0][2] >= 1


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (answer(200), "wrong checksum .* it is a web page"),
        (answer(200, CONTENT[::-1]), "wrong checksum"),
        (answer(403), "HTTP 403"),
        (answer(404), "HTTP 404"),
        (answer(503), r"HTTP 503.*\(4 tries\)"),
        (answer(429, headers={"Retry-After": 3600}), "asks to wait 3600 s"),
        (answer(302, b"", {"Location": "/f.gz"}), "redirects"),
        (answer(200, b"x", {"Content-Length": 10**12}), "larger than the limit"),
        (drop, "connection dropped"),
    ],
)
def test_a_lasting_fault_is_explained_or_passed_over(server, get, tmp_path, fault, cause):
    server.faults["/f.gz"] = [fault] * 99
    with pytest.raises(SamebitsError, match=rf"(?s){cause}.*DIR/set/f\.gz and set SAMEBITS_MIRROR"):
        get()
    assert not (tmp_path / "raw").exists()
    assert get([f"{server.url}/f.gz", f"{server.url}/other"]) == CONTENT


def test_a_dead_host_says_which_file_to_put_where(get):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        with pytest.raises(SamebitsError, match=r"(?s)cannot connect.*DIR/set/f\.gz"):
            get([f"http://127.0.0.1:{unanswered.getsockname()[1]}/f.gz"])


def test_the_store_is_used_offline_and_verified_before_use(server, get, tmp_path, monkeypatch):
    get()
    monkeypatch.setenv("SAMEBITS_OFFLINE", "1")
    assert get() == CONTENT
    stored = tmp_path / f"store/downloads/md5-{hashlib.md5(CONTENT).hexdigest()}"
    stored.write_bytes(CONTENT[:-1])
    with pytest.raises(SamebitsError, match="SAMEBITS_OFFLINE"):
        get()
    assert len(server.requests) == 1
    monkeypatch.delenv("SAMEBITS_OFFLINE")
    stored.with_suffix(".part").write_bytes(b"what a killed run left from a bad mirror")
    assert get() == CONTENT


@pytest.mark.parametrize("is_right", [True, False])
@pytest.mark.parametrize("is_folder", [True, False])
def test_the_mirror_comes_first_and_is_verified(
    server, get, tmp_path, monkeypatch, is_folder, is_right
):
    (tmp_path / "m/set").mkdir(parents=True)
    server.files["/m/set/f.gz"] = CONTENT if is_right else b"wrong"
    (tmp_path / "m/set/f.gz").write_bytes(server.files["/m/set/f.gz"])
    monkeypatch.setenv("SAMEBITS_MIRROR", f"{tmp_path if is_folder else server.url}/m")
    assert get() == CONTENT
    assert len(server.hits("/f.gz")) == (not is_right)


def test_parallel_fetches_download_once(server, get, tmp_path):
    get.declare()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda k: fetch(tmp_path / "set", tmp_path / f"raw{k}"), range(4)))
    assert [(tmp_path / f"raw{k}/f.gz").read_bytes() for k in range(4)] == [CONTENT] * 4
    assert len(server.requests) == 1


def test_an_edited_bundled_file_fails_its_checksum(tmp_path):
    (tmp_path / "source").mkdir()
    for path in (CATALOG / "ionosphere/source").iterdir():
        (tmp_path / "source" / path.name).write_bytes(path.read_bytes() + b"\n")
    with pytest.raises(SamebitsError, match=r"ionosphere\.csv: wrong checksum"):
        fetch(tmp_path, tmp_path / "raw")


def test_openml_is_checked_against_its_description_and_then_needs_no_network(
    server, get, monkeypatch
):
    description, file = server.add_openml(7, ARFF)
    server.faults[description] = [
        answer(503),
        answer(429, headers={"Retry-After": 1}),
        answer(302, b"", {"Location": description}),
    ]
    server.faults[file] = [drop, answer(302, b"", {"Location": file})]
    assert get(content=None, openml=7) == ARFF
    assert {path for path, _, _ in server.requests} == {description, file}  # and no Parquet
    monkeypatch.setenv("SAMEBITS_OFFLINE", "1")
    assert get(content=None, openml=7) == ARFF


UNKNOWN = b"""<oml:error xmlns:oml="http://openml.org/openml">
<oml:code>111</oml:code><oml:message>Unknown dataset</oml:message></oml:error>"""


@pytest.mark.parametrize(
    ("place", "fault", "cause"),
    [
        (0, answer(200), "not a whole description"),
        (0, answer(403), "HTTP 403"),
        (0, answer(404), "HTTP 404"),
        (0, answer(429, headers={"Retry-After": 3600}), "HTTP 429"),
        (0, answer(412, UNKNOWN), "Unknown dataset"),
        (0, answer(503), "HTTP 503"),
        (0, stall, "timed out|no data"),
        (0, drop, "connection dropped"),
        (1, answer(200, ARFF[:-4]), "wrong checksum"),
    ],
)
@pytest.mark.extended
def test_openml_faults_are_explained(server, get, place, fault, cause):
    server.faults[server.add_openml(7, ARFF)[place]] = [fault] * 99
    with pytest.raises(SamebitsError, match=cause):
        get(content=None, openml=7)


def test_an_unpinned_mirror_file_is_taken_by_its_shape(get, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("SAMEBITS_OFFLINE", "1")
    monkeypatch.setenv("SAMEBITS_MIRROR", str(tmp_path))
    (tmp_path / "set/f.gz").write_bytes(ARFF)
    assert get(content=None, openml=7, rows=2, shape=[1]) == ARFF
    assert "only its shape was checked" in caplog.text
    with pytest.raises(SamebitsError, match="2 rows of 2 columns, expected 3 of 2"):
        get(content=None, openml=7, rows=3, shape=[1])
