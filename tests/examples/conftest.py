from types import SimpleNamespace

import pytest

KEY = "game-server-0123456789"


@pytest.fixture(scope="module")
def gateway(embedded):
    return SimpleNamespace(url=embedded("serve", "--tactics", "on", SQUADSENSE_KEYS__ADMIN=KEY).url, key=KEY)
