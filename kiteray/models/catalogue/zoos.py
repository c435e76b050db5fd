"""From names, wildcards, zoos and modules to the list of models that a run considers."""

import fnmatch
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kiteray.errors import InputError, unknown
from kiteray.models.catalogue.entries import catalogue
from kiteray.models.catalogue.names import ModelSource, module_source, parse_name
from kiteray.settings import CATALOGUE

ZOOS = {
    # The two that did best on most targets once trained, and a small CNN for short budgets and tight limits.
    "default": (
        "timm:convnext_tiny.fb_in22k_ft_in1k",
        "hf:facebook/dinov2-small",
        "timm:efficientnet_b0.ra_in1k",
    ),
    "starter": (
        "timm:resnet18.a1_in1k",
        "timm:resnet50.a1_in1k",
        "hf:facebook/dinov2-small",
        "hf:google/vit-base-patch16-224",
    ),
    # Under 10 million parameters, one or two from each family built for phones.
    "mobile": (
        "timm:mobilenetv3_small_100.lamb_in1k",
        "timm:mobilenetv3_large_100.miil_in21k_ft_in1k",
        "timm:mobilenetv4_conv_medium.e500_r224_in1k",
        "timm:efficientnet_b0.ra_in1k",
        "timm:convnextv2_femto.fcmae_ft_in1k",
        "timm:regnety_008.pycls_in1k",
        "timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k",
        "timm:tiny_vit_5m_224.dist_in22k_ft_in1k",
    ),
    # Each kind of large-scale pretraining: labels, self-distillation, masking and captions.
    "modern": (
        "timm:convnext_base.fb_in22k_ft_in1k",
        "timm:tf_efficientnetv2_s.in21k_ft_in1k",
        "timm:swin_base_patch4_window7_224.ms_in22k_ft_in1k",
        "timm:deit3_base_patch16_224.fb_in22k_ft_in1k",
        "timm:beitv2_base_patch16_224.in1k_ft_in22k",
        "hf:facebook/dinov2-base",
        "timm:vit_base_patch16_clip_224.laion2b",
        "timm:vit_base_patch16_siglip_224.v2_webli",
    ),
    # The architectures of Kite's benchmark.
    "classic": (
        "torchvision:alexnet.IMAGENET1K_V1",
        "torchvision:googlenet.IMAGENET1K_V1",
        "torchvision:resnet18.IMAGENET1K_V1",
        "torchvision:resnet50.IMAGENET1K_V1",
    ),
}
SMALLER_DEFAULTS = ("timm:mobilenetv3_large_100.ra_in1k", "timm:mobilenetv3_small_100.lamb_in1k")
# Masks and boxes need many steps at many pixels, so a small network often ends best in the same time.
DEFAULTS_FOR_MAPS = (ZOOS["default"][0], "timm:efficientnet_b0.ra_in1k", SMALLER_DEFAULTS[1])
# On photographs the first, frozen or briefly trained, can beat a smaller model that trains for as long.
LARGER_DEFAULTS = ("hf:facebook/dinov2-base", "hf:google/vit-base-patch16-224")
AUDIT_MODEL = "hf:facebook/dinov2-small"  # it is in the default zoo, so a ranking has cached some of its features


def choose_models(models: Any, zoos: Sequence[str] = ()) -> list[ModelSource]:
    """List the distinct models that `models` and `zoos` name, or the default zoo if neither names any.

    `models` is None, a name, a module, a list of these, or a mapping whose values are names or modules.
    """
    named = list(_sources(models))
    if not named and not zoos:
        if models is not None:
            raise InputError("the list of models is empty")
        zoos = ["default"]
    chosen = [*named, *(source for zoo in zoos for source in _zoo(zoo))]
    distinct: dict[str, ModelSource] = {}
    for source in chosen:
        distinct[source.name] = distinct.get(source.name, source) if source.is_from_catalogue else source
    return list(distinct.values())


def choose_one(model: Any) -> ModelSource:
    """Resolve a name or a module that must stand for exactly one model."""
    [source, *more] = choose_models([model])
    if more:
        raise InputError(f"{model} matches {len(more) + 1} models, and one is needed")
    return source


def _sources(models: Any) -> Iterator[ModelSource]:
    if isinstance(models, Mapping):
        for key, model in models.items():
            # A name stays as it is, since `verify` and a saved winner find the model by it.
            yield from _named(model) if isinstance(model, str | Path) else [module_source(model, key)]
    elif models is not None:
        is_one = isinstance(models, str) or hasattr(models, "state_dict") or not isinstance(models, Iterable)
        seen = Counter[str]()
        for model in [models] if is_one else models:
            if isinstance(model, str | Path):
                yield from _named(model)
            elif isinstance(model, Mapping):
                yield from _sources(model)
            else:
                seen[kind := type(model).__name__] += 1
                yield module_source(model, kind if seen[kind] == 1 else f"{kind}-{seen[kind]}")


def _named(model: str | Path) -> list[ModelSource]:
    if isinstance(model, Path) and model.is_dir():
        prefix = "open_clip" if (model / "open_clip_config.json").exists() else "hf"
        return [parse_name(f"{prefix}:{model.absolute()}")]
    return _expand(parse_name(str(model)))


def _expand(source: ModelSource) -> list[ModelSource]:
    if source.path or source.is_code or not set("*?[") & set(source.reference):
        return [source]
    # As in timm, a pattern without a tag stands for all tags.
    pattern = f"{source.loader}:{source.reference}" + ".*" * ("." not in source.reference)
    matches = {*fnmatch.filter(catalogue(), pattern), *fnmatch.filter(catalogue(), source.name)}
    if not matches and source.loader == "timm":
        import timm  # it may be newer than the catalogue

        matches = {f"timm:{name}" for name in timm.list_models(source.reference, pretrained=True)}
    if not matches:
        raise InputError(f"no pretrained {source.loader} model matches {source.reference!r}")
    return list(map(from_catalogue, sorted(matches)))


def from_catalogue(name: str) -> ModelSource:
    source = parse_name(name)
    if source.is_code:
        raise InputError(f"the catalogue names {name}, and a file never chooses code to run")
    return replace(source, is_from_catalogue=True)


def _zoo(zoo: str) -> list[ModelSource]:
    if zoo == CATALOGUE:
        return list(map(from_catalogue, catalogue()))
    if zoo in ZOOS:
        return [parse_name(name) for name in ZOOS[zoo]]
    path = Path(zoo).expanduser()
    if not (path.suffix or path.is_file()):
        raise unknown("zoo", zoo, [*ZOOS, CATALOGUE])
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"cannot read the zoo file {zoo} as UTF-8 text: {error}") from error
    sources = []
    for number, line in enumerate(lines, 1):
        if name := f" {line.expandtabs()}".partition(" #")[0].strip():
            try:
                sources += _expand(parse_name(name))
            except InputError as error:
                raise InputError(f"{zoo}, line {number}: {error}") from error
    if not sources:
        raise InputError(f"the zoo file {zoo} names no model; write one on each line")
    return sources
