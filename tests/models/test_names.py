import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import timm
from huggingface_hub import constants

import kiteray
from kiteray.models import hub
from kiteray.models.zoos import ZOOS, choose_models


def names(models, zoos=()):
    return [source.name for source in choose_models(models, zoos)]


def test_bare_names_get_their_prefix_and_repeats_count_once():
    given = ["resnet18.a1_in1k", "timm:resnet18.a1_in1k", "facebook/dinov2-small", "resnet50@runs/best.pt"]
    assert names(given) == ["timm:resnet18.a1_in1k", "hf:facebook/dinov2-small", "timm:resnet50@runs/best.pt"]
    assert names(None) == list(ZOOS["starter"])


def test_a_zoo_file_with_comments_and_wildcards(tmp_path):
    (tmp_path / "zoo.txt").write_bytes(b"\xef\xbb\xbf# ours\r\nresnet18.a[12]_in1k  # two\r\n\r\n hf:owner/name\r\n")
    assert names(None, [str(tmp_path / "zoo.txt")]) == [
        "timm:resnet18.a1_in1k",
        "timm:resnet18.a2_in1k",
        "hf:owner/name",
    ]


@pytest.mark.parametrize(
    ("models", "zoos", "message"),
    [
        ("tim:resnet18", [], "did you mean timm"),
        ("best.pt", [], "needs its architecture"),
        ("python:nets", [], "package.module:factory"),
        ("nothing*", [], "no pretrained timm model matches"),
        (None, ["mobil"], "did you mean mobile"),
        (None, ["absent.txt"], "cannot read the zoo file"),
        ([], [], "empty"),
    ],
)
def test_bad_names_are_refused(models, zoos, message):
    with pytest.raises(kiteray.InputError, match=message):
        choose_models(models, zoos)


def test_every_zoo_names_weights_that_its_library_knows():
    from kiteray.models.describe import facts_of

    for source in choose_models(None, list(ZOOS)):
        assert source.loader != "timm" or timm.is_model_pretrained(source.reference)
    assert all(facts_of(source, None).parameters < 10e6 for source in choose_models(None, ["mobile"]))


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("resnet18.a1_in1kk", "did you mean resnet18.a1_in1k"),
        ("resnte50", "did you mean resnet50"),
        ("torchvision:resnet50.IMAGENET_V2", "did you mean IMAGENET1K_V2"),
        ("torchvision:alexnt", "did you mean alexnet"),
        ("hf:./absent", "there is no folder"),
        ("resnet18@absent.pt", "there is no weights file"),
        ("python:absent_module:make", "cannot import the factory"),
    ],
)
def test_a_model_that_cannot_be_had_says_why(name, hint):
    [listed] = kiteray.list_models(name)
    assert hint in listed.problem and not listed.at_hand


def test_limits_filter_the_list_of_models(tiny_cnn, tiny_vit):
    assert [
        (model.model, model.at_hand) for model in kiteray.list_models([tiny_cnn, tiny_vit], max_params=200_000)
    ] == [(tiny_vit, True)]


@pytest.fixture
def mock_hub(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            gated = self.path.startswith("/owner/gated")
            self.send_response(403 if gated else 404)
            self.send_header("X-Error-Code", "GatedRepo" if gated else "RepoNotFound")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url)
        monkeypatch.setattr(hub, "_offline_until", 0)
        yield server
        server.shutdown()


def test_the_hubs_refusals_say_what_to_do(mock_hub):
    gated, misspelt = kiteray.list_models(["owner/gated", "facebook/dinov2-smal"])
    assert "accept its terms at https://huggingface.co/owner/gated" in gated.problem
    assert "did you mean hf:facebook/dinov2-small" in misspelt.problem


def test_a_hub_that_does_not_answer_is_waited_for_once(mock_hub, monkeypatch):
    mock_hub.shutdown()
    monkeypatch.setattr(hub, "TIMEOUT_SECONDS", 0.1)
    [first] = kiteray.list_models("owner/first")
    monkeypatch.setattr(hub, "get_hf_file_metadata", lambda *_, **__: pytest.fail("asked again"))
    [second] = kiteray.list_models("owner/second")
    assert first.problem == second.problem and "cannot be reached" in first.problem
