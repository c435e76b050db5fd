"""Rebuild kiteray/models/catalogue/checkpoints.csv from the installed libraries and timm's published results.

python benchmarks/catalogue/build.py FOLDER

FOLDER holds timm_imagenet.parquet, timm_speed_cpu_i7.csv and timm_speed_rtx4090.csv, which are the tables under
results/ in huggingface/pytorch-image-models (Apache-2.0, by Ross Wightman). No weights are downloaded.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from torchvision import models

from kiteray.models.backbone import last_linear
from kiteray.models.catalogue import entries
from kiteray.models.catalogue.pretraining import pretraining_in, prior_of
from kiteray.models.checkpoints.weights import SkipRandomInit
from kiteray.models.loaders.torchvision_models import options_for

LEAST_PUBLISHED_GFLOPS = 0.2  # they have two decimals
# timm keeps many lines of work in one module. These words of a checkpoint's name tell them apart.
FAMILIES = "dinov2|dinov3|siglip|eva02|^eva|_pe_|aimv2|clip|efficientnetv2|mobilenetv4|convnextv2|resnext"
APACHE, MIT = "apache-2.0", "mit"
# The usual checkpoints of the other libraries: timm's copy of each, its card's licence, and any other input size.
COPIES = {
    "hf:facebook/dinov2-small": ("vit_small_patch14_dinov2.lvd142m", APACHE, 224),
    "hf:facebook/dinov2-base": ("vit_base_patch14_dinov2.lvd142m", APACHE, 224),
    "hf:facebook/dinov2-large": ("vit_large_patch14_dinov2.lvd142m", APACHE, 224),
    "hf:google/vit-base-patch16-224": ("vit_base_patch16_224.orig_in21k_ft_in1k", APACHE, None),
    "hf:google/vit-base-patch16-224-in21k": ("vit_base_patch16_224.orig_in21k", APACHE, None),
    "hf:google/siglip-base-patch16-224": ("vit_base_patch16_siglip_224.webli", APACHE, None),
    "hf:google/siglip2-base-patch16-224": ("vit_base_patch16_siglip_224.v2_webli", APACHE, None),
    "hf:microsoft/resnet-50": ("resnet50.a1_in1k", APACHE, None),
    "hf:microsoft/swin-tiny-patch4-window7-224": ("swin_tiny_patch4_window7_224.ms_in1k", APACHE, None),
    "hf:microsoft/beit-base-patch16-224": ("beit_base_patch16_224.in22k_ft_in22k_in1k", APACHE, None),
    "hf:facebook/convnext-tiny-224": ("convnext_tiny.fb_in1k", APACHE, None),
    "hf:facebook/deit-base-patch16-224": ("deit_base_patch16_224.fb_in1k", APACHE, None),
    "hf:openai/clip-vit-base-patch32": ("vit_base_patch32_clip_224.openai", None, None),
    "hf:openai/clip-vit-base-patch16": ("vit_base_patch16_clip_224.openai", None, None),
    "open_clip:laion/CLIP-ViT-B-32-laion2B-s34B-b79K": ("vit_base_patch32_clip_224.laion2b", MIT, None),
    "open_clip:laion/CLIP-ViT-B-16-laion2B-s34B-b88K": ("vit_base_patch16_clip_224.laion2b", MIT, None),
    "open_clip:laion/CLIP-ViT-L-14-laion2B-s32B-b82K": ("vit_large_patch14_clip_224.laion2b", MIT, None),
}


def without_memory(build):
    """Build a network with no memory for its weights, or really if its constructor needs their values."""
    try:
        with torch.device("meta"), SkipRandomInit():
            return build()
    except (RuntimeError, NotImplementedError):
        with SkipRandomInit():
            return build()


def parameters_in(net: torch.nn.Module) -> int:
    return sum(each.numel() for each in net.parameters())


@cache
def architecture(name: str) -> tuple[int, int]:
    """Count the parameters of a timm architecture without its classifier, and the width of its features."""
    net = without_memory(lambda: timm.create_model(name, num_classes=0))
    return parameters_in(net), getattr(net, "head_hidden_size", net.num_features)


@cache
@torch.no_grad()
def counted_gflops(name: str, size: int, is_fixed: bool) -> float:
    net = without_memory(lambda: timm.create_model(name, num_classes=0, **({"img_size": size} if is_fixed else {})))
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        net.eval().requires_grad_(False)(torch.zeros(1, 3, size, size, device=next(net.parameters()).device))
    return counter.get_total_flops() / 2e9


def nearest(table: pd.DataFrame, model: str, column: str, size: int) -> pd.Series | None:
    rows = table[table.model == model]
    return rows.iloc[(rows[column] - size).abs().argmin()] if len(rows) else None


def family_of(name: str) -> str:
    word = re.search(FAMILIES, name)
    return word[0].strip("_") if word else timm.model_entrypoint(name.partition(".")[0]).__module__.rpartition(".")[2]


def timm_row(name: str, published: dict[str, pd.DataFrame], size: int | None = None) -> dict:
    config, (own, _, tag) = timm.get_pretrained_cfg(name), name.partition(".")
    size, (parameters, width) = size or config.input_size[-1], architecture(own)
    cpu, gpu = (nearest(published[kind], own, "infer_img_size", size) for kind in ("cpu", "gpu"))
    known = next((each for each in (gpu, cpu) if each is not None and each.infer_gmacs >= LEAST_PUBLISHED_GFLOPS), None)
    if known is not None and known.infer_img_size == size:
        gflops = known.infer_gmacs
    else:
        gflops = counted_gflops(
            own, size, config.fixed_input_size and size != timm.get_pretrained_cfg(own).input_size[-1]
        )
    quality = nearest(published["imagenet"], name, "img_size", size)
    return {
        "model": f"timm:{name}",
        "family": family_of(name),
        "parameters": parameters,
        "gflops": gflops,
        "input_size": size,
        "download_bytes": 4 * (parameters + (width + 1) * config.num_classes),
        "repository": config.hf_hub_id,
        "licence": None if config.license == "unknown" else config.license,
        **(found._asdict() if (found := pretraining_in(tag)) else {}),
        "imagenet_top1": None if quality is None else quality.top1,
    } | {
        f"{kind}_images_per_second": row.infer_samples_per_sec
        for kind, row in (("cpu", cpu), ("gpu", gpu))
        if row is not None and row.infer_img_size == size
    }


def timm_rows(published: dict[str, pd.DataFrame]) -> Iterator[dict]:
    for name in timm.list_pretrained():
        config = timm.get_pretrained_cfg(name)
        if config.hf_hub_id and config.input_size[0] == 3 and config.input_size[1] == config.input_size[2]:
            try:
                yield timm_row(name, published)
            except Exception as error:  # such a model is measured when it is named
                print(f"left out {name}: {error!r:.100}", file=sys.stderr)
    for model, (copy, licence, size) in COPIES.items():
        row = timm_row(copy, published, size) | {
            "model": model,
            "licence": licence,
            "repository": model.partition(":")[2],
        }
        has_text_tower = row["supervision"] == "captions"
        yield row | {"download_bytes": row["download_bytes"] + 500_000_000 * has_text_tower}


def torchvision_rows() -> Iterator[dict]:
    for name in models.list_models(models):
        for weights in models.get_model_weights(name):
            size, meta = weights.transforms().crop_size[0], weights.meta
            net = without_memory(lambda: models.get_model(name, **options_for(name, size)))  # noqa: B023
            classifier = net.get_submodule(last_linear(net) or "classifier")
            if "FEATURES" not in weights.name:
                yield {
                    "model": f"torchvision:{name}.{weights.name}",
                    "family": re.search(FAMILIES + r"|[a-z]+?net|[a-z]+", name.replace("wide_", ""))[0],
                    "parameters": parameters_in(net) - parameters_in(classifier),
                    "gflops": meta["_ops"],
                    "input_size": size,
                    "download_bytes": int(meta["_file_size"] * 2**20),
                    "licence": "cc-by-nc-4.0" if "SWAG" in weights.name else "bsd-3-clause",
                    **pretraining_in(weights.name)._asdict(),
                    "imagenet_top1": meta["_metrics"]["ImageNet-1K"]["acc@1"],
                }


def top1_leads(table: pd.DataFrame) -> pd.Series:
    """Give each accuracy less what a curve through all of them expects of its size, its input and its pretraining."""
    size, data = np.log(table.parameters), table.images.map(lambda images: prior_of(images, 1), na_action="ignore")
    terms = np.column_stack([size**0, size, size**2, size**3, np.log(table.input_size), data.fillna(data.min())])
    known = table.imagenet_top1.notna()
    return table.imagenet_top1 - terms @ np.linalg.lstsq(terms[known], table.imagenet_top1[known])[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    results = {
        "imagenet": pd.read_parquet(folder / "timm_imagenet.parquet"),
        "cpu": pd.read_csv(folder / "timm_speed_cpu_i7.csv"),
        "gpu": pd.read_csv(folder / "timm_speed_rtx4090.csv"),
    }
    table = pd.DataFrame([*timm_rows(results), *torchvision_rows()])
    table = table.assign(top1_lead=top1_leads(table).round(1)).astype({"images": "Int64"})
    table = table[list(entries.CatalogueEntry.model_fields)]
    table.to_csv(Path(entries.__file__).with_name("checkpoints.csv"), index=False, float_format="%.5g")
    print(f"{len(table):,} checkpoints")
