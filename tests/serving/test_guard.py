import json
import socket
import threading
import traceback

import httpx2
import pytest

from common import JSON_HEADERS, REQUEST
from pickrank import PickrankError, Ranker
from pickrank.serving.server import serving
from servers import api_client, api_server, eventually


def test_a_body_past_the_limit_gets_413(bundle_folder, monkeypatch):
    monkeypatch.setenv("PICKRANK_MAX_BODY_BYTES", "100")
    with api_client(bundle_folder) as client:
        assert client.post("/v1/rank", json=REQUEST).status_code == 413
        chunked = iter([json.dumps(REQUEST).encode()])
        assert client.post("/v1/rank", content=chunked, headers=JSON_HEADERS).status_code == 413


def test_the_key_guards_all_but_health_and_the_page(bundle_folder, monkeypatch):
    monkeypatch.setenv("PICKRANK_API_KEY", "secret")
    with api_client(bundle_folder) as client:
        for path in ("/healthz", "/readyz", "/", "/page.js", "/docs"):
            assert client.get(path).status_code == 200
        for path in ("/metrics", "/openapi.json", "/example", "/page/about"):
            assert client.get(path).status_code == 401
        for key, status in [("Bearer secret", 200), ("Bearer secre", 401), ("secret", 401)]:
            response = client.post("/v1/rank", json=REQUEST, headers={"Authorization": key})
            assert response.status_code == status


def test_the_schema_declares_the_key_if_there_is_one(client, bundle_folder, monkeypatch):
    assert "security" not in client.get("/openapi.json").json()
    monkeypatch.setenv("PICKRANK_API_KEY", "secret")
    with api_client(bundle_folder) as keyed:
        schema = keyed.get("/openapi.json", headers={"Authorization": "Bearer secret"}).json()
    ((name,),) = schema["security"]
    assert schema["components"]["securitySchemes"][name] == {"type": "http", "scheme": "bearer"}
    assert "security" not in schema["paths"]["/v1/rank"]["post"]
    assert {} in schema["paths"]["/healthz"]["get"]["security"]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1"])
def test_a_host_beyond_loopback_is_refused_without_a_key(cli, bundle_folder, host, home):
    serve = ["serve", bundle_folder, "--feedback"]
    for command in (serve, [*serve, "--in-process"], ["ui"]):
        refused = cli(*command, "--host", host)
        assert refused.status == 2
        assert "--no-auth" in refused.err
    assert not home.exists()


@pytest.mark.parametrize("key", ["", " ", "\t\n"])
def test_a_blank_key_is_refused(bundle_folder, monkeypatch, key):
    monkeypatch.setenv("PICKRANK_API_KEY", key)
    with pytest.raises(PickrankError, match="PICKRANK_API_KEY is blank"):
        serving(str(bundle_folder), "127.0.0.1", 0, no_auth=True)


def test_a_server_without_a_key_answers_only_to_this_machines_names(bundle_folder, monkeypatch):
    own = ["localhost", "LOCALHOST:8000", "app.localhost", "127.0.0.1:80", "[::1]:8000"]
    foreign = ["shop.example", "localhost.example", "127.0.0.1.example", "192.0.2.1", "[", ":80"]

    def statuses(hosts, **options):
        with api_server(bundle_folder, **options) as url, httpx2.Client(trust_env=False) as client:
            return [client.get(f"{url}/readyz", headers={"Host": h}).status_code for h in hosts]

    assert statuses(own + foreign) == [200] * len(own) + [403] * len(foreign)
    assert statuses(["shop.example"], no_auth=True) == [200]
    monkeypatch.setenv("PICKRANK_API_KEY", "secret")
    assert statuses(["shop.example"]) == [200]


@pytest.fixture
def port_that_hangs_up():
    def hang_up():
        while True:
            try:
                server.accept()[0].close()
            except OSError:
                return

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=hang_up, daemon=True).start()
        yield server.getsockname()[1]


def test_an_mlflow_that_hangs_up_gives_no_password_away(
    register, model, port_that_hangs_up, monkeypatch, caplog, cli
):
    register(model)
    password = "p4ssw0rd"
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("PICKRANK_API_KEY", "the key")
    with api_client("shop/1") as client:
        uri = f"http://ann:{password}@127.0.0.1:{port_that_hangs_up}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        (hidden,) = eventually(lambda: client.get("/readyz").json()["problems"])
        ready = client.get("/readyz", headers={"Authorization": "Bearer the key"}).json()
    assert "MLflow" not in hidden
    with pytest.raises(PickrankError) as raised:
        Ranker.load("shop/1")
    printed = "".join(traceback.format_exception(raised.value))
    for text in (ready["problems"][0], caplog.text, printed, cli("models", "--debug").err):
        assert f"127.0.0.1:{port_that_hangs_up}" in text
        assert password not in text
