import pytest

from pickrank.cluster.job_variables import job_variables
from pickrank.errors import InputError

SETTINGS = {"PICKRANK_STORAGE": "s3://bucket/x", "AWS_REGION": "eu", "PICKRANK_MAX_TAGS": "5"}
SECRETS = "AWS_SESSION_TOKEN AWS_ACCESS_KEY_ID HF_TOKEN PICKRANK_API_KEY MLFLOW_TRACKING_PASSWORD"


def test_settings_go_with_a_job_and_secrets_only_if_named(monkeypatch):
    urls = {
        "MLFLOW_TRACKING_URI": "http://ann:hunter2@mlflow",
        "PICKRANK_FEEDBACK_URL": "postgresql://ann:hunter2@db/picks",
    }
    for name, value in (SETTINGS | urls | dict.fromkeys(SECRETS.split(), "hunter2")).items():
        monkeypatch.setenv(name, value)
    sent = job_variables()
    assert "hunter2" not in str(sent)
    assert sent.items() >= (SETTINGS | {"MLFLOW_TRACKING_URI": "http://mlflow"}).items()

    monkeypatch.setenv("PICKRANK_JOB_ENV", "AWS_SESSION_TOKEN, MLFLOW_TRACKING_URI")
    whole = {name for name, value in job_variables(["HF_TOKEN"]).items() if "hunter2" in value}
    assert whole == {"HF_TOKEN", "AWS_SESSION_TOKEN", "MLFLOW_TRACKING_URI"}


def test_a_name_that_is_not_set_is_refused_without_its_value():
    with pytest.raises(InputError, match="cannot send 'MY_TOKEN' with"):
        job_variables(["MY_TOKEN=hunter2"])
