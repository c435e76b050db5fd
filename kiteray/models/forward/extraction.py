"""The optimised forward pass, from pixels to features. It needs no Ray."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext

import numpy as np
import torch
from torch import Tensor

from kiteray.errors import ModelError
from kiteray.models.backbone import Backbone, normaliser
from kiteray.models.devices import (
    best_precision,
    claim_memory,
    copy_stream,
    exact_convolutions,
    free_memory,
    is_out_of_memory,
    own_depthwise_kernels,
)
from kiteray.models.forward.activations import recording_activations, recording_cuts
from kiteray.models.forward.feature_maps import feature_maps, read_regions
from kiteray.models.forward.optimize import cast_weights, fold_batch_norm, pack_linear_weights, use_layout
from kiteray.models.heartbeat import allowance_for, beat
from kiteray.models.info import CUT, FEATURES, LAYER, PROBABILITIES, MapLayer, Precision
from kiteray.tasks.base import GPU_BATCH

# On a CPU, activations that stay in the cache beat large batches.
PIXELS_PER_BATCH = {"cpu": 8 * 224**2, "cuda": 128 * 224**2, "mps": 32 * 224**2}


def filled(count: int, batch: int, device: str) -> np.ndarray:
    """List the rows to pass through a network for so many images.

    cuDNN can take seconds to plan a network for each new shape, so on CUDA the last row fills up its batch.
    """
    return np.arange(count + -count % batch * (device == "cuda")).clip(max=count - 1)


class Forward:
    """Runs a backbone on batches of pixels. It first rewrites the backbone in place, for speed."""

    def __init__(
        self,
        backbone: Backbone,
        device: str = "cpu",
        precision: Precision = "fp32",
        batch_size: int | None = None,
        maps: Sequence[MapLayer] = (),
    ) -> None:
        self._maps = maps
        self._backbone, self._device, self._mixed = backbone, device, precision == "bf16"
        preprocessing = backbone.preprocessing
        fitting = max(1, PIXELS_PER_BATCH[device] // preprocessing.geometry.size**2)
        self.batch_size = batch_size or (min(fitting, GPU_BATCH) if device == "cuda" else fitting)
        self._allowance = allowance_for(backbone.net, self.batch_size, preprocessing.geometry.size, device)
        self._normalise = normaliser(preprocessing, device)
        with torch.no_grad():
            fold_batch_norm(backbone)
        if self._mixed:
            cast_weights(backbone.net, torch.bfloat16)
        claim_memory(lambda: backbone.net.to(device), device)
        self.weight_bytes = sum(tensor.nbytes for tensor in backbone.net.parameters())
        if self._mixed and device == "cpu" and best_precision(device) == "bf16":
            self.weight_bytes += pack_linear_weights(backbone.net)
        self._use_layout(torch.channels_last)

    def __call__(
        self, pixels: np.ndarray, outputs: Sequence[str] = (FEATURES,), regions: np.ndarray | None = None
    ) -> dict[str, np.ndarray]:
        """Compute the named outputs, each n × width in float32, from n × size × size × 3 bytes.

        Given each image's `regions`, the features are those of `read_regions`.
        """
        while True:
            rows = filled(len(pixels), min(self.batch_size, GPU_BATCH), self._device)
            try:
                results = self._pass(pixels, rows, outputs, regions)
                break
            except RuntimeError as error:
                if is_out_of_memory(error):
                    if self.batch_size == 1:
                        raise ModelError("it runs out of memory on a single image; try a lower --resolution") from error
                    self.batch_size = max(1, min(self.batch_size, len(rows)) // 2)
                elif self._layout == torch.contiguous_format:
                    raise
                else:
                    self._use_layout(torch.contiguous_format)  # code that calls .view cannot take channels-last
            free_memory(self._device)
        if not all(np.isfinite(rows).all() for rows in results.values()):
            raise ModelError("its features hold NaN or infinity")
        return results

    def _use_layout(self, layout: torch.memory_format) -> None:
        self._layout = layout
        use_layout(self._backbone.net, layout)

    @torch.inference_mode()
    def _pass(
        self, pixels: np.ndarray, rows: np.ndarray, outputs: Sequence[str], regions: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        with (
            nullcontext() if self._mixed else exact_convolutions(),
            own_depthwise_kernels(self._backbone.net) if self._device == "cuda" else nullcontext(),
            torch.autocast(self._device, torch.bfloat16, enabled=self._mixed),
        ):
            batches = map(self._normalised, self._batches(pixels, rows))
            if regions is None:
                parts = [self._outputs(batch, outputs) for batch in batches]
            else:
                corners = torch.tensor(regions[rows], device=self._device).split(self.batch_size)
                maps = (feature_maps(self._backbone, self._maps, batch) for batch in batches)
                parts = [{FEATURES: read_regions(*pair)} for pair in zip(maps, corners, strict=True)]
        return {name: torch.cat([part[name] for part in parts])[: len(pixels)].cpu().numpy() for name in outputs}

    def _batches(self, pixels: np.ndarray, rows: np.ndarray) -> Iterator[Tensor]:
        copies = copy_stream() if self._device == "cuda" else None
        for own in np.split(rows, range(self.batch_size, len(rows), self.batch_size)):
            beat(self._allowance)
            batch = torch.empty((len(own), *pixels.shape[1:]), dtype=torch.uint8, pin_memory=copies is not None)
            np.take(pixels, own, axis=0, out=batch.numpy(), mode="clip")  # the default mode copies twice
            if copies is not None:
                # Nothing here waits for the GPU, so this copy runs beside the previous batch's kernels.
                with torch.cuda.stream(copies):
                    batch = batch.to("cuda", non_blocking=True)
                torch.cuda.current_stream().wait_stream(copies)
                batch.record_stream(torch.cuda.current_stream())
            yield batch.to(self._device)

    def _normalised(self, batch: Tensor) -> Tensor:
        return self._normalise(batch).contiguous(memory_format=self._layout)

    def _outputs(self, batch: Tensor, outputs: Sequence[str]) -> dict[str, Tensor]:
        net, found = self._backbone.net, dict[str, Tensor]()
        cuts = [name.removeprefix(CUT) for name in outputs if name.startswith(CUT)]
        with ExitStack() as stack:
            stack.enter_context(recording_cuts(net, cuts, len(batch), found))
            if any(name.startswith(LAYER) for name in outputs):
                stack.enter_context(recording_activations(net, len(batch), found))
            features, logits = self._backbone.run(net, batch)
        found[FEATURES] = features.to(torch.float32, copy=True)  # a view would keep every token alive
        if PROBABILITIES in outputs and logits:
            found[PROBABILITIES] = logits().float().softmax(dim=1)
        return found
