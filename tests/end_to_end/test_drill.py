"""`make drill`: jobs and failures on three Ray nodes, an MLflow server and an S3 server."""

import json
import os
import re
import subprocess
import sys
import time

import httpx2
import pytest
import yaml

import pickrank
import synthetic
from common import assert_same_results
from made_up_bert import keyword_log
from pickrank.data.prepared import save_prepared
from pickrank.system.storage import Location
from programs import started
from ray_cluster import PROGRAMS, ray_cluster
from servers import eventually, free_port, listens, mlflow_server, s3_server

pytestmark = pytest.mark.drill

DATA = "s3://drill/prepared"
# Each stage must outlast several of Ray's checkpoints, which are 2.5 seconds apart. Wide networks
# do that in few steps, and on a busy machine each step's all-reduce takes many times as long.
RECIPE = synthetic.SMALL | {"epochs": 90, "patience": 90, "batch_size": 512, "hidden_dim": 160}
RECIPE |= {"adapter_hidden_dim": 512, "adapter_epochs": 40, "adapter_learning_rate": 1e-5}
RECIPE |= {"learning_rate": 0.002}
FLAGS = ["--workers=2", "--json", *(f"--set={key}={value}" for key, value in RECIPE.items())]
TEST = synthetic.records(500, seed=99)
SECRET = "a password that no log may show"


@pytest.fixture(scope="module")
def environment():
    with pytest.MonkeyPatch.context() as patch:

        def set_variables(settings):
            for name, value in settings.items():
                patch.setenv(name, value)

        yield set_variables


@pytest.fixture(scope="module")
def mlflow(tmp_path_factory, environment):
    with mlflow_server(tmp_path_factory.mktemp("mlflow")) as server, s3_server("drill") as s3:
        environment(s3 | {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{server.port}"})
        environment({"PICKRANK_STORAGE": "s3://drill/storage", "MLFLOW_TRACKING_PASSWORD": SECRET})
        # The nodes have no role of their own.
        keys = "AWS_ACCESS_KEY_ID,AWS_SECRET_ACCESS_KEY,AWS_EC2_METADATA_DISABLED"
        environment({"PICKRANK_JOB_ENV": f"{keys},MLFLOW_TRACKING_PASSWORD"})
        shards = (synthetic.read_lists(synthetic.records(1000, seed)) for seed in range(4))
        save_prepared(shards, Location(DATA))
        yield server


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, environment, mlflow):
    with ray_cluster(tmp_path_factory.mktemp("ray"), nodes=2) as cluster:
        environment(cluster.settings | {"RAY_ADDRESS": cluster.address})
        yield cluster


@pytest.fixture(scope="module")
def undisturbed(cluster, tmp_path_factory):
    command = [
        "submit",
        "train",
        DATA,
        "--name=calm",
        "--promote",
        *FLAGS,
        "--address",
        cluster.url,
    ]
    with started(tmp_path_factory.mktemp("job"), *command) as job:
        job.wait_for("head epoch")
        assert len(cluster.training_workers()) == 2
        assert job.wait() == 0, job.err
    assert SECRET not in job.err + job.out
    return json.loads(job.out)


def curves(run_id):
    from pickrank.registry import tracking

    client = tracking.connect()
    keys = [key for key in client.get_run(run_id).data.metrics if key.endswith("/eval_loss")]
    return {key: sorted(p.step for p in client.get_metric_history(run_id, key)) for key in keys}


def assert_lost_nothing(result, undisturbed):
    from pickrank.registry import tracking

    client = tracking.connect()
    name = result["name"]
    runs = client.search_runs([client.get_experiment_by_name(f"pickrank/{name}").experiment_id])
    assert [(run.info.run_id, run.info.status) for run in runs] == [(result["run_id"], "FINISHED")]
    assert [str(v.version) for v in client.search_model_versions(f"name = '{name}'")] == ["1"]
    assert curves(result["run_id"]) == curves(undisturbed["run_id"])
    ours, calm = (pickrank.evaluate(f"{n}/1", TEST)["model"]["ndcg@10"] for n in (name, "calm"))
    print(f"\nnDCG@10: {name} {ours:.5f}, undisturbed {calm:.5f}")
    assert ours == pytest.approx(calm, abs=0.005)


def test_a_server_that_the_nodes_cannot_run_is_refused(cluster, undisturbed, tmp_path):
    serve = ["serve", "calm", "--port=0"]
    with started(tmp_path, *serve, "--feedback") as one, started(tmp_path, *serve, "--gpu") as two:
        assert one.wait() == 2, one.err
        assert "cannot share an SQLite" in one.err, one.err
        assert two.wait() == 2, two.err
        assert "needs a GPU" in two.err, two.err


def test_a_submitted_job_trains_from_s3_on_two_nodes_and_its_version_serves(
    cluster, undisturbed, tmp_path, pytestconfig
):
    from pickrank.cluster.connect import runtime_env

    assert undisturbed["test"]["model"]["top1"] > undisturbed["test"]["base"]["top1"] + 0.1
    config = yaml.safe_load((pytestconfig.rootpath / "serve/config.yaml").read_text())
    # One proxy, because these nodes share their ports.
    config["proxy_location"] = "HeadOnly"
    port = free_port()
    config["http_options"] |= {"host": "127.0.0.1", "port": port}
    settings = runtime_env()["env_vars"] | {"PYTHONPATH": str(pytestconfig.rootpath / "platform")}
    config["applications"][0] |= {"args": {"model": "calm"}, "runtime_env": {"env_vars": settings}}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    serve = PROGRAMS / "serve"
    where = ["--address", cluster.url]
    subprocess.run([serve, "deploy", tmp_path / "config.yaml", *where], check=True)
    try:
        client = httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=180)
        eventually(lambda: listens(port) and client.get("/readyz").status_code == 200, 180)
        request = {"query": TEST[0]["query"], "candidates": TEST[0]["candidates"]}
        with started(tmp_path, "serve", "calm", "--port=0") as second:
            assert second.wait() == 2, second.err
            assert "already runs" in second.err, second.err
        reply = client.post("/v1/rank", json=request).json()
    finally:
        subprocess.run([serve, "shutdown", "--yes", *where], check=True)
    expected = pickrank.Ranker.load("calm").rank(**request).model_dump()
    assert reply["model"] == expected["model"]
    assert_same_results(reply["results"], expected["results"])


