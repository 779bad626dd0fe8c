"""The commands on a real embedded Ray."""

import ipaddress
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import httpx2
import numpy as np
import psutil
import pytest

import pickrank
import synthetic
from common import assert_same_results, feedback_records
from made_up_bert import keyword_log
from pickrank.data.embedding import embed_lists
from pickrank.encoders.embedder import Embedder
from pickrank.stored.bundle import load_bundle
from programs import SECONDS, is_sealed, started
from servers import eventually, free_port

pytestmark = pytest.mark.ray


def settings(keys):
    return [f"--set={key}={value}" for key, value in keys.items()]


def open_ports(processes):
    """The name and port of each process that listens beyond loopback."""
    found = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            for each in process.net_connections("tcp"):
                address = ipaddress.ip_address(each.laddr.ip.removeprefix("::ffff:"))
                if each.status == psutil.CONN_LISTEN and not address.is_loopback:
                    found.add((process.name(), each.laddr.port))
    return found


def test_two_ray_workers_open_no_port_and_end_with_the_model_of_one_process(tmp_path, monkeypatch):
    monkeypatch.setenv("PICKRANK_HOME", str(tmp_path / "a%20b?c#d"))
    records = synthetic.records(501, lengths=(2, 30))
    keys = synthetic.SMALL | {"loss": "sigmoid", "epochs": 3, "signals": "basic"}
    data = synthetic.write_jsonl(tmp_path / "picks.jsonl", records)
    flags = ["--name=shop", "--workers=2", f"--out={tmp_path}/bundle", "--json", *settings(keys)]
    ports, names = set(), set()
    with started(tmp_path, "train", data, *flags) as program:
        while program.process.poll() is None:
            processes = program.descendants()
            ports |= open_ports(processes)
            names |= {process.info["name"] for process in processes}
            time.sleep(0.3)
        assert program.wait() == 0, program.err
        assert program.descendants() == []
    assert any(name.startswith("ray::RayTrainW") for name in names)
    assert ports == set()
    assert [path.name for path in tmp_path.glob("a*") if path.is_dir()] == ["a%20b?c#d"]
    assert "cannot reach" not in program.err
    assert json.loads(program.out)["version"] == "1"
    assert not re.search(r"WARN|INFO|Warning|raylet|pid=", program.err)
    trained = load_bundle(tmp_path / "bundle")
    assert all(trained.manifest.best_epochs.values())
    # By their scores, since Adam magnifies the rounding in a weight that no score depends on.
    lists, models = synthetic.embedded(records), (trained, synthetic.fit(records, **keys))
    two, one = (model.rank(model.featurise(lists)).probabilities for model in models)
    # Rounding may tip a list over the threshold of the floor under rare items.
    assert (abs(two - one) < 2e-3).mean() > 0.995


def test_two_ray_workers_tune_as_one_process_does(tmp_path, tiny_models, mlflow_client):
    keys = synthetic.SMALL | {"encoder": tiny_models["encoder"], "epochs": 0, "adapter_epochs": 0}
    keys |= {"tune_epochs": 3, "tune_learning_rate": 0.003}
    data = synthetic.write_jsonl(tmp_path / "picks.jsonl", keyword_log(800))
    flags = ["--name=shop", "--tune", "--workers=2", "--json", *settings(keys)]
    with started(tmp_path, "train", data, *flags) as program:
        assert program.wait() == 0, program.err
    assert program.err.count("Starting Ray") == program.err.count("Tuning will take about") == 1
    assert "The tuned model is kept" in program.err
    alone = pickrank.train(data, "shop", recipe=keys, tune=True, in_process=True)
    runs = json.loads(program.out)["run_id"], alone["run_id"]
    histories = (mlflow_client.get_metric_history(run, "encoder/eval_loss") for run in runs)
    two, one = (sorted((point.step, point.value) for point in each) for each in histories)
    np.testing.assert_allclose(two, one, rtol=0.02)


