"""Mixed precision, where the hardware makes it faster."""

import torch


def autocast(precision: str, device: torch.device) -> torch.autocast:
    """bf16 matmuls over fp32 weights, for "bf16", and for "auto" if the device has bf16."""
    enabled = precision == "bf16" or (precision == "auto" and has_bf16(device))
    return torch.autocast(device.type, torch.bfloat16, enabled, cache_enabled=False)


def has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
