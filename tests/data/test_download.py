"""The download, against a server on loopback."""

import hashlib
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pooch
import pytest

from mvmoco_jax import UserError
from mvmoco_jax.data.sources import cifar, load_dataset
from tests.support import pack, write_cifar

ARCHIVE = "cifar-100-binary.tar.gz"


@pytest.fixture
def served(tmp_path):
    return pack(write_cifar(tmp_path, "cifar100"), tmp_path / "served" / ARCHIVE)


@pytest.fixture
def cached(tmp_path, monkeypatch):
    monkeypatch.setattr(pooch, "os_cache", lambda _: tmp_path / "cache")
    return tmp_path / "cache" / ARCHIVE


@pytest.fixture
def stop_server(served, cached, monkeypatch):
    server = HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served.parent)
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    sha256 = hashlib.sha256(served.read_bytes()).hexdigest()
    monkeypatch.setattr(cifar, "URL", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setitem(
        cifar.LAYOUTS, "cifar100", replace(cifar.LAYOUTS["cifar100"], sha256=sha256)
    )

    def stop():
        server.shutdown()
        server.server_close()

    yield stop
    stop()


def test_downloads_once(served, stop_server):
    expected = load_dataset(str(served), "cifar100").fingerprint
    assert load_dataset("", "cifar100").fingerprint == expected
    stop_server()
    assert load_dataset("", "cifar100").fingerprint == expected


def test_without_a_network_following_the_message_works(served, cached, stop_server):
    stop_server()
    with pytest.raises(UserError) as refusal:
        load_dataset("", "cifar100")
    assert f"Fetch {cifar.URL}{ARCHIVE} and put it at {cached}" in str(refusal.value)
    cached.write_bytes(served.read_bytes()[:-1])
    with pytest.raises(UserError, match="there now has the wrong checksum"):
        load_dataset("", "cifar100")
    cached.write_bytes(served.read_bytes())
    assert len(load_dataset("", "cifar100").classes) == 100


@pytest.mark.usefixtures("stop_server")
def test_a_bad_download_is_not_kept(served, cached):
    served.write_bytes(served.read_bytes()[:-1])
    with pytest.raises(UserError, match="wrong checksum"):
        load_dataset("", "cifar100")
    served.unlink()
    with pytest.raises(UserError, match="404"):
        load_dataset("", "cifar100")
    assert not list(cached.parent.iterdir())
