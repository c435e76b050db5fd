"""`kiteray serve`, as a separate process with an embedded Ray."""

import io
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests

import kiteray
from box_pairs import make_box_pairs
from downloads import files, rows, write
from nodes import ray_token
from samples import QUICK, alive, kiteray_command, listens_on_loopback_alone, make_shapes, wait_until, write_files
from servers import MODEL, SLOW, Server

SELECT = {"command": "select", "budget": "20m", "epochs": 1, "recipes": "gentle"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("service"))
    make_shapes(server.root / "shapes")
    make_shapes(server.root / "more", range(20, 26))
    server.start("secret")
    yield server
    server.stop()


def test_every_v1_route_needs_the_token(server):
    paths = server.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths if path.startswith("/v1") for method in paths[path]]
    assert len(routes) == 13
    for method, path in routes:
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            reply = requests.request(method, server.url + path, headers=headers)
            assert (reply.status_code, reply.json()["field"]) == (401, "Authorization")
            if method == "get":
                assert requests.head(server.url + path, headers=headers).status_code == 401
    assert requests.get(f"{server.url}/healthz").ok and requests.get(f"{server.url}/docs").ok


def test_its_processes_have_the_priority_of_the_command(server):
    assert {process.nice() for process in alive(server.process.children(recursive=True))} == {server.process.nice()}


def test_a_wrong_method_is_told_all_the_right_ones(server):
    methods = {"DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT"}
    for path in [*server.get("/openapi.json").json()["paths"], "/", "/page.js", "/docs", "/openapi.json"]:
        replies = {method: server.client.request(method, server.url + path) for method in methods}
        refused = {method for method, reply in replies.items() if reply.status_code == 405}
        assert "PUT" in refused
        for method in refused:
            assert set(replies[method].headers["Allow"].split(", ")) == methods - refused, (method, path)
    assert server.client.put(server.url + "/v1/runs").headers["Allow"] == "GET, HEAD, POST"


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"target": "absent"}, "target"),
        ({"target": "../home"}, "target"),
        ({"target": "/"}, "target"),
        ({"target": "s3://bucket/data"}, "target"),
        ({"target": "torchvision:MNIST"}, "target"),
        ({"models": ["resnet50.a1_in1k"]}, "models"),
        ({"models": ["python:factories:small"]}, "models"),
        ({"models": [f"{MODEL}@weights.pt"]}, "models"),
        ({"zoo": ["starter"]}, "zoo"),
        ({"zoo": ["zoo.txt"]}, "zoo"),
        ({"reference_model": "hf:./folder"}, "reference_model"),
        ({"sort_by": "rsa"}, "reference_model"),
        ({"thresholds": "fit.json"}, "thresholds"),
        ({"image_root": "/"}, "image_root"),
        ({"address": "auto"}, "address"),
        ({"probe_size": 1}, "probe_size"),
        ({"pixel_range": [9, 1]}, "pixel_range"),
        ({"epochs": 2}, "epochs"),
        ({"command": "verify"}, "command"),
        ({"command": "select", "save": "/tmp/best.safetensors"}, "save"),
        ({"command": "select", "budget": "5h"}, "budget"),
        ({"command": "select", "budget": "soon"}, "budget"),
        ({"upload": "0123"}, "target"),
        ({"target": None, "upload": "../tickets"}, "upload"),
    ],
    ids=str,
)
def test_refusals_name_the_field(server, change, field):
    reply = server.post(**change)
    assert (reply.status_code, reply.json()["field"]) == (422, field)
    assert "Input should" not in reply.text and "Extra inputs" not in reply.text


def test_a_request_past_the_limit_on_work_is_refused_by_what_its_target_holds(server):
    heavy = {"seeds": 100, "twins": 100, "twin_resolution": "full", "resolution": 2048, "probe_size": "all"}
    archive = Path(shutil.make_archive(server.home / "heavy", "zip", server.root / "shapes")).read_bytes()
    for reply in (server.post(**heavy), server.upload("shapes.zip", archive, **heavy)):
        assert reply.status_code == 422 and "limit is 1,000,000" in reply.json()["message"]
    assert not list(server.home.glob("uploads/*"))
    assert server.ended(server.post(probe_size=10**9))["status"] == "done"