def test_prepare_and_rank_run_as_jobs_and_a_failure_keeps_its_status(cluster, undisturbed, cli):
    out = Location("s3://drill/replies.jsonl")
    address = ["--address", cluster.url]
    again = cli("submit", "prepare", DATA, "--out=s3://drill/again", "--json", *address)
    assert json.loads(again.out)["lists"] == 4 * 1000, again.err
    ranked = cli(
        "submit",
        "rank",
        "calm",
        "s3://drill/again",
        "--out",
        out,
        "--workers=2",
        "--samples=0",
        *address,
    )
    assert ranked.status == 0, ranked.err
    ids = [json.loads(line)["query_id"] for line in out.read_bytes().splitlines()]
    assert ids == [f"q{seed}-{number}" for seed in range(4) for number in range(1000)]

    job = cli("submit", "prepare", "s3://drill/none", "--out=s3://drill/out", "--no-wait", *address)
    logs = [PROGRAMS / "ray", "job", "logs", "--follow", job.out.strip(), *address]
    assert "no such file" in subprocess.run(logs, capture_output=True, text=True).stdout
    refused = cli("submit", "train", DATA, "--name=calm", "--workers=100", *address)
    assert refused.status == 2
    assert "the cluster has 2 and" in refused.err


def test_a_script_streams_from_s3_what_the_other_runs_keep(cluster, undisturbed, pytestconfig):
    from pickrank.cluster.connect import runtime_env
    from pickrank.registry import tracking

    shipped = {"working_dir": ".", "py_modules": ["platform/pickrank"]}
    shipped["env_vars"] = runtime_env()["env_vars"]
    short = ["--set=keep_mib=0", "--set=epochs=2", "--set=adapter_epochs=0"]
    script = ["python", "jobs/train.py", DATA, "--name=streamed", *FLAGS, *short]
    command = [PROGRAMS / "ray", "job", "submit", "--address", cluster.url]
    command += ["--runtime-env-json", json.dumps(shipped), "--", *script]
    job = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert job.returncode == 0, job.stdout
    client = tracking.connect()

    def losses_of(run_id):
        history = client.get_metric_history(run_id, "head/eval_loss")
        return {point.step: point.value for point in history}

    streamed = losses_of(client.get_model_version("streamed", "1").run_id)
    kept = losses_of(undisturbed["run_id"])
    assert streamed == pytest.approx({epoch: kept[epoch] for epoch in range(3)}, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "value"),
    [("platform.python_version", lambda: "3.99.0"), ("ray.__version__", "3.99.0")],
)
def test_a_cluster_of_another_version_is_refused(cluster, cli, monkeypatch, name, value):
    monkeypatch.setattr(name, value)
    refused = cli("submit", "prepare", DATA, "--out=s3://drill/out", "--address", cluster.url)
    assert refused.status == 2, refused.err
    assert "and this machine 3.99.0" in refused.err, refused.err


