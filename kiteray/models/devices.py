"""Finding a GPU that torch can really use, and looking after its memory."""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

import torch
from torch import nn

from kiteray.errors import DeviceError, InputError, ModelError, one_line
from kiteray.models.info import Precision
from kiteray.progress import Observer

GPU_KINDS = ("cuda", "mps")
# Only torch's own CUDA allocator has an exception for this.
OUT_OF_MEMORY = ("allocate memory", "out of memory", "_STATUS_ALLOC_FAILED")
WAITS_FOR_MEMORY = (0, 1, 3)  # seconds

Result = TypeVar("Result")


def has_gpu() -> bool:
    return torch.cuda.is_available() or torch.backends.mps.is_available()


def choose_device(wanted: str, observer: Observer) -> str:
    """Choose the device of this process. With `auto`, a GPU that torch cannot use is warned of and left alone."""
    if wanted == "cpu" or (wanted == "auto" and not has_gpu()):
        return "cpu"
    try:
        return open_gpu(wanted)
    except DeviceError as error:
        if wanted != "auto":
            problem = f"torch can use no GPU on this machine ({error})"
            raise InputError(f"{problem}; leave out --device {wanted}", "device") from error
        observer.warn(f"torch cannot use the GPU ({error}), so the models run on the CPU.")
        return "cpu"


def open_gpu(wanted: str) -> str:
    """Try the kind of GPU that is `wanted`, or with `auto` the kind that torch was built for, and return its name."""
    built_for = getattr(torch.accelerator.current_accelerator(), "type", None)
    device = built_for if wanted == "auto" else wanted
    if device != built_for or device not in GPU_KINDS:
        missing = "CUDA or MPS" if wanted == "auto" else wanted.upper()
        raise DeviceError(f"torch {torch.__version__} was built without {missing}")
    try_device(device)
    return device


def try_device(device: str) -> None:
    """Run a few kernels, which fail with an old driver, on a card that torch has no code for, and after a fault."""
    try:
        ones = torch.ones(1, 1, 2, 2, device=device)
        (nn.functional.conv2d(ones, ones) @ ones[..., :1, :]).sum().item()
    except Exception as error:  # each back end has its own
        raise DeviceError(one_line(error)) from error


def best_precision(device: str) -> Precision:
    """Choose bfloat16 only where the hardware has it, since emulated it is slower than float32."""
    if device == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    capabilities = torch.cpu.get_capabilities() if device == "cpu" else {}
    return "bf16" if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16") else "fp32"


@contextmanager
def exact_convolutions() -> Iterator[None]:
    """Keep cuDNN from computing float32 convolutions in TF32. torch's older flag raises once this one has been used."""
    settings: Any = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, settings.fp32_precision = settings.fp32_precision, "ieee"
    try:
        yield
    finally:
        settings.fp32_precision = before


@contextmanager
def own_depthwise_kernels(net: nn.Module) -> Iterator[None]:
    """Keep depthwise convolutions from cuDNN, which plans one for longer than torch runs it on thousands of images."""
    cudnn, before = torch.backends.cudnn, torch.backends.cudnn.enabled
    with ExitStack() as stack:
        stack.callback(setattr, cudnn, "enabled", before)
        for layer in net.modules():
            if isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels > 1:
                stack.enter_context(layer.register_forward_pre_hook(lambda *_: setattr(cudnn, "enabled", False)))
                stack.enter_context(layer.register_forward_hook(lambda *_: setattr(cudnn, "enabled", before)))
        yield


def is_out_of_memory(error: BaseException) -> bool:
    in_words = isinstance(error, RuntimeError) and any(words in str(error) for words in OUT_OF_MEMORY)
    return in_words or isinstance(error, MemoryError | torch.OutOfMemoryError)


def claim_memory(work: Callable[[], Result], device: str) -> Result:
    """Do work that needs a fixed amount of memory. If that is lacking, wait for the card's other actor to free some."""
    for seconds in WAITS_FOR_MEMORY:
        time.sleep(seconds)
        try:
            return work()
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
        free_memory(device)
    raise ModelError("its weights do not fit in memory; try fewer --actors, or a smaller model")


def free_memory(device: str) -> None:
    """Give back the GPU memory of tensors that are no longer used, since another actor shares the card."""
    if device != "cpu":
        gc.collect()  # hooks and tracebacks hold networks in cycles
        torch.get_device_module(device).empty_cache()


@cache
def copy_stream() -> torch.cuda.Stream:
    """The process's one stream for copies to its GPU. torch keeps a separate pool of memory for each stream."""
    return torch.cuda.Stream()
