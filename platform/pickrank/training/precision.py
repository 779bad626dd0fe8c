"""Mixed precision: bf16 matrix products over fp32 weights."""

import torch


def autocast(precision: str, device: torch.device) -> torch.autocast:
    """Returns the context for a recipe's `precision`. "auto" is bf16 where the device has it."""
    enabled = precision == "bf16" or (precision == "auto" and has_bf16(device))
    return torch.autocast(device.type, torch.bfloat16, enabled, cache_enabled=False)


def has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    cpu = torch.cpu.get_capabilities()
    has_instructions = cpu.get("avx512_bf16") or cpu.get("amx_bf16")
    return bool(has_instructions and torch.backends.mkldnn.is_available())
