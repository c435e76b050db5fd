"""No test here reaches a cloud: pyarrow's `from_uri` is replaced by a folder, or given an endpoint that is not used."""

import pickle
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from pyarrow import fs

import kiteray
from kiteray.store import location
from kiteray.store.cache import Cache
from kiteray.store.location import Location

ODD_NAME = "50% off/a b?c#d%20ü.txt"


@pytest.fixture(autouse=True)
def no_kept_connections():
    location._connect.cache_clear()
    yield
    location._connect.cache_clear()


@pytest.fixture
def cloud(tmp_path, monkeypatch):
    """The folder `bucket`, which stands in for these URLs. Each has the path that pyarrow parses from it."""
    paths = {
        "gs://bucket/": "bucket",
        "gs://anonymous@bucket/": "bucket",
        "abfs://bucket@account.dfs.core.windows.net/": "bucket/",
    }
    (tmp_path / "bucket").mkdir()
    store = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    stub = SimpleNamespace(from_uri=lambda uri: (store, paths[uri]))
    monkeypatch.setattr(location, "fs", SimpleNamespace(**vars(fs) | {"FileSystem": stub}))
    return tmp_path / "bucket"


ROOTS = pytest.mark.parametrize(
    "root", ["gs://bucket", "gs://anonymous@bucket", "abfs://bucket@account.dfs.core.windows.net"]
)


@ROOTS
def test_a_url_keeps_its_odd_characters_and_its_spelling(cloud, root):
    (cloud / ODD_NAME).parent.mkdir()
    file = Location.of(root) / ODD_NAME
    file.write(b"content")
    assert (cloud / ODD_NAME).read_bytes() == Location.of(f"{root}/{ODD_NAME}").read() == b"content"
    assert (str(file), file.is_local) == (f"{root}/{ODD_NAME}", False)
    assert pickle.loads(pickle.dumps(file)).read() == b"content"


@ROOTS
def test_a_folder_and_a_manifest_of_urls_are_targets(cloud, shapes, root):
    shutil.copytree(shapes, cloud / "my shapes")
    rows = (f"{root}/{path.relative_to(cloud).as_posix()},{path.parent.name}\n" for path in cloud.glob("*/*/*"))
    (cloud / "labels.csv").write_text("path,label\n" + "".join(rows))
    for target in (root, f"{root}/my shapes/", f"{root}/labels.csv"):
        found = kiteray.inspect(target)
        assert (found.classes, found.skipped) == ({"circle": 12, "square": 12, "stripe": 12}, [])


def test_the_home_folder_can_be_a_url(cloud, monkeypatch):
    (cloud / "team/cache/memos/ke").mkdir(parents=True)  # a real bucket needs no folders
    monkeypatch.setenv("KITERAY_HOME", "gs://bucket/team")
    Cache().put("key", 5)
    assert (Cache().get("key"), Cache().use().folder) == (5, "gs://bucket/team/cache")
    assert (Cache().prune().files, Cache().get("key")) == (1, None)


@ROOTS
@pytest.mark.parametrize("name", ["../secret", "{root}/secret", "{root}/data/../secret", "{root}/data-2", "/secret"])
def test_nothing_outside_a_remote_data_root_is_read(cloud, root, name):
    (cloud / "data").mkdir()
    for path in ("data/image", "data-2", "secret"):
        (cloud / path).write_bytes(b"content")
    data = Location.of(f"{root}/data").as_boundary()
    assert (data / "image").read() == (data / f"{root}/data/image").read() == b"content"
    with pytest.raises(PermissionError, match="outside the data root"):
        (data / name.format(root=root)).read()


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"])
def test_s3_takes_its_endpoint_from_the_environment(monkeypatch, variable):
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "test")
    monkeypatch.setenv(variable, "http://127.0.0.1:9")
    file = Location.of(f"s3://bucket/{ODD_NAME}")
    [options] = file.filesystem.__reduce__()[1]
    assert (options["endpoint_override"], file.path) == ("http://127.0.0.1:9", f"bucket/{ODD_NAME}")
    assert (file / "s3://other/image.png").path == "other/image.png"


def test_a_file_url_is_a_local_path(tmp_path):
    assert Location.of((tmp_path / ODD_NAME).as_uri()) == Location.of(tmp_path / ODD_NAME)


@pytest.mark.parametrize("url", ["nope://bucket/data", "https://localhost/data.zip", "a b://c", "fsspec+nope://data"])
def test_an_unknown_scheme_is_named(url):
    with pytest.raises(kiteray.InputError, match="neither a local path nor a URL such as s3://") as raised:
        kiteray.inspect(url)
    assert url in str(raised.value) and raised.value.__cause__


def test_a_password_in_a_url_is_refused_and_not_repeated(cloud):
    with pytest.raises(kiteray.InputError, match="keep credentials out") as raised:
        Location.of("s3://key:hunter2@bucket/data")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_remote_write_that_fails_leaves_what_was_there(cloud, error):
    old, new = (Location.of(f"gs://bucket/{name}") for name in ("old.gz", "new"))
    old.write(b"whole")
    for file in (old, new):
        with pytest.raises(error), file.writing() as stream:
            stream.write(b"half")
            raise error
    assert {path.name: path.read_bytes() for path in cloud.iterdir()} == {"old.gz": b"whole"}


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_the_error_for_a_full_disk_names_the_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(location.uuid, "uuid4", lambda: SimpleNamespace(hex="full"))
    (tmp_path / ".full.partial").symlink_to("/dev/full")
    with pytest.raises(OSError, match=f"No space left on device while writing in {tmp_path};"):
        Location.of(tmp_path / "run.json").write(b"content")
    assert not list(tmp_path.iterdir())
