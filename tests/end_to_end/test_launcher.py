"""Ray's own launcher on `cluster.yaml`, with moto for AWS and a recorder in place of ssh.

No command is run. The recorder answers as a GPU machine would that has the Dockerfile's image.
"""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", " ")
IMAGE_ENV = dict(
    pair.split("=", 1)
    for line in re.findall(r"^ENV (.*)", DOCKERFILE, re.M)
    for pair in shlex.split(line)
)
USER = re.findall(r"^USER (\w+)", DOCKERFILE, re.M)[-1]
PACKAGES = re.search(r"apt-get install (.*?)&&", DOCKERFILE)[1].split()


class Recorder:
    """Stands in for the `subprocess` module."""

    CalledProcessError = subprocess.CalledProcessError

    def __init__(self):
        self.commands = []

    def check_call(self, command, **_):
        self.check_output(command)

    def check_output(self, command, **_):
        # The quotes are nested three deep, and the checks need only the words.
        self.commands.append(line := re.sub(r"""['"]""", "", " ".join(command)))
        is_running = any("docker run" in each for each in self.commands)
        answers = {
            "command -v docker": "/usr/bin/docker",
            ".State.Running": "true" if is_running else "false",
            ".Config.Env": json.dumps([f"{name}={value}" for name, value in IMAGE_ENV.items()]),
            "printenv HOME": f"/home/{USER}",
            ".Runtimes": "nvidia-container-runtime",
            "/proc/meminfo": "MemAvailable: 30000000 kB",
        }
        return next((answer for part, answer in answers.items() if part in line), "").encode()

    def having(self, part):
        return [command for command in self.commands if part in command]


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    """The config, the instance that it started, and the commands of two `ray up` in a row."""
    import pickrank.cluster  # noqa: F401  # isort: skip
    import boto3
    from moto import mock_aws
    from ray.autoscaler._private import commands

    home = tmp_path_factory.mktemp("home")
    settings = {"HOME": str(home), "AWS_EC2_METADATA_DISABLED": "true", "RAY_AUTH_TOKEN": "a" * 64}
    with pytest.MonkeyPatch.context() as patch, mock_aws():
        for name, value in (settings | {"RAY_USAGE_STATS_ENABLED": "0"}).items():
            patch.setenv(name, value)
        ec2, iam = boto3.client("ec2", "us-east-1"), boto3.client("iam", "us-east-1")
        subnet = ec2.describe_subnets()["Subnets"][0]
        group = ec2.create_security_group(GroupName="ray", Description="ray", VpcId=subnet["VpcId"])
        for name in ("pickrank-head", "pickrank-worker"):
            iam.create_instance_profile(InstanceProfileName=name)
        text = (ROOT / "cluster.yaml").read_text()
        own = {"SUBNET": subnet["SubnetId"], "SECURITY_GROUP": group["GroupId"]}
        for name, value in (own | {"AMI": ec2.describe_images()["Images"][0]["ImageId"]}).items():
            text = text.replace(f"YOUR_{name}", value)
        recorder = Recorder()
        for _ in range(2):
            config = commands._bootstrap_config(yaml.safe_load(text), no_config_cache=True)
            commands.get_or_create_head_node(
                config, "cluster.yaml", False, False, True, None, _runner=recorder
            )
        (reservation,) = ec2.describe_instances()["Reservations"]
    return yaml.safe_load(text), reservation["Instances"], recorder


def test_one_private_head_starts_from_the_named_image(launched):
    config, (head,), _ = launched
    images = {kind["node_config"]["ImageId"] for kind in config["available_node_types"].values()}
    assert images == {head["ImageId"]}
    assert head["IamInstanceProfile"]["Arn"].endswith("/pickrank-head")


def test_the_token_is_mounted_where_the_images_user_looks_for_it(launched):
    (started,) = launched[2].having("docker run")
    assert f":/home/{USER}/.ray/auth_token" in started
    # Docker would make that folder for root, and Ray writes in it.
    assert re.search(
        rf"^USER {USER}$.*^RUN mkdir [^\n]*/home/{USER}/\.ray\b", DOCKERFILE, re.M | re.S
    )


def test_a_container_sees_its_gpus(launched):
    (started,) = launched[2].having("docker run")
    assert "--runtime=nvidia" in started
    assert "NVIDIA_VISIBLE_DEVICES=all" in started
    assert set(IMAGE_ENV["NVIDIA_DRIVER_CAPABILITIES"].split(",")) >= {"compute", "utility"}


def test_the_image_has_the_programs_that_the_launcher_runs_in_it(launched):
    assert launched[2].having("rsync -e docker exec")
    # The head's autoscaler reaches the workers with this key.
    assert launched[2].having(f"pickrank:/home/{USER}/ray_bootstrap_key.pem")
    assert {"rsync", "openssh-client"} <= set(PACKAGES)


def test_each_start_first_ends_the_ray_of_that_container(launched):
    config, _, recorder = launched
    steps = [(re.search(r"ray (stop|start)", each), each) for each in recorder.commands]
    assert [step[1] for step, _ in steps if step] == ["stop", "start"] * 2
    assert all("docker exec" in command for step, command in steps if step)
    assert config["worker_start_ray_commands"][0] == config["head_start_ray_commands"][0]
    assert not recorder.having("pip install")
