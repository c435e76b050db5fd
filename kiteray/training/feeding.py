"""Bringing batches of pixels to the device while it works on the batch before."""

from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from kiteray.data.images.pixel_file import Pixels


def fetch_ahead(pixels: Pixels, batches: Iterable[np.ndarray], device: str) -> Generator[Tensor, None, None]:
    """Yield the images of each batch of rows. A thread reads the next batch meanwhile, and no copy is waited for."""

    def read(rows: np.ndarray) -> Tensor:
        images = torch.from_numpy(pixels[rows])
        return images.pin_memory() if device == "cuda" else images

    with ThreadPoolExecutor(1, "kiteray-reader") as reader:
        pending: list[Future[Tensor]] = []
        for rows in batches:
            pending.append(reader.submit(read, rows))
            if len(pending) > 1:
                yield pending.pop(0).result().to(device, non_blocking=device == "cuda")
        yield from (each.result().to(device) for each in pending)
