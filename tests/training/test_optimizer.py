from copy import deepcopy

import torch
from torch import nn

from pickrank.training.optimizer import FlatAdamW
from pickrank.training.process_group import ProcessGroup


def test_each_parameter_moves_at_its_own_rate_as_under_torchs_adamw():
    network = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    oracle, inputs = deepcopy(network), torch.randn(10, 3)
    rates = {"0.weight": 0.1, "0.bias": 0.1, "2.weight": 0.001, "2.bias": 0.1}
    ours = FlatAdamW(network, rates.get, 0.2, 0.99, ProcessGroup(torch.device("cpu")))
    groups = [
        {"params": [weights], "lr": rates[name]} for name, weights in oracle.named_parameters()
    ]
    theirs = torch.optim.AdamW(groups, weight_decay=0.2)

    for _ in range(5):
        # Micro-batches of uneven size must weigh each term the same.
        ours.step(network(part).square()[:, 0] for part in inputs.split([3, 7]))
        theirs.zero_grad()
        oracle(inputs).square().mean().backward()
        theirs.step()
    torch.testing.assert_close(network.state_dict(), oracle.state_dict())
