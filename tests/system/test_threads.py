import math

import pytest
import torch

from pickrank.system.threads import cpu_quota, limited_threads, threads_to_train


@pytest.mark.parametrize(
    ("files", "cpus"),
    [
        ({"cpu.max": "150000 100000\n"}, 1.5),
        ({"cpu.max": "max 100000\n"}, math.inf),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, math.inf),
        ({}, math.inf),
    ],
)
def test_the_quota_of_either_kind_of_cgroup(tmp_path, files, cpus):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert cpu_quota(tmp_path) == cpus


def test_little_data_gets_one_thread_and_the_programs_count_comes_back():
    torch.set_num_threads(2)
    try:
        with limited_threads(threads_to_train(2_000 * 20)):
            assert torch.get_num_threads() == 1
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
    with limited_threads(threads_to_train(10**8)):
        assert torch.get_num_threads() == 1
