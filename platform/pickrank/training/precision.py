"""Getting the most from the machine: mixed precision, and an allocator that reuses memory."""

import ctypes
import platform

import torch

from pickrank.nn.padded_linear import has_onednn_bf16

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Lets glibc keep 256 MiB. It would return each step's tensors, and fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)


def autocast(precision: str, device: torch.device) -> torch.autocast:
    """bf16 matmuls over fp32 weights, for "bf16", and for "auto" if the device has bf16."""
    enabled = precision == "bf16" or (precision == "auto" and has_bf16(device))
    return torch.autocast(device.type, torch.bfloat16, enabled, cache_enabled=False)


def has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return has_onednn_bf16()
