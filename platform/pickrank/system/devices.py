"""The device that work runs on."""

import torch

from pickrank.errors import InputError


def device_for(gpu: bool) -> torch.device:
    """Returns this process's device, or raises an InputError if it has no GPU and needs one."""
    if gpu and torch.version.cuda is None:
        raise InputError(
            f"torch {torch.__version__} is built without CUDA; install a build with it, or leave "
            "out --gpu"
        )
    if gpu and not torch.cuda.is_available():
        raise InputError("torch finds no CUDA GPU on this machine; leave out --gpu")
    return torch.device("cuda" if gpu else "cpu")