def test_prepare_embeds_on_workers_what_one_process_does(tmp_path, support):
    long_texts = [" ".join(record["query"] for record in support[:count]) for count in (9, 60)]
    support = [*support, {"query": support[50]["query"], "candidates": long_texts, "chosen": 1}]
    data = synthetic.write_jsonl(tmp_path / "picks.jsonl", support)
    with started(tmp_path, "prepare", data, "--workers=2", f"--out={tmp_path}/out") as program:
        assert program.wait() == 0, program.err
        assert program.descendants() == []
    assert [line.split()[0] for line in program.err.splitlines()] == ["Starting", "Encoded"]
    pooled = synthetic.read_lists(tmp_path / "out")
    alone = embed_lists(synthetic.read_lists(support), pooled.encoder, Embedder())
    np.testing.assert_allclose(pooled.queries.matrix(), alone.queries.matrix(), atol=1e-5)
    np.testing.assert_allclose(pooled.items.matrix(), alone.items.matrix(), atol=1e-5)


HOST_PROGRAM = """
import json, os, subprocess, psutil
from pickrank import PickrankError
from pickrank.cluster import ray_map
from pickrank.cluster.connect import ray_session
import ray

def make_tasks():
    for n in range(5):
        taken.append(n)
        yield (bytes(1000 + n),)

ray_map.WINDOW_BYTES = 2500
taken = []
tasks = make_tasks()
before = dict(os.environ)
try:
    with ray_session():
        own = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
        os.environ["SET_MEANWHILE"] = "1"
        echoed = ray_map.RayMap(1, False, lambda: None)(len, tasks, False)
        results = [(size, len(taken)) for size in echoed]
        ray.get(ray.remote(max_retries=0)(lambda: os._exit(1)).remote())
except PickrankError as error:
    lost = str(error)
children = [child.name() for child in psutil.Process().children(recursive=True)]
changed = dict(before.items() ^ os.environ.items())
print(json.dumps({"results": results, "children": children, "changed": changed, "lost": lost}))
"""


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """What a program saw that went on with its own work while pickrank ran Ray, as `train` does."""
    environment = os.environ | {"PICKRANK_HOME": str(tmp_path_factory.mktemp("home"))}
    command = [sys.executable, "-c", HOST_PROGRAM]
    return json.loads(subprocess.check_output(command, env=environment, timeout=300))


def test_a_pool_holds_one_window_of_tasks_and_keeps_their_order(host):
    assert host["results"] == [[1000, 3], [1001, 3], [1002, 3], [1003, 5], [1004, 5]]


def test_ray_ends_without_the_host_programs_children_and_settings(host):
    assert host["children"] == ["cat"]
    assert host["changed"] == {"SET_MEANWHILE": "1"}


def test_a_process_that_ray_loses_is_a_clear_error(host):
    assert re.match(r"Ray lost a process .* --in-process. See .*ray-.*log", host["lost"])


def test_ctrl_c_during_training_leaves_no_process_and_no_version(tmp_path, cli):
    data = synthetic.write_jsonl(tmp_path / "picks.jsonl", synthetic.records(500))
    endless = settings({"epochs": 10**6, "patience": 10**6})
    with started(tmp_path, "train", data, "--name=shop", *endless) as program:
        program.wait_for("head epoch")
        assert len(program.descendants()) > 3
        os.killpg(program.process.pid, signal.SIGINT)
        assert program.wait() == 130, program.err
        assert program.descendants() == []
    assert "Traceback" not in program.err
    assert json.loads(cli("models", "--json").out) == {"versions": []}


def test_too_many_workers_is_refused_with_what_there_is(tmp_path):
    data = synthetic.write_jsonl(tmp_path / "picks.jsonl", synthetic.records(50))
    with started(tmp_path, "train", data, "--name=shop", "--workers=10000") as program:
        assert program.wait() == 2
    assert re.search(r"10000 workers need one CPU each, and this machine has \d+", program.err)