def test_a_run_its_report_and_a_second_that_finds_the_model_resident(server):
    first = server.ended(accepted := server.post(models="resnet18.a1_in1k"))
    assert (first["status"], first["result"]["ranking"][0]["model"], first["result"]["target"]["source"]) == (
        "done",
        MODEL,
        "shapes",
    )
    assert MODEL in server.get(f"{accepted.headers['Location']}/report").text
    work = server.ended(server.post("more"))["result"]["work"]
    assert (work["images_forwarded"], work["networks_loaded"]) == (18 * 3, 0)
    assert server.get("/v1/runs?limit=2").json()["runs"][1]["run_id"] == first["run_id"]
    newest = server.get("/v1/runs?limit=1").json()
    [older] = server.get(f"/v1/runs?limit=1&before={newest['older']}").json()["runs"]
    assert (older["run_id"], older["outcome"]) == (first["run_id"], {"best": MODEL, "is_trained": False, "failed": []})
    assert server.get("/v1/models").json()["models"] == [MODEL]
    assert server.get("/v1/runs/absent").status_code == 404


def test_an_upload_of_boxes_is_ranked_and_drawn(server, tmp_path):
    archive = shutil.make_archive(tmp_path / "boxes", "zip", make_box_pairs(tmp_path / "boxes", "detection"))
    accepted = server.upload("boxes.zip", Path(archive).read_bytes(), scores=["probe", "probe-offset"], **QUICK)
    result = server.ended(accepted)["result"]
    assert result["target"]["amounts"] == {"boxes": {"<b>red</b>": 24, "green": 24}}
    assert result["ranking"][0]["scores"]["probe-offset"]["value"] is not None
    assert "drawn over it" in server.get(f"{accepted.headers['Location']}/report").text


def test_an_upload_ranks_like_its_folder_and_is_not_kept(server, tmp_path):
    with open(shutil.make_archive(tmp_path / "upload", "zip", server.root / "shapes"), "rb") as archive:  # noqa: PTH123
        accepted = server.upload("<i>shapes.zip", archive, **QUICK)
    assert server.ended(accepted)["result"]["ranking"] == server.ended(server.post())["result"]["ranking"]
    assert "&lt;i&gt;shapes.zip" in server.get(f"{accepted.headers['Location']}/report").text
    broken = server.ended(server.upload("broken.zip", b"no archive"))
    assert broken["error"] == "broken.zip is damaged, or not an archive"
    assert server.upload("labels.csv", b"path,label").json()["field"] == "file"
    assert server.upload("large.zip", io.BytesIO(bytes(1_100_000))).status_code == 413
    endless = iter(
        [b'--x\r\nContent-Disposition: form-data; name="file"; filename="a.zip"\r\n\r\n', *[bytes(200_000)] * 6]
    )
    assert (
        server.client.post(
            f"{server.url}/v1/runs", data=endless, headers={"Content-Type": "multipart/form-data; boundary=x"}
        ).status_code
        == 413
    )
    wait_until(lambda: not list(server.home.glob("uploads/*")))


def test_a_selection_of_an_upload_gives_its_winner_and_shows_no_path_of_the_server(server, tmp_path):
    archive = Path(shutil.make_archive(tmp_path / "upload", "zip", server.root / "shapes")).read_bytes()
    accepted = server.upload("shapes.zip", archive, **QUICK, **SELECT, metric="macro-f1", max_params=2e7)
    state, url = server.ended(accepted), accepted.headers["Location"]
    assert (state["error"], state["command"], state["outcome"]["is_trained"]) == (None, "select", True)
    trained = state["result"]["verification"]
    assert trained["metric"] == "macro-f1" and trained["steps"]
    download = server.get(f"{url}/winner")
    assert download.headers["Content-Disposition"] == f'attachment; filename="{trained["saved"]}"'
    (tmp_path / trained["saved"]).write_bytes(download.content)
    tested = [server.root / "shapes" / each["path"] for each in trained["predictions"]]
    predicted = kiteray.load_classifier(tmp_path / trained["saved"]).predict(tested)
    assert predicted == [each["predicted"] for each in trained["predictions"]]
    assert str(server.home.parent) not in server.get(url).text + server.get(f"{url}/report").text


