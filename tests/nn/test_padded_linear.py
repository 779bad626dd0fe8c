import numpy as np
import pytest
import torch

from pickrank.nn.padded_linear import padded_linear


@pytest.mark.parametrize("rows", [3, 64, 201])
@pytest.mark.parametrize(("in_bf16", "tolerance"), [(False, 1e-5), (True, 0.02)])
def test_the_padded_layer_and_its_gradients_agree_with_numpy(rows, in_bf16, tolerance):
    tensors = [torch.randn(shape, requires_grad=True) for shape in [(rows, 9), (5, 9), (5,)]]
    upstream = torch.randn(rows, 5)
    with torch.autocast("cpu", torch.bfloat16, in_bf16):
        outputs = padded_linear(*tensors).float()
    found = [outputs.detach(), *torch.autograd.grad(outputs, tensors, upstream)]
    inputs, weight, bias, up = (each.detach().numpy() for each in [*tensors, upstream])
    expected = [inputs @ weight.T + bias, up @ weight, up.T @ inputs, up.sum(axis=0)]
    for ours, theirs in zip(found, expected, strict=True):
        assert np.linalg.norm(ours.numpy() - theirs) < tolerance * np.linalg.norm(theirs)