def metrics_after_an_abandoned_request(client):
    """The client leaves while the replica waits for the rest of a body that fills any buffer."""
    head = b"POST /v1/rank HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999999\r\n\r\n"
    with socket.create_connection((client.base_url.host, client.base_url.port)) as connection:
        connection.sendall(head + b" " * 500_000)
        time.sleep(0.5)
    return client.get("/metrics").text


def test_the_server_gives_the_rankers_reply_and_stops_clean(tmp_path, bundle_folder, ranker):
    (record,) = synthetic.records(1, seed=4)
    request = {"query": record["query"], "candidates": record["candidates"]}
    with started(tmp_path, "serve", bundle_folder, "--port=0", "--feedback") as program:
        url = program.wait_for(r"Ready at (http://[\d.]+:\d+)")[1]
        with httpx2.Client(base_url=url, trust_env=False, timeout=30) as client:
            for path in ("/healthz", "/readyz", "/docs"):
                assert client.get(path).status_code == 200
            refused = client.post("/v1/rank", json=request | {"query": [1]})
            reply = client.post("/v1/rank", json=request).json()
            picked = {"request_id": reply["request_id"], "chosen": record["chosen"]}
            assert client.post("/v1/feedback", json=picked).status_code == 200
            client.post("/v1/rank", json=request)
            eventually(lambda: 'status="499"' in metrics_after_an_abandoned_request(client))
            assert 'status="500"' not in client.get("/metrics").text
        program.process.terminate()
        assert program.wait() == 0, program.err
        assert program.descendants() == []
    assert [each["chosen"] for each in feedback_records("test")] == [record["chosen"], []]
    assert refused.status_code == 422
    assert "the model takes 12" in refused.json()["detail"]
    assert_same_results(reply["results"], ranker.rank(**request).model_dump()["results"])
    assert not re.search(r"WARN|INFO|Warning|raylet|pid=|Traceback", program.err + program.out)


SERVE_PROGRAM = """
import os, sys, urllib.request
from pickrank.cluster.connect import ray_session
from pickrank.serving.deployment import AppArguments, build_app
from ray import serve

def build(**options):
    return build_app(AppArguments(model=sys.argv[1], cpus=0, min_encoders=0, **options))

built_before_serve = build()
with ray_session():
    serve.start(http_options={"host": "0.0.0.0", "port": int(sys.argv[2])})
    build(no_auth=True)
    try:
        build()
    except ValueError as error:
        print("builder:", error)
    try:
        serve.run(built_before_serve)
    except RuntimeError:
        ranker = serve.status().applications["default"].deployments["ranker"]
        print("replica:", repr(ranker.message))
    os.environ["PICKRANK_API_KEY"] = "only the driver has it"
    serve.run(build())
    try:
        urllib.request.urlopen(f"http://127.0.0.1:{sys.argv[2]}/metrics")
    except OSError as error:
        print("keyed:", error)
"""


def test_an_application_on_a_public_serve_needs_a_key(bundle_folder):
    if not is_sealed():
        pytest.skip("it listens on every interface, so it needs a network with only loopback")
    command = [sys.executable, "-c", SERVE_PROGRAM, str(bundle_folder), str(free_port())]
    environment = os.environ | {"RAY_SERVE_MAX_PER_REPLICA_RETRY_COUNT": "1"}
    said = subprocess.check_output(command, env=environment, text=True, timeout=SECONDS)
    for who in ("builder", "replica"):
        assert re.search(f"{who}: .*anyone who can reach 0.0.0.0 .*no_auth", said), said
    assert "keyed: HTTP Error 401" in said


@pytest.mark.slow
def test_the_ui_serves_the_embedded_store(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with started(tmp_path, "ui", f"--port={port}") as program:
        program.wait_for("Ready at")
        route = f"http://127.0.0.1:{port}/api/2.0/mlflow/registered-models/search"
        assert httpx2.get(route, trust_env=False).status_code == 200
        program.process.send_signal(signal.SIGINT)
        assert program.wait() == 0
        assert program.descendants() == []