def test_lost_workers_and_nodes_and_an_mlflow_outage_lose_nothing(
    cluster, undisturbed, mlflow, tmp_path
):
    def lose_worker():
        next(iter(cluster.training_workers().values())).kill()

    def lose_node():
        cluster.kill_node(next(iter(cluster.training_workers())))
        cluster.add_node()

    def epochs(stage):
        return len(re.findall(f"{stage} epoch", program.err))

    with started(tmp_path, "train", DATA, "--name=stormy", *FLAGS) as program:
        program.wait_for("head epoch")
        mlflow.kill()
        down_since = time.monotonic()
        for stage, lose in [(s, f) for s in ("head", "adapter") for f in (lose_worker, lose_node)]:
            seen = epochs(stage)
            eventually(lambda s=stage, seen=seen: epochs(s) > seen, 240)
            assert stage == "adapter" or not epochs("adapter")
            before = set(cluster.training_workers().values())
            lose()
            eventually(lambda b=before: len(set(cluster.training_workers().values()) - b) == 2, 240)
            if not listens(mlflow.port) and time.monotonic() - down_since > 30:
                mlflow.start()
        assert program.wait() == 0, program.err
    assert "its metrics wait" in program.err
    assert "A worker died" not in program.err
    assert program.err.count("A worker was lost") == 2 * 2  # A worker and a node in each stage.
    assert_lost_nothing(json.loads(program.out), undisturbed)


def test_a_worker_that_is_killed_in_a_map_changes_no_result(cluster, undisturbed, tmp_path):
    with started(tmp_path, "train", DATA, "--name=mapped", *FLAGS) as program:
        eventually(cluster.mapping_workers, 240)[0].kill()
        assert "head epoch" not in program.err
        assert program.wait() == 0, program.err
    assert_lost_nothing(json.loads(program.out), undisturbed)


def test_a_run_resumes_after_its_driver_is_killed_in_each_stage(cluster, undisturbed, tmp_path):
    command, resume = ["train", DATA, "--name=resumed", *FLAGS], []
    for moment in (r"head epoch [1-9]", "_adapter epoch"):
        with started(tmp_path, *command, *resume) as program:
            resume = program.wait_for(r"add (--resume) (\w+)").groups()
            program.wait_for(moment)
            program.process.kill()
        eventually(lambda: not cluster.training_workers(), 120)
    with started(tmp_path, *command, *resume) as program:
        assert program.wait() == 0, program.err
    assert_lost_nothing(json.loads(program.out), undisturbed)