def test_a_runs_winner_answers_predictions_alone_and_in_batches(server, tmp_path):
    run_id = server.ended(server.post(**SELECT, method="linear"))["run_id"]
    url, images = f"{server.url}/v1/runs/{run_id}/predictions", sorted((server.root / "more").glob("*/*"))
    (tmp_path / "w.safetensors").write_bytes(server.get(f"/v1/runs/{run_id}/winner").content)
    expected = kiteray.predict(tmp_path / "w.safetensors", images).rows

    def ask(image):
        return requests.post(url, image.read_bytes(), headers=server.client.headers).json()["predictions"][0]

    with ThreadPoolExecutor(6) as threads:
        alone = list(threads.map(ask, images))
    files = [("file", (image.name, image.read_bytes())) for image in images]
    together = server.client.post(url, files=[*files, ("file", ("notes.png", b"text"))]).json()
    for found in (alone, together["predictions"]):
        assert [row["label"] for row in found] == [row["label"] for row in expected]
        assert [row["probability"] for row in found] == pytest.approx(
            [row["probability"] for row in expected], abs=1e-3
        )
    assert together["predictions"][0]["path"] == images[0].name and together["skipped"][0]["path"] == "notes.png"
    for reply, status, field in (
        (server.client.post(url, b"text"), 422, "file"),
        (server.client.post(url, b"x" * 1_100_000), 413, "file"),
        (server.client.post(f"{url}?min_precision=0.999", files=files), 422, "min_precision"),
    ):
        assert (reply.status_code, reply.json()["field"]) == (status, field)


def test_a_colleagues_verification_is_shown_but_a_file_of_theirs_is_not_handed_out(server, tmp_path, monkeypatch):
    run_id = server.ended(server.post())["run_id"]
    url = f"/v1/runs/{run_id}"
    assert server.get(f"{url}/winner").status_code == 409
    monkeypatch.setenv("KITERAY_HOME", str(server.home))
    stored = kiteray.verify(run_id, method="linear", address="in-process")
    assert server.get(f"{url}/winner").content == Path(stored.saved).read_bytes()
    kiteray.verify(run_id, method="linear", address="in-process", save=tmp_path / "own.safetensors")
    assert server.get(f"{url}/winner").status_code == 410
    shown = server.get(url)
    assert shown.json()["result"]["verification"]["saved"] == "own.safetensors"
    assert str(server.home.parent) not in shown.text and str(tmp_path) not in shown.text


def test_a_kept_upload_is_inspected_and_serves_several_runs(server, tmp_path):
    def inspect(**settings):
        return server.client.post(f"{server.url}/v1/inspections", json={"upload": upload, **settings}).json()

    def keep():
        return server.client.post(f"{server.url}/v1/uploads", files={"file": ("zoo.zip", archive)})

    sheet = rows("id,kind,age", "{n}.png,{kind},age{k}")
    folder = write(tmp_path / "zoo", files("images/{n}.png"), {"labels.csv": sheet})
    archive = Path(shutil.make_archive(folder, "zip", folder)).read_bytes()
    upload, spare = keep().json()["upload"], keep().json()["upload"]
    assert keep().status_code == 429
    found = inspect()
    assert found["target"] is None and found["sheets"] == [{"path": "labels.csv", "columns": ["kind", "age"]}]
    chosen = found["choices"][0]["settings"]
    assert chosen == {"labels": "labels.csv", "label_column": ["kind"]}
    assert inspect(**chosen)["headline"] == "12 images in 3 classes"
    assert inspect(labels="../x.csv")["field"] == "labels"
    first = server.ended(server.post(None, upload=upload, **chosen))
    second = server.post(None, upload=upload, label_column="age")
    for each in (upload, spare):
        assert server.client.delete(f"{server.url}/v1/uploads/{each}").status_code == 204
    assert list(first["result"]["target"]["classes"]) == ["elk", "fox", "owl"]
    assert list(server.ended(second)["result"]["target"]["classes"]) == ["age0", "age1", "age2"]
    assert inspect()["field"] == "upload"
    wait_until(lambda: not list(server.home.glob("uploads/*")))


