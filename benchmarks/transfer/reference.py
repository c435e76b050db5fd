"""Add to reference.csv what three plain recipes reach: a head alone, a gentle fine-tuning and an ordinary one.

kiteray supplies the images and the pretrained network. The training here shares no code with it. The recipe that
does best on the validation images is tested.

python benchmarks/transfer/reference.py [--target NAME]... [--model NAME]... [--seed N]
"""

import argparse
import copy
import warnings

import torch
from recipe import EPOCHS, POOLS, TARGETS, append, lacking, target_path
from sklearn.linear_model import LogisticRegression
from torch import nn
from torchvision.transforms import v2

import kiteray
from kiteray.data.holding_out import draw_holdout
from kiteray.pipeline.opening import open_target
from kiteray.settings import VerifySettings

BATCH = 32
RATES = {  # gentle and ordinary; a network without batch norm has no ordinary recipe
    "resnet18": (3e-4, 3e-3),
    "resnet50": (3e-4, 3e-3),
    "detr-resnet50": (5e-5, 5e-4),  # its weights are a tenth the size of the other ResNets'
    "efficientnet-b0": (1e-4, 2e-3),
    "mobilenetv3-small": (1e-4, 5e-4),
    "convnext-tiny": (1e-4, None),
    "dinov2-small": (1e-5, None),
    "vit-base": (3e-5, None),
}
HAS_BFLOAT16 = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def features(model: nn.Module, images: torch.Tensor) -> torch.Tensor:
    with torch.autocast("cpu", torch.bfloat16, enabled=HAS_BFLOAT16):
        return model.features(images.contiguous(memory_format=torch.channels_last)).float()


@torch.no_grad()
def all_features(model: nn.Module, images: torch.Tensor) -> torch.Tensor:
    return torch.cat([features(model.eval(), batch) for batch in images.split(BATCH)])


def accuracy(head: nn.Module, rows: torch.Tensor, labels: torch.Tensor) -> float:
    return 100 * (head(rows).argmax(dim=1) == labels).float().mean().item()


def logistic_head(rows: list[torch.Tensor], labels: list[torch.Tensor]) -> nn.Linear:
    mean, deviation, heads = rows[0].mean(dim=0), (rows[0] - rows[0].mean(dim=0)).std(), []
    for inverse_penalty in (0.003, 0.03, 0.3, 3):
        with warnings.catch_warnings(action="ignore"):
            fitted = LogisticRegression(C=inverse_penalty, max_iter=300).fit((rows[0] - mean) / deviation, labels[0])
        head = nn.Linear(*fitted.coef_.shape[::-1])
        head.weight.data = torch.tensor(fitted.coef_).float() / deviation
        head.bias.data = torch.tensor(fitted.intercept_).float() - head.weight.data @ mean
        heads.append(head)
    return max(heads, key=lambda head: accuracy(head, rows[1], labels[1]))


def with_live_norms(model: nn.Module) -> nn.Module:
    """DETR ships its batch norms as constants."""
    for name, module in list(model.named_modules()):
        if "FrozenBatchNorm" in type(module).__name__:
            model.set_submodule(name, norm := nn.BatchNorm2d(len(module.weight)))
            norm.load_state_dict(module.state_dict(), strict=False)
    return model.train()


def train(model: nn.Module, head: nn.Module, rate: float, images: torch.Tensor, labels: torch.Tensor) -> None:
    parameters, steps = [*model.parameters(), *head.parameters()], round(EPOCHS * len(images) / BATCH)
    optimiser = torch.optim.AdamW(parameters, rate, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=steps, pct_start=0.2)
    crop = v2.RandomResizedCrop(images.shape[-1], scale=(0.7, 1))
    order = torch.cat([torch.randperm(len(images)) for _ in range(EPOCHS + 1)])
    for rows in order.split(BATCH)[:steps]:
        batch = torch.stack([crop(image) for image in images[rows]])
        nn.functional.cross_entropy(head(features(model, batch)), labels[rows]).backward()
        nn.utils.clip_grad_norm_(parameters, 1)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()


def results(target: str, model: str, resolution: int, seed: int) -> list[dict]:
    torch.manual_seed(seed)
    settings, (gentle, ordinary) = VerifySettings(), RATES[model]
    holdout = draw_holdout(open_target(target_path(target), settings), (), settings.max_images, seed)
    pretrained = kiteray.load_model(POOLS["families"].models[model], 2, resolution=resolution)
    pretrained.to(memory_format=torch.channels_last)
    images = [pretrained.preprocess(list(part.files.values())) for part in holdout.parts]
    labels = [torch.tensor(part.labels) for part in holdout.parts]
    rows = [all_features(pretrained, part) for part in images[:2]]
    fitted = logistic_head(rows, labels)
    runs = {"head": (pretrained, fitted), "gentle": (copy.deepcopy(pretrained).eval(), copy.deepcopy(fitted))}
    if ordinary:
        new = nn.Linear(fitted.in_features, fitted.out_features)
        runs["ordinary"] = with_live_norms(copy.deepcopy(pretrained)), new

    def measure(recipe: str, part: int) -> float:
        network, head = runs[recipe]
        return accuracy(head, all_features(network, images[part]), labels[part])

    validation = {"head": accuracy(fitted, rows[1], labels[1])}
    for name, rate in {"gentle": gentle, "ordinary": ordinary}.items():
        if rate:
            train(*runs[name], rate, images[0], labels[0])
            validation[name] = measure(name, 1)
    chosen, precision = max(validation, key=validation.get), "bf16" if HAS_BFLOAT16 else "fp32"
    tested = {chosen: measure(chosen, 2)}
    return [
        {"recipe": name, "validation_accuracy": each, "accuracy": tested.get(name), "precision": precision}
        for name, each in validation.items()
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", action="append", choices=TARGETS)
    parser.add_argument("--model", action="append", choices=RATES)
    parser.add_argument("--resolution", type=int, default=POOLS["families"].resolution)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    cases = [
        {"target": target, "model": model, "resolution": given.resolution, "seed": given.seed}
        for model in given.model or POOLS["families"].models
        for target in given.target or TARGETS
    ]
    for case in lacking("reference.csv", cases):
        append("reference.csv", rows := [case | row for row in results(**case)])
        print(*rows, sep="\n", flush=True)
