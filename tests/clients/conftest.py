import shutil
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest

from deploy.local import hosts
from tests.conftest import missing

GAMES = Path(__file__).with_name("games")
KEY = "game-server-0123456789"


@pytest.fixture(scope="module")
def gateway(embedded):
    return SimpleNamespace(url=embedded("serve", "--tactics", "on", SQUADSENSE_KEYS__ADMIN=KEY).url, key=KEY)


@pytest.fixture(scope="session")
def require():
    """Checks that a host is installed, and ready to run games."""

    @cache
    def require(host):
        for name in hosts.PROGRAMS[host]:
            shutil.which(name, path=hosts.SEARCH_PATH) or missing(f"{name} is not installed; `make test` installs it")
        if host is hosts.typescript and not (hosts.CLIENTS / "typescript" / "dist").exists():
            missing("the TypeScript package is not built; `make test` builds it")
        return host

    return require
