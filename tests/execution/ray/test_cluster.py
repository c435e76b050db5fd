"""One cluster of several nodes that cannot see the driver's files. The last tests damage it."""

import asyncio
import html
import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
import ray
import requests
import torch
import yaml
from typer.testing import CliRunner

import factories
import kiteray
from box_pairs import make_box_pairs
from kiteray.api.runs import look_up
from kiteray.data.images.image_files import Span
from kiteray.data.images.pixel_file import PixelFile
from kiteray.data.target import Target
from kiteray.execution.actor_layout import plan_layout
from kiteray.execution.ray.runtime import connected, nodes
from kiteray.execution.session import run_in_session
from kiteray.progress import Observer
from kiteray.settings import ExtractionSettings
from kiteray.store.checkpoints import Checkpoints
from kiteray.store.features import StoredRows
from kiteray_cli.main import app
from nodes import UNSHARE, Nodes, kill, pending_demand, ray_token
from samples import QUICK, Heard, free_ports, kiteray_command, make_shapes, values_of, wait_until

MODEL, TOKEN = "timm:resnet18.a1_in1k", "cluster-token"
SHARD = 64

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def private(tmp_path_factory, tiny_cnn, tiny_vit):
    """The driver's images, weights and code."""
    folder = tmp_path_factory.mktemp("private")
    make_shapes(folder / "data")
    shutil.copy(tiny_cnn.partition("@")[2], folder / "own.safetensors")
    shutil.copytree(tiny_vit.removeprefix("hf:"), folder / "vit")
    shutil.copy(factories.__file__, folder / "own_code.py")
    return folder


@pytest.fixture(scope="module")
def models(private):
    return [MODEL, f"timm:test_resnet@{private}/own.safetensors", f"hf:{private}/vit", "python:own_code:small"]


