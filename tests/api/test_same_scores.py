"""One data set gives the same scores however it is stored."""

import shutil
import socket
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

import kiteray
from kiteray.store.cache import Cache
from kiteray.store.location import Location
from samples import QUICK, free_ports, rows_of, values_of, wait_until

pytestmark = pytest.mark.usefixtures("engine")
SERVICES = ("master", "volume", "filer", "s3")
WEED_OPTIONS = ("-s3.port.iceberg=0", "-master.volumeSizeLimitMB=16", "-master.telemetry=false")


@pytest.fixture(scope="module")
def forms(shapes, tmp_path_factory):
    root = tmp_path_factory.mktemp("forms")
    rows = rows_of(shutil.copytree(shapes, root / "folder"))[::-1]
    for format in ("zip", "gztar"):
        shutil.make_archive(root / "archive", format, root, "folder")
    (root / "manifest.csv").write_text("path,label\n" + "".join(f"folder/{path},{label}\n" for path, label in rows))
    images = [{"bytes": (shapes / path).read_bytes(), "path": path} for path, _ in rows]
    pq.write_table(
        pa.table({"image": images, "label": [label for _, label in rows]}), root / "table.parquet", row_group_size=7
    )
    return root


@pytest.fixture
def s3(forms, tmp_path, monkeypatch):
    """A real S3 server on loopback, whose bucket holds a copy of `forms`."""
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed` on PATH")
    flags = [f"-{service}.port{kind}" for service in SERVICES for kind in ("", ".grpc")]
    ports = dict(zip(flags, free_ports(len(flags)), strict=True))
    endpoint = f"http://127.0.0.1:{ports['-s3.port']}"
    for name, value in {
        "ENDPOINT_URL": endpoint,
        "ACCESS_KEY_ID": "test",
        "SECRET_ACCESS_KEY": "secret",
        "DEFAULT_REGION": "us-east-1",
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    command = ["weed", "server", "-s3", f"-dir={tmp_path}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", *WEED_OPTIONS]
    with subprocess.Popen([*command, *(f"{flag}={port}" for flag, port in ports.items())], cwd=tmp_path) as server:
        try:
            wait_until(lambda: _answers(ports["-s3.port"]))
            store = fs.S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True)
            store.create_dir("bucket")
            fs.copy_files(str(forms), "bucket", destination_filesystem=store)
            yield "s3://bucket"
        finally:
            server.kill()


def _answers(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def assert_same_scores(root, shapes, model):
    expected = values_of(kiteray.rank(shapes, model, probe_size=20, **QUICK))
    for name in ("folder", "archive.zip", "archive.tar.gz", "manifest.csv", "table.parquet"):
        ranking = kiteray.rank(f"{root}/{name}", model, probe_size=20, **QUICK)
        assert (values_of(ranking), ranking.work.images_forwarded, ranking.target.images) == (expected, 0, 36)


def test_on_disk(forms, shapes, tiny_cnn):
    assert_same_scores(forms, shapes, tiny_cnn)


def test_a_write_to_s3_that_fails_commits_nothing(s3):
    file, content = Location.of(f"{s3}/written/file"), bytes(20 << 20)
    with pytest.raises(KeyboardInterrupt), file.writing() as stream:
        stream.write(content)
        raise KeyboardInterrupt
    assert not file.parent.files()
    file.write(content)
    assert file.read() == content


def test_in_s3_with_the_store_there_too(s3, shapes, tiny_cnn, monkeypatch, home):
    monkeypatch.setenv("KITERAY_HOME", f"{s3}/team")
    assert_same_scores(s3, shapes, tiny_cnn)
    assert kiteray.load_run("latest").target.source.endswith("table.parquet") and not home.exists()
    verified = kiteray.verify(target=shapes, top=1, method="full", recipes="gentle", epochs=1)
    assert verified.steps and len(kiteray.load_classifier(verified.saved).classes) == 3
    assert Cache().use().bytes_by_model[tiny_cnn] > 0
    assert Cache().prune().files > 0 == Cache().use().files
    with pytest.raises(kiteray.InputError, match="does not exist"):
        kiteray.inspect(f"{s3}/absent")
