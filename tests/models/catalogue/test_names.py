import pytest
import timm

import kiteray
from kiteray.models.catalogue.zoos import ZOOS, choose_models


def names(models, zoos=()):
    return [source.name for source in choose_models(models, zoos)]


def test_bare_names_get_their_prefix_and_repeats_count_once():
    given = ["resnet18.a1_in1k", "timm:resnet18.a1_in1k", "facebook/dinov2-small", "resnet50@runs/best.pt"]
    assert names(given) == ["timm:resnet18.a1_in1k", "hf:facebook/dinov2-small", "timm:resnet50@runs/best.pt"]
    assert names(None) == list(ZOOS["default"])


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
