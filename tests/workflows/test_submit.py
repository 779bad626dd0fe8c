"""What `submit` refuses before a job exists. The drill submits to a real cluster."""

import pytest

from servers import free_port

S3 = "s3://bucket/picks.jsonl"


@pytest.fixture
def submit(cli):
    return lambda *words: cli("submit", *words, "--address", f"http://127.0.0.1:{free_port()}")


@pytest.mark.parametrize(
    ("words", "cure"),
    [
        (["train", "picks.jsonl", "--name=a"], "use an s3:// URI"),
        (["train", "/shared/../picks.jsonl", "--name=a", "--shared=/shared"], "use an s3:// URI"),
        (["train", S3, "--name=a"], "set MLFLOW_TRACKING_URI"),
        (["train", "feedback:a", "--name=a"], "set PICKRANK_FEEDBACK_URL"),
        (["prepare", S3, "--out=here"], "use an s3:// URI"),
        (["rank", "a", S3], "needs --out"),
        (["prepare", "s3://ann:pw@bucket/a", "--out=s3://bucket/b"], "AWS_SECRET_ACCESS_KEY"),
        (["prepare", S3, "--out=s3://bucket/b", "--env", "NOT_SET"], "cannot send 'NOT_SET'"),
        (["train", S3], "--name"),
        (["trian", S3], "did you mean 'train'"),
    ],
)
def test_what_the_cluster_cannot_see_is_refused_with_the_cure(submit, words, cure):
    refused = submit(*words)
    assert refused.status == 2, refused.err
    assert cure in refused.err, refused.err


def test_a_wrong_recipe_is_refused_here(submit, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:1")
    assert "did you mean 'epochs'" in submit("train", S3, "--name=a", "--set=epocs=1").err


@pytest.mark.slow
def test_a_cluster_that_does_not_answer_is_one_line(submit):
    failed = submit("prepare", S3, "--out=s3://bucket/prepared")
    assert failed.status == 1
    assert failed.err.startswith("error: Ray at http://127.0.0.1:")
    assert failed.err.count("\n") == 1