def test_a_worker_that_is_killed_while_tuning_loses_nothing(cluster, tiny_models, tmp_path):
    keys = {"encoder": tiny_models["encoder"], "tune_epochs": 12, "tune_learning_rate": 0.0002}
    keys = synthetic.SMALL | keys | {"epochs": 0, "adapter_epochs": 0}
    data = synthetic.write_jsonl(tmp_path / "picks.jsonl", keyword_log(3000))
    flags = ["--tune", "--workers=2", "--json", *(f"--set={key}={v}" for key, v in keys.items())]
    with started(tmp_path, "train", data, "--name=tuned", *flags) as program:
        program.wait_for(r"encoder epoch [1-9]")
        next(iter(cluster.training_workers().values())).kill()
        assert program.wait() == 0, program.err
    _, after = program.err.split("A worker was lost")
    assert "encoder epoch" in after
    assert "encoder epoch 0" not in after
    assert "The tuned model is kept" in after
    result = json.loads(program.out)
    calm = pickrank.train(data, "calm-tuned", recipe=keys, tune=True, in_process=True)
    assert curves(result["run_id"]) == curves(calm["run_id"])
    ours, theirs = (each["test"]["model"]["ndcg@10"] for each in (result, calm))
    assert ours == pytest.approx(theirs, abs=0.01)


_GROW = """
import pickrank.cluster, ray
from pickrank.cluster.capacity import check_capacity
from pickrank.errors import InputError

ray.init(log_to_driver=False)
check_capacity(2, gpu=True)
try:
    check_capacity(9, gpu=True)
except InputError as error:
    print(error)
node_type = ray.remote(lambda: __import__("os").environ["RAY_NODE_TYPE_NAME"])
for needs in ({"num_gpus": 1}, {"resources": {"serving": 1}}):
    print(ray.get(node_type.options(**needs).remote(), timeout=120))
"""


@pytest.mark.parametrize("v2", ["0", "1"])
def test_the_autoscaler_starts_each_node_type_of_cluster_yaml(tmp_path, pytestconfig, v2):
    from ray.autoscaler._private.fake_multi_node import node_provider

    config = yaml.safe_load((pytestconfig.rootpath / "cluster.yaml").read_text())
    switches = ("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check")
    # Named as an outside provider, because Ray's wheel lacks the defaults of "fake_multinode".
    module = f"{node_provider.__name__}.FakeMultiNodeProvider"
    config["provider"] = {"type": "external", "module": module} | dict.fromkeys(switches, True)
    head = node_provider.FAKE_HEAD_NODE_ID
    config |= {"docker": {}, "file_mounts": {}, "upscaling_speed": 1}
    config |= {"file_mounts_sync_continuously": False}
    lists = ("cluster_synced_files", "initialization_commands", "rsync_exclude", "rsync_filter")
    config |= {key: [] for key in lists}
    kinds = config["available_node_types"]
    config["head_node_type"] = "ray.head.default"
    kinds[config["head_node_type"]] = kinds.pop("head")  # The provider knows no other name.
    for kind in kinds.values():
        kind.setdefault("max_workers", 0)
        kind["resources"] |= {"CPU": min(kind["resources"]["CPU"], 1), "object_store_memory": 10**8}
    (tmp_path / "fake.yaml").write_text(yaml.safe_dump(config))
    settings = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    settings |= {"RAY_enable_autoscaler_v2": v2, "RAY_NODE_TYPE_NAME": config["head_node_type"]}
    settings |= {"RAY_CLOUD_INSTANCE_ID": head, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": head}
    with ray_cluster(tmp_path, 0, f"--autoscaling-config={tmp_path}/fake.yaml", **settings) as fake:
        environment = os.environ | fake.settings | {"RAY_ADDRESS": fake.address}
        said = subprocess.check_output(
            [sys.executable, "-c", _GROW], env=environment, text=True, timeout=150
        )
    # The first autoscaler starts all that it may, and the second nothing, if that is too few.
    assert f"9 workers need one GPU each, and the cluster has {2 if v2 == '1' else 8} and" in said
    assert said.splitlines()[-2:] == ["training", "serving"]