@pytest.fixture(scope="module")
def expected(private, models, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(private)
        patch.setenv("KITERAY_HOME", str(tmp_path_factory.mktemp("embedded")))
        return values_of(kiteray.rank("data", models, actors=1, **QUICK))


@pytest.fixture(scope="module")
def head(private, expected, tmp_path_factory):
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"]).returncode:
        pytest.skip("needs a mount namespace, to hide the driver's files")
    with closing(Nodes(private, tmp_path_factory.mktemp("cluster"), KITERAY_TOKEN=TOKEN)) as started:
        yield started


@pytest.fixture(scope="module")
def cluster(head):
    head.raylets = [head.add(num_cpus=1), head.add(num_cpus=1)]
    return head


@pytest.fixture(autouse=True)
def _in_the_private_folder(private, home, monkeypatch):
    monkeypatch.chdir(private)
    monkeypatch.setenv("KITERAY_HOME", str(private / home.parent.name))


def test_a_cluster_with_no_workers_is_asked_for_one_and_the_plan_follows_the_nodes_that_join(head, monkeypatch):
    monkeypatch.setattr(
        "kiteray.execution.ray.actor_pool.AUTOSCALER_ANSWERS_IN_SECONDS", 600
    )  # the test adds the nodes
    heard, added = Heard(), []

    async def work(session):
        executor = session.executor(ExtractionSettings(address=head.address), heard)
        assert str(executor.layout) == "the cluster is asked for a first node with a CPU"
        calls = [asyncio.ensure_future(executor.compute(time.sleep, 1000)) for _ in range(8)]
        for actors in (1, 2):
            await asyncio.to_thread(wait_until, lambda: pending_demand(head.address))
            added.append(await asyncio.to_thread(head.add, num_cpus=2, num_gpus=2 - actors, memory=3 << 30))
            # The plan names a node before its GPU is tried, so the next one joins only once an actor runs there.
            await asyncio.to_thread(wait_until, lambda actors=actors: len(executor._pool.actors) == actors)
        assert executor.layout.actors == 2
        assert all(call.cancel() for call in calls)

    try:
        run_in_session(work)
    finally:
        kill(*added)
    plans = ["CUDA, 1 actor with 1 GPU and 2 cores", "CPU, 1 actor with 2 cores"]  # the GPU is only claimed
    assert [text for _, text in heard.plans] == plans and "without the GPU of node" in heard.warnings[-1]
    with connected(head.address):
        wait_until(lambda: len(nodes()) == 1)


def test_a_joined_cluster_ranks_alike_and_gets_everything_back(cluster, private, models, expected):
    assert not Path(f"/proc/{cluster.raylets[0].pid}/root{private}/data").exists()
    ranking = kiteray.rank("data", models, address=cluster.address, **QUICK)
    assert values_of(ranking) == pytest.approx(expected, abs=1e-4)
    assert not ray.is_initialized()
    wait_until(lambda: not cluster.workers("ray::ModelActor", "ray::TaskRunner"))


def test_a_driver_whose_node_has_its_files_touches_no_image_and_no_feature(
    cluster, private, shapes, models, expected, tmp_path, monkeypatch
):
    monkeypatch.setattr("kiteray.pipeline.image_readers.MOST_READ_BY_THE_DRIVER", 0)
    settings = QUICK | {"address": cluster.address, "thumbnails": False}
    own = pytest.approx({key: value for key, value in expected.items() if key[0] == models[1]}, abs=1e-4)
    with kiteray.session():
        monkeypatch.setenv("KITERAY_HOME", str(tmp_path / "first"))
        with monkeypatch.context() as patch:
            for method in ("target.Target.read", "images.image_files.Span.read"):
                patch.delattr(f"kiteray.data.{method}")
            for method in ("StoredRows.read", "FeatureTable.write"):
                patch.delattr(f"kiteray.store.features.{method}")
            assert values_of(kiteray.rank(shapes, models[1], **settings)) == own
        kill(cluster.workers("ray::TaskRunner")[0])
        monkeypatch.setenv("KITERAY_HOME", str(tmp_path / "second"))
        assert values_of(kiteray.rank("data", models[1], **settings)) == own  # only the driver sees this target
    monkeypatch.delattr("kiteray.execution.session.Session.executor")
    assert values_of(kiteray.rank("data", models[1], **settings)) == own
    assert not list(tmp_path.glob("*/cache/session-*"))


def test_a_driver_whose_node_has_its_files_selects_and_verifies_without_the_data(
    cluster, shapes, models, tmp_path, monkeypatch
):
    driver, settings = os.getpid(), {"epochs": 1, "recipes": "gentle", "method": "full", "actors": os.cpu_count()}

    def only_on_workers(method):
        def guarded(*arguments):
            assert os.getpid() != driver
            return method(*arguments)

        return guarded

    def losses(address):
        monkeypatch.setenv("KITERAY_HOME", str(tmp_path / str(bool(address))))
        run = kiteray.select(shapes, models[1], resolution=32, thumbnails=False, address=address, **settings)
        again = kiteray.verify(run, seed=1, address=address, **settings)
        return [each.validation_loss for own in (run.verification, again) for each in own.trials[0].rounds]

    with kiteray.session():
        expected = losses(None)
    monkeypatch.setattr("kiteray.pipeline.image_readers.MOST_READ_BY_THE_DRIVER", 0)
    for kind, name in (
        (Target, "read"),
        (Span, "read"),
        (StoredRows, "read"),
        (PixelFile, "__getitem__"),
        (Checkpoints, "add"),
        (Checkpoints, "get"),
    ):
        monkeypatch.setattr(kind, name, only_on_workers(getattr(kind, name)))
    with kiteray.session():
        assert losses(cluster.address) == pytest.approx(expected, rel=1e-3) and len(expected) >= 2


def test_nodes_that_cannot_see_the_pixels_train_alike_and_the_file_goes(cluster, models, monkeypatch):
    monkeypatch.setattr("kiteray.execution.ray.pixel_copies.BLOCK_BYTES", 5 * 3 * 32**2)
    home, losses = Path(os.environ["KITERAY_HOME"]), []
    for address in (cluster.address, None):
        ranking = kiteray.rank("data", models[1], scores="ta", probe_size=12, address="in-process", **QUICK)
        verified = kiteray.verify(ranking, epochs=1, method="full", recipes="live", address=address)
        losses.append([each.validation_loss for trial in verified.trials for each in trial.rounds])
        assert verified.steps and not list(home.glob("cache/session-*"))
        shutil.rmtree(home)
    assert losses[0] == pytest.approx(losses[1], rel=1e-3) != []


def test_a_request_that_no_node_can_meet_fails_with_the_reason(cluster, monkeypatch):
    monkeypatch.setattr("kiteray.execution.ray.actor_pool.AUTOSCALER_ANSWERS_IN_SECONDS", 1)
    with pytest.raises(kiteray.ClusterError, match="no node of the cluster has a GPU"):
        kiteray.rank("data", MODEL, address=cluster.address, device="cuda")


def test_an_address_that_does_not_answer_is_refused():
    [port] = free_ports(1)
    with pytest.raises(kiteray.InputError, match="no Ray cluster answers"):
        kiteray.rank("data", MODEL, address=f"127.0.0.1:{port}")
    with pytest.raises(kiteray.ClusterError, match="dashboard"):
        kiteray.submit("data", MODEL, address=f"http://127.0.0.1:{port}")


def test_a_submitted_run_travels_in_pieces_and_is_followed_from_other_processes(cluster, models, expected, monkeypatch):
    monkeypatch.setattr("kiteray.jobs.bundle.PIECE_BYTES", 1 << 20)
    run_id = kiteray.submit("data", models, address=cluster.dashboard, **QUICK)
    assert (
        len(
            requests.get(f"{cluster.dashboard}/api/jobs/{run_id}", headers=ray_token()).json()["runtime_env"][
                "py_modules"
            ]
        )
        > 1
    )
    wait_until(lambda: isinstance(found := look_up(run_id), kiteray.Ranking) or not found.is_open)
    shown = kiteray.Ranking.model_validate_json(kiteray_command("runs", "show", run_id, "--json").stdout)
    assert values_of(shown) == pytest.approx(expected, abs=1e-4)
    assert shown.settings["address"] != "auto"
    assert f"run {run_id}: Device CPU, 2 actors" in kiteray_command("runs", "logs", run_id).stdout


def test_a_submitted_ranking_of_masks_is_that_of_one_process(cluster, private):
    data, settings = make_box_pairs(private / "masks", "segmentation"), QUICK | {"scores": "probe"}
    run_id = kiteray.submit(data, MODEL, address=cluster.dashboard, **settings)
    wait_until(lambda: isinstance(found := look_up(run_id), kiteray.Ranking) or not found.is_open)
    submitted = look_up(run_id)
    assert "drawn over it" in submitted.to_html()
    jobs, headers = f"{cluster.dashboard}/api/jobs/", ray_token()
    ids = [job["submission_id"] or "" for job in requests.get(jobs, headers=headers).json()]
    logs = [requests.get(f"{jobs}{each}/logs", headers=headers).text for each in ids if each.startswith(run_id)]
    pictures = re.findall(r"data:image/jpeg;base64,([^\"]+)", html.unescape(submitted.to_html()))
    assert pictures and logs and not any(picture in log for picture in pictures for log in logs)
    here = kiteray.rank(data, MODEL, address="in-process", **settings)
    assert values_of(submitted) == pytest.approx(values_of(here), abs=1e-4)


def test_a_submitted_selection_brings_its_winner_back_in_pieces(cluster, private, models, monkeypatch):
    weights, saved = private / "own.safetensors", private / "best.safetensors"
    monkeypatch.setattr("kiteray.jobs.file_transfer.PIECE_BYTES", weights.stat().st_size // 3)
    arguments = ["submit", "--address", cluster.dashboard, "-t", "data", "-m", models[1], "--resolution", "32"]
    arguments += ["--select", "--epochs", "1", "--recipe", "gentle", "--wait", "--json", "--save", str(saved)]
    trained = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)["verification"]
    assert trained["steps"] and trained["saved"] == str(saved)
    predicted = kiteray.load_classifier(saved).predict([f"data/{each['path']}" for each in trained["predictions"]])
    assert predicted == [each["predicted"] for each in trained["predictions"]]
    stored = Path(kiteray.load_run("latest").verification.saved)
    assert stored.is_relative_to(os.environ["KITERAY_HOME"]) and stored.read_bytes() == saved.read_bytes()


def test_a_submitted_run_is_cancelled(cluster):
    run_id = kiteray_command(
        "submit", "--address", cluster.dashboard, "-t", "data", "-m", MODEL, "--twins", 100
    ).stdout.strip()
    wait_until(lambda: cluster.workers("ray::ModelActor"))
    assert kiteray_command("runs", "show", run_id).stdout == f"Run {run_id} is running.\n"
    assert "was cancelled" in kiteray_command("runs", "cancel", run_id).stdout
    wait_until(lambda: not cluster.workers("ray::ModelActor"), 30)
    assert json.loads(kiteray_command("runs", "list", "--json").stdout)[0]["status"] == "cancelled"


def test_the_serve_configuration_ranks_alike(cluster, shapes, expected, tmp_path):
    config, [port] = yaml.safe_load((Path(__file__).parents[3] / "deploy/serve.yaml").read_text()), free_ports(1)
    config["http_options"] |= {"host": "127.0.0.1", "port": port}
    config["applications"][0]["args"]["data_root"] = str(shapes.parent)
    (tmp_path / "serve.yaml").write_text(yaml.safe_dump(config))
    serve = Path(sys.executable).with_name("serve")
    subprocess.run([serve, "deploy", tmp_path / "serve.yaml", "--address", cluster.dashboard], check=True)
    url, headers = f"http://127.0.0.1:{port}", {"Authorization": f"Bearer {TOKEN}"}
    try:
        wait_until(lambda: requests.get(f"{url}/healthz").ok, ignoring=requests.ConnectionError)
        assert requests.get(f"{url}/v1/runs").status_code == 401
        run = (
            url
            + requests.post(
                f"{url}/v1/runs", json={"target": "shapes", "models": [MODEL], **QUICK}, headers=headers
            ).headers["Location"]
        )
        wait_until(lambda: requests.get(run, headers=headers).json()["status"] in ("done", "failed"))
        result = kiteray.Ranking(**requests.get(run, headers=headers).json()["result"])
    finally:
        requests.delete(f"{cluster.dashboard}/api/serve/applications/", headers=ray_token())
    assert values_of(result) == pytest.approx(
        {key: value for key, value in expected.items() if key[0] == MODEL}, abs=1e-4
    )


def test_losing_an_actor_a_worker_and_a_node_costs_only_their_shards(cluster, private, tmp_path, monkeypatch):
    data, tally = make_shapes(private / "large", range(SHARD)), tmp_path / "tally"
    model = torch.nn.Sequential(factories.small(), factories.Tally(tally))
    settings = QUICK | {"address": cluster.address, "twins": 4}
    faults = [
        lambda: kill(cluster.workers("ray::ModelActor")[0]),
        lambda: kill(*cluster.workers("ray::task", "ray::IDLE", on=cluster.raylets[0]), *cluster.workers("ray::task")),
        lambda: (kill(cluster.raylets[1]), cluster.raylets.append(cluster.add(num_cpus=2, num_gpus=1))),
    ]

    class Saboteur(Observer):
        shards, done = 0, 0

        def progress(self, stage, done, total):
            self.shards += stage == "Ranking" and done > self.done
            self.done = done
            if faults and self.shards == 2:
                self.shards = 0
                faults.pop(0)()

    with kiteray.session():
        calm = kiteray.rank(data, model, **settings)
        needed, _ = sum(map(int, tally.read_text().split())), tally.unlink()
        shutil.rmtree(os.environ["KITERAY_HOME"])
        stormy = kiteray.rank(data, model, observer=Saboteur(), **settings)
    assert not faults and needed == calm.work.images_forwarded == 15 * SHARD
    assert values_of(stormy) == pytest.approx(values_of(calm), abs=1e-6)
    assert needed <= sum(map(int, tally.read_text().split())) <= needed + 3 * SHARD


def test_two_actors_share_a_gpu_once_the_cluster_has_one(cluster):
    with connected(cluster.address):
        if not any(node.get("GPU") for node in nodes()):
            cluster.add(num_cpus=2, num_gpus=1)
        assert str(plan_layout(nodes(), fixed=False)) == "CUDA, 2 actors with 0.5 GPU and 1 core each"
