"""What the examples in docstrings need to run."""

import os
from collections.abc import Iterator
from typing import Any

import pytest

from deploy.local.services import Squadsense, free_port, serving


@pytest.fixture(scope="module")
def gateway_url(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    unset = {name: "" for name in os.environ if name.startswith("SQUADSENSE_")}  # a developer's own settings
    with serving(Squadsense(tmp_path_factory.mktemp("gateway"), "gateway", free_port(), ["serve"], unset)) as gateway:
        yield gateway.url


@pytest.fixture(autouse=True)
def _gateway_for_the_client(request: pytest.FixtureRequest, doctest_namespace: dict[str, Any]) -> None:
    if request.path.name == "client.py":
        doctest_namespace["gateway_url"] = request.getfixturevalue("gateway_url")