def test_links_and_manifests_do_not_lead_out_of_the_root(server, tmp_path):
    outside = write_files(tmp_path, ["secret/1.png", "secret/2.png"]) / "secret"
    linked = shutil.copytree(server.root / "shapes", server.root / "linked")
    (linked / "secret").symlink_to(outside)
    (linked / "circle/leak.png").symlink_to(outside / "1.png")
    (server.root / "escape").symlink_to(outside)
    rows = [f"shapes/{shape}/{shape}{number}.png,{shape}" for shape in ("circle", "square") for number in range(4)]
    leaks = [f"{outside}/1.png", os.path.relpath(outside / "2.png", server.root), "escape/1.png"]
    (server.root / "labels.csv").write_text("\n".join(["path,label", *rows, *(f"{leak},circle" for leak in leaks)]))
    assert server.post("escape").status_code == 422
    assert server.get("/v1/targets").json() == {"targets": ["labels.csv", "linked", "more", "shapes"]}
    for target, images, refused in (("linked", 36, ["circle/leak.png"]), ("labels.csv", 8, leaks)):
        summary = server.ended(server.post(target))["result"]["target"]
        assert summary["images"] == images
        assert {item["path"] for item in summary["skipped"] if "outside the data root" in item["reason"]} == set(
            refused
        )


def test_the_queue_is_bounded_and_cancelling_frees_the_actors(server):
    running = server.under_way(server.post(**SLOW))
    waiting = [server.post(), server.post()]
    refused = server.post()
    assert refused.status_code == 429 and int(refused.headers["Retry-After"]) > 0
    assert server.get(f"{running.headers['Location']}/report").status_code == 409 and server.actors()
    for accepted in (*waiting, running):
        assert server.client.delete(server.url + accepted.headers["Location"]).json()["status"] == "cancelled"
    wait_until(lambda: not server.actors(), 20)
    assert server.ended(server.post())["status"] == "done" and server.state(running)["status"] == "cancelled"


def test_metrics_logs_and_listeners(server):
    run_id = server.ended(server.post())["run_id"]
    wait_until(lambda: f"run {run_id}: done" in server.log.read_text())
    metrics = f"http://127.0.0.1:{server.metrics_port}/metrics"
    wait_until(lambda: "ray_kiteray_runs_total" in requests.get(metrics, headers=ray_token()).text, 40)
    assert listens_on_loopback_alone(server.process.children(recursive=True))


@pytest.mark.slow
def test_after_a_kill_finished_runs_are_there_and_the_rest_go_on(server):
    finished, twins = server.ended(before := server.post()), 40
    interrupted, queued = server.under_way(server.post("more", twins=twins, seed=1)), server.post(**SELECT)
    family = server.process.children(recursive=True)
    for process in (*server.actors(), server.process):  # an actor would finish this small run in its last second
        process.kill()
    wait_until(lambda: not alive(family), 20)
    server.start("")
    assert server.state(before) == finished
    assert 0 < server.ended(interrupted)["result"]["work"]["images_forwarded"] < 18 * (1 + twins)
    assert server.ended(queued)["status"] == "done" and server.get(f"{queued.headers['Location']}/winner").ok

    # It now has no token, so it must not serve a web page that the operator happens to open.
    assert server.get("/v1/runs", headers={"Origin": "https://example.org"}).status_code == 403
    assert server.get("/v1/runs", headers={"Host": "example.org"}).status_code == 403

    family = server.process.children(recursive=True)
    server.process.send_signal(signal.SIGTERM)
    server.process.wait(60)
    assert not alive(family)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--host", "0.0.0.0"], "set KITERAY_TOKEN"), (["--model", "python:factories:small"], "never loads")],
)
def test_unsafe_starts_are_refused(arguments, message):
    result = kiteray_command("serve", *arguments, KITERAY_TOKEN="")
    assert result.returncode == 2 and message in result.stderr


def test_a_token_that_no_header_can_carry_is_refused():
    result = kiteray_command("serve", KITERAY_TOKEN="пароль")
    assert result.returncode == 2 and "must be ASCII" in result.stderr
