import pytest

from servers import api_client


@pytest.fixture
def client(bundle_folder):
    with api_client(bundle_folder) as client:
        yield client
