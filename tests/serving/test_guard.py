import json

from common import JSON_HEADERS, REQUEST
from servers import api_client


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
