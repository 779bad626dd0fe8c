"""The files that describe a cluster, against their schemas."""

from copy import deepcopy
from typing import Any, Literal

import kubernetes_validate
import pytest
import yaml
from pydantic import BaseModel

pytestmark = pytest.mark.slow


# No package carries KubeRay's schemas. These are the fields in use, as its API types define them.
class Strict(BaseModel, extra="forbid", strict=True):
    pass


class Group(Strict):
    rayStartParams: dict[str, str]
    template: dict[str, Any]


class Workers(Group):
    groupName: str
    replicas: int
    minReplicas: int
    maxReplicas: int


class Cluster(Strict):
    rayVersion: str
    enableInTreeAutoscaling: bool = False
    authOptions: dict[Literal["mode", "secretName"], str]
    headGroupSpec: Group
    workerGroupSpecs: list[Workers]


class RayJob(Strict):
    entrypoint: str
    shutdownAfterJobFinishes: bool
    ttlSecondsAfterFinished: int
    rayClusterSpec: Cluster


class RayService(Strict):
    serveConfigV2: str
    rayClusterConfig: Cluster


@pytest.fixture
def read(pytestconfig):
    return lambda path: yaml.safe_load((pytestconfig.rootpath / path).read_text())


def check_pods(cluster):
    import ray

    assert cluster.rayVersion.split(".")[:2] == ray.__version__.split(".")[:2]
    groups = [cluster.headGroupSpec, *cluster.workerGroupSpecs]
    for template in (group.template for group in groups):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}} | template
        kubernetes_validate.validate(pod, kubernetes_validate.latest_version(), strict=True)
        assert template["spec"]["containers"][0]["envFrom"] == [{"secretRef": {"name": "pickrank"}}]


def check_serve_config(config):
    from pickrank.serving.deployment import AppArguments, build_app  # isort: skip
    from ray._common.utils import import_attr
    from ray.serve.schema import ServeDeploySchema

    (application,) = ServeDeploySchema.model_validate(config).applications
    assert import_attr(application.import_path) is build_app
    build_app(AppArguments(**application.args))


def test_the_ray_job(read):
    job = RayJob(**read("jobs/rayjob.yaml")["spec"])
    check_pods(job.rayClusterSpec)
    assert f"--workers {job.rayClusterSpec.workerGroupSpecs[0].replicas} " in job.entrypoint


def test_the_ray_service_and_the_serve_config(read):
    service = RayService(**read("serve/rayservice.yaml")["spec"])
    check_serve_config(yaml.safe_load(service.serveConfigV2))
    check_serve_config(read("serve/config.yaml"))
    check_pods(service.rayClusterConfig)


def test_the_launchers_cluster(read):
    import pickrank.cluster  # noqa: F401  # isort: skip
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(deepcopy(read("cluster.yaml")))
    validate_config(config)
    assert config["head_setup_commands"] == config["worker_setup_commands"] == []
    for kind in config["available_node_types"].values():
        assert kind["node_config"]["NetworkInterfaces"][0]["AssociatePublicIpAddress"] is False
