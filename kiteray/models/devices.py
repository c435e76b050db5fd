"""Finding a GPU that torch can really use, and looking after its memory."""

import gc
from functools import cache

import torch
from torch import nn

from kiteray.errors import DeviceError, one_line
from kiteray.models.info import Precision

GPU_KINDS = ("cuda", "mps")


def has_gpu() -> bool:
    return torch.cuda.is_available() or torch.backends.mps.is_available()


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


def is_out_of_memory(error: BaseException) -> bool:
    # The CPU's allocator and Apple's have no exception of their own.
    in_words = isinstance(error, RuntimeError) and any(
        words in str(error) for words in ("allocate memory", "MPS backend out of memory")
    )
    return in_words or isinstance(error, MemoryError | torch.OutOfMemoryError)


def free_memory(device: str) -> None:
    """Give back the GPU memory of tensors that are no longer used, since another actor shares the card."""
    if device != "cpu":
        gc.collect()  # hooks and tracebacks hold networks in cycles
        torch.get_device_module(device).empty_cache()


@cache
def copy_stream() -> torch.cuda.Stream:
    """The process's one stream for copies to its GPU. torch keeps a separate pool of memory for each stream."""
    return torch.cuda.Stream()
