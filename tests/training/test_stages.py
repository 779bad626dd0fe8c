import pytest
import torch

import synthetic
from pickrank.training.pipeline import train_model
from pickrank.training.stages import InProcessRunner


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_gpu_trains_like_the_cpu():
    plan = synthetic.plan(synthetic.records(400), epochs=2)
    cpu = train_model(plan, InProcessRunner(False), lambda *_: None)
    gpu = train_model(plan, InProcessRunner(True), lambda *_: None)
    synthetic.assert_same_networks(cpu.networks, gpu.networks)
