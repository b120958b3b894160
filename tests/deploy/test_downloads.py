import hashlib
import socket
from pathlib import Path

import pytest

import refcomp as rc
from refcomp.deploy.downloads import fetched

DATA = bytes(range(256)) * 40
CHECKSUM = hashlib.sha256(DATA).hexdigest()


def test_a_download_is_cached_and_fetched_again_if_the_cache_is_damaged(web):
    web.files["net"] = DATA
    for _ in range(2):
        path = fetched(f"{web.url}/net?a=b+c=", Path(), CHECKSUM)
        assert path.read_bytes() == DATA
    assert web.requests == ["/net?a=b+c="]
    path.write_bytes(b"damaged")
    assert fetched(f"{web.url}/net", Path(), CHECKSUM).read_bytes() == DATA


@pytest.mark.parametrize(
    ("path", "checksum", "message"),
    [
        ("/net?Signature=secret", "0" * 64, f"/net is {CHECKSUM}, not 0000"),
        ("/cut/net", CHECKSUM, "cut 5,120 bytes short"),
        ("/cut/net", "", "cut 5,120 bytes short"),
        ("/other", CHECKSUM, "404"),
    ],
)
def test_a_bad_download_says_why_and_leaves_nothing(web, path, checksum, message):
    web.files["net"] = DATA
    with pytest.raises(rc.RefcompError, match=message):
        fetched(web.url + path, Path(), checksum)
    assert list(Path("cache/downloads").iterdir()) == []


def test_a_server_that_is_down_is_named(web):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(rc.ArgumentError, match=r"cannot fetch http://127.0.0.1:\d+/net: "):
            fetched(f"http://127.0.0.1:{silent.getsockname()[1]}/net", Path(), CHECKSUM)


def test_a_path_starts_from_the_list_and_then_from_the_working_folder():
    Path("lists").mkdir()
    Path("net").write_bytes(DATA)
    assert fetched("net", Path("lists"), CHECKSUM) == Path("net")
    Path("lists/net").write_bytes(b"other")
    with pytest.raises(rc.FormatError, match="checksum of net"):
        fetched("net", Path("lists"), CHECKSUM)
