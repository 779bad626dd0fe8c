"""A dense layer over a varying number of rows, on the fastest kernel that this CPU has."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

# oneDNN takes milliseconds to build a kernel for each new shape, and packed lists give a new one
# at every step. So rows are padded to a multiple of this.
_ROW_STEP = 64


def dense(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`. inputs: (M, K), weight: (N, K), bias: (N,). Returns (M, N)."""
    in_bf16 = torch.is_autocast_enabled("cpu")
    if not (inputs.is_cpu and (has_onednn_bf16() if in_bf16 else prefers_onednn())):
        return F.linear(inputs, weight, bias)
    if in_bf16:
        inputs, weight = inputs.bfloat16(), weight.bfloat16()
        bias = None if bias is None else bias.bfloat16()
    elif len(inputs) < _ROW_STEP or inputs.dtype != torch.float32:
        return F.linear(inputs, weight, bias)
    outputs: Tensor = _PaddedLinear.apply(inputs, weight, bias)  # type: ignore[no-untyped-call]
    return outputs


@cache
def prefers_onednn() -> bool:
    """For fp32 torch uses MKL, which leaves AVX-512 unused on AMD. oneDNN is twice as fast."""
    cpu = torch.cpu.get_capabilities()
    is_wide_amd = "AMD" in str(cpu.get("cpu_name")) and cpu.get("avx512_f")
    return bool(is_wide_amd and torch.backends.mkldnn.is_available())


@cache
def has_onednn_bf16() -> bool:
    cpu = torch.cpu.get_capabilities()
    has_instructions = cpu.get("avx512_bf16") or cpu.get("amx_bf16")
    return bool(has_instructions and torch.backends.mkldnn.is_available())


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return outputs


class _PaddedLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(padded := _padded(inputs), weight := weight.contiguous())
        # Cut in place: autograd forbids later in-place changes to a view made here.
        return onednn_linear(padded, weight, bias).resize_(len(inputs), len(weight))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = context.saved_tensors
        for_inputs, for_weight, for_bias = context.needs_input_grad
        padded = _padded(gradient)
        return (
            onednn_linear(padded, weight.T)[: len(gradient)] if for_inputs else None,
            onednn_linear(padded.T, inputs.T) if for_weight else None,
            gradient.sum(dim=0) if for_bias else None,
        )


def _padded(rows: Tensor) -> Tensor:
    missing = -len(rows) % _ROW_STEP
    return torch.cat([rows, rows.new_zeros(missing, rows.shape[1])]) if missing else rows
