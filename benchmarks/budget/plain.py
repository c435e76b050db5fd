"""The script that `select` has to beat: ConvNeXt-T, fine-tuned on every image for as long as the clock allows.

It shares no code with kiteray. The budget counts from its start, and predicting the test folder is not part of it.

python benchmarks/budget/plain.py TRAIN_FOLDER TEST_FOLDER SECONDS PIXELS
"""

import time

STARTED = time.monotonic()

import json  # noqa: E402
import math  # noqa: E402
import sys  # noqa: E402

import timm.optim  # noqa: E402
import torch  # noqa: E402
from torchvision.datasets import ImageFolder  # noqa: E402
from torchvision.transforms import v2  # noqa: E402

CHECKPOINT, RATE, LAYER_DECAY, BATCH, WARM_UP = "convnext_tiny.fb_in22k_ft_in1k", 3e-4, 0.9, 32, 0.1


def read(folder: str, size: int, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    images = ImageFolder(folder, v2.Compose([v2.Resize((size, size), v2.InterpolationMode.BICUBIC), v2.PILToTensor()]))
    return torch.stack([image for image, _ in images]).to(device), torch.tensor(images.targets, device=device)


def main(train: str, test: str, seconds: float, size: int) -> dict:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    images, labels = read(train, size, device)
    net = timm.create_model(CHECKPOINT, pretrained=True, num_classes=int(labels.max()) + 1)
    net.to(device, memory_format=torch.channels_last)
    optimiser = timm.optim.create_optimizer_v2(net, "adamw", RATE, 0.05, layer_decay=LAYER_DECAY, fused=True)
    normalise = v2.Normalize(net.pretrained_cfg["mean"], net.pretrained_cfg["std"])
    shift = v2.RandomCrop(size, padding=size // 16, padding_mode="edge")  # a flip would change a sign or a letter
    has_bfloat16 = device == "cuda" or bool(torch.cpu.get_capabilities().get("avx512_bf16"))

    def logits(batch: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=has_bfloat16):
            return net(normalise(batch / 255).contiguous(memory_format=torch.channels_last)).float()

    def batches():
        while True:
            yield from torch.randperm(len(labels), device=device).split(BATCH * (2 if device == "cuda" else 1))

    first, seen = time.monotonic(), 0
    for rows in batches():
        if (done := (time.monotonic() - first) / (STARTED + seconds - first)) >= 1:
            break
        share = done / WARM_UP if done < WARM_UP else (1 + math.cos(math.pi * (done - WARM_UP) / (1 - WARM_UP))) / 2
        for group in optimiser.param_groups:
            group["lr"] = RATE * share * group["lr_scale"]
        batch = torch.cat([shift(few) for few in images[rows].split(len(rows) if device == "cuda" else 1)])
        torch.nn.functional.cross_entropy(logits(batch), labels[rows], label_smoothing=0.1).backward()
        optimiser.step()
        optimiser.zero_grad()
        seen += len(rows)
    taken, epochs = time.monotonic() - STARTED, seen / len(labels)

    net.eval()
    images, labels = read(test, size, device)
    with torch.no_grad():
        right = torch.cat([logits(batch).argmax(dim=1) for batch in images.split(BATCH)]) == labels
    return {"accuracy": 100 * right.float().mean().item(), "seconds": taken, "choice": f"{epochs:.1f} epochs"}


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], sys.argv[2], float(sys.argv[3]), int(sys.argv[4]))))
