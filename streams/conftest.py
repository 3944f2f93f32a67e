"""What the examples in docstrings need to run."""

import pytest

from deploy.local.services import Squadsense, free_port, serving


@pytest.fixture(scope="module")
def gateway_url(tmp_path_factory):
    with serving(Squadsense(tmp_path_factory.mktemp("gateway"), "gateway", free_port(), ["serve"], {})) as gateway:
        yield gateway.url


@pytest.fixture(autouse=True)
def _gateway_for_the_client(request, doctest_namespace):
    if request.path.name == "client.py":
        doctest_namespace["gateway_url"] = request.getfixturevalue("gateway_url")
