"""Which of this machine's environment variables go with work that is sent to a cluster.

Whoever has Ray's token can read a job's variables, and they override the nodes' own role. So
settings go by default, and a secret only if it is named.
"""

import os
from collections.abc import Iterable

from pickrank.credentials import is_secret_variable, without_credentials
from pickrank.errors import InputError, quote
from pickrank.system.progress import log

# What other nodes need to find the same stores as this machine, by the start of the name.
_SETTINGS = (
    "PICKRANK_",
    "MLFLOW_TRACKING_URI",
    "MLFLOW_TRACKING_INSECURE_TLS",
    "MLFLOW_REGISTRY_URI",
    "MLFLOW_WORKSPACE",
    "MLFLOW_HTTP_REQUEST_",
    "MLFLOW_S3_ENDPOINT_URL",
    "MLFLOW_S3_IGNORE_TLS",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_ENDPOINT_URL",
)
_NAMED = "PICKRANK_JOB_ENV"


def job_variables(named: Iterable[str] = ()) -> dict[str, str]:
    """Returns the settings, and the variables that `named` or PICKRANK_JOB_ENV names."""
    names = {*named, *os.environ.get(_NAMED, "").replace(",", " ").split()}
    for name in sorted(names - set(os.environ)):
        # What follows an equals sign may be the secret itself.
        shown = quote(name.partition("=")[0])
        raise InputError(f"cannot send {shown} with the job; export it, and give only its name")
    variables = {name: os.environ[name] for name in names}
    for name in sorted(set(os.environ) - names - {"PICKRANK_HOME", _NAMED}):
        if name.startswith(_SETTINGS) and not is_secret_variable(name):
            variables[name] = without_credentials(os.environ[name])
            if variables[name] != os.environ[name]:
                log.info(f"{name} goes to the cluster without its credentials, as it is not named")
    return variables
