"""The files that describe a cluster, against their schemas."""

import gzip
from copy import deepcopy
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml

pytestmark = pytest.mark.slow


CRDS = Path(__file__).parents[3] / "shared/kuberay"


@pytest.fixture
def read(pytestconfig):
    return lambda path: yaml.safe_load((pytestconfig.rootpath / path).read_text())


def check_pods(cluster):
    import ray

    assert cluster["rayVersion"].split(".")[:2] == ray.__version__.split(".")[:2]
    for template in (
        g["template"] for g in [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
    ):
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


def closed(schema):
    """Kubernetes drops a field that the schema lacks, so here that is an error."""
    if isinstance(schema, list):
        return list(map(closed, schema))
    if not isinstance(schema, dict):
        return schema
    is_object = schema.get("type") == "object" and "properties" in schema
    inner = {key: closed(value) for key, value in schema.items()}
    return {"additionalProperties": False} | inner if is_object else inner


@pytest.mark.skipif(not CRDS.exists(), reason="needs KubeRay's CRDs in ../shared/kuberay")
@pytest.mark.parametrize("path", ["jobs/rayjob.yaml", "serve/rayservice.yaml"])
def test_a_manifest_fits_kuberays_own_schema(read, path):
    manifest = read(path)
    with gzip.open(CRDS / f"ray.io_{manifest['kind'].lower()}s.yaml.gz") as file:
        versions = yaml.load(file, getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"][
            "versions"
        ]
    (version,) = (each for each in versions if f"ray.io/{each['name']}" == manifest["apiVersion"])
    validator = jsonschema.Draft4Validator(closed(version["schema"]["openAPIV3Schema"]))
    validator.validate(manifest)
    assert not validator.is_valid(manifest | {"spec": manifest["spec"] | {"misspelt": 1}})


def test_the_ray_job(read):
    job = read("jobs/rayjob.yaml")["spec"]
    check_pods(cluster := job["rayClusterSpec"])
    assert f"--workers {cluster['workerGroupSpecs'][0]['replicas']} " in job["entrypoint"]


def test_the_ray_service_and_the_serve_config(read):
    service = read("serve/rayservice.yaml")["spec"]
    check_serve_config(yaml.safe_load(service["serveConfigV2"]))
    check_serve_config(read("serve/config.yaml"))
    check_pods(service["rayClusterConfig"])


def test_the_launchers_cluster(read):
    import pickrank.cluster  # noqa: F401  # isort: skip
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(deepcopy(read("cluster.yaml")))
    validate_config(config)
    assert config["head_setup_commands"] == config["worker_setup_commands"] == []
    for kind in config["available_node_types"].values():
        assert kind["node_config"]["NetworkInterfaces"][0]["AssociatePublicIpAddress"] is False
