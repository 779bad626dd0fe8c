import pytest

from pickrank.credentials import redact, without_credentials
from pickrank.errors import InputError, first_line, quote
from pickrank.system.progress import log
from pickrank.system.storage import Location

URLS = {
    "http://ann:hunter2@host:5000/api": "http://host:5000/api",
    "http://ann:hun@ter2@host": "http://host",
    "https://hunter2@host/a@b": "https://host/a@b",
    "s3://AKIA:hun/ter2@bucket/key": "s3://bucket/key",
    "s3://bucket/key?X-Amz-Signature=hunter2&region=eu": "s3://bucket/key?region=eu",
    "postgresql://ann:hunter2@host/db": "postgresql://ann@host/db",
    "postgresql://host/db?sslmode=require&password=hunter2": "postgresql://host/db?sslmode=require",
}


@pytest.mark.parametrize(("url", "bare"), URLS.items())
def test_a_url_loses_its_credentials_in_every_message(url, bare, caplog):
    assert without_credentials(url) == bare
    try:
        raise OSError(f"no answer from {url} today")
    except OSError as error:
        log.exception("%s", error)
        # Both are cut within the password, where it no longer looks like one.
        cut = first_line("." * (297 - url.index("hun")) + url), quote(url, url.index("hun") + 4)
        messages = [str(InputError(str(error))), first_line(error), caplog.text, *cut]
    assert not [text for text in messages if "hun" in text or "ter2" in text]
    with pytest.raises(InputError, match="may hold no user, password or signature"):
        Location.of(url)


@pytest.mark.parametrize(
    "text",
    ["shop@champion", "http://host:5000/models/shop@champion", "s3://b/ann@x.org?id=3", "a: b@c"],
)
def test_what_is_no_credential_stays(text):
    assert redact(text) == without_credentials(text) == text


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PICKRANK_API_KEY", " hunter2 "),
        ("AWS_SECRET_ACCESS_KEY", "hunter2"),
        ("RAY_ADDRESS", "ann:hunter2@head:6379"),
        ("PICKRANK_FEEDBACK_URL", "postgresql://ann:p@hunter2@host/db"),
        ("MLFLOW_TRACKING_URI", "http://ann:hunter%32@host"),
    ],
)
def test_the_environments_secrets_are_masked_outside_urls_too(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert redact("cannot resolve 'hunter2'") == "cannot resolve '***'"


def test_a_weak_password_is_masked_and_spoils_no_advice(monkeypatch):
    monkeypatch.setenv("PICKRANK_FEEDBACK_URL", "postgresql://ann:p@ss@db/picks")
    monkeypatch.setenv("PGPASSWORD", "postgres")
    assert redact("no host 'ss@db'; postgres, postgresql://") == "no host '***'; ***, postgresql://"


def test_a_failed_runs_record_holds_no_credential(mlflow_client):
    from pickrank.registry.runs import Run

    run, url = Run("shop"), "https://ann:hunter2@host/model"
    run.log_params({"from": url})
    with pytest.raises(OSError, match="refused"), run.running():
        raise OSError(f"{url} refused")
    data = mlflow_client.get_run(run.id).data
    assert data.params["from"] == "https://host/model"
    assert data.tags["pickrank.error"] == "https://host/model refused"


@pytest.mark.slow
def test_ray_is_never_given_a_password_to_print(monkeypatch):
    from pickrank.cluster.connect import ray_session

    monkeypatch.setenv("RAY_ADDRESS", "ann:hunter2@127.0.0.1:1")
    with pytest.raises(InputError, match="RAY_ADDRESS may hold no user"), ray_session():
        pass


@pytest.mark.parametrize(
    "url", ["postgresql://ann:12/hunter2@host/db", "mysql://host/db?user=ann&passwd=hunter2"]
)
def test_a_databases_password_stays_out_of_messages_and_jobs(url, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
    assert "hunter2" not in without_credentials(url) + redact(f"no answer from {url}")
