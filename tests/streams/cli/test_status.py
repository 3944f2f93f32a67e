"""What `status` finds in servers that are set up as managed ones often are."""

import secrets
from contextlib import closing

import pytest
from kafka import KafkaAdminClient
from redis import Redis as Client

from deploy.local.deployment import until
from deploy.local.services import Redis, free_port, serving
from squadsense.cli.status import diagnose
from squadsense.runtime.admin import Admin, administer
from squadsense.settings import load_settings

NO_CONFIG = ["--rename-command", "CONFIG", ""]


def complaints(about, **settings):
    findings = [finding for finding in diagnose(load_settings(**settings)).findings if finding.about == about]
    return [f.text for f in findings if not f.ok], [f.text for f in findings if f.warning]


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        (["--maxmemory-policy", "allkeys-lru", *NO_CONFIG], "allkeys-lru"),
        (["--appendonly", "no", *NO_CONFIG], "appendonly is no"),
        (["--cluster-enabled", "yes", *NO_CONFIG], "Cannot use the Redis Cluster yet"),
        (["--appendfsync", "everysec"], "everysec"),
    ],
)
def test_a_redis_that_can_lose_state_is_named_with_or_without_config(tmp_path, kafka, options, fault):
    with serving(Redis(tmp_path, free_port(), options)) as redis:
        (wrong,), _ = complaints("Redis", kafka=kafka.address, redis=redis.url)
    assert fault in wrong


def test_a_cluster_is_well_but_a_primary_with_no_replica_is_a_risk(tmp_path, kafka):
    with serving(Redis(tmp_path, free_port(), ["--cluster-enabled", "yes"])) as redis:
        with closing(Client(port=redis.port, host="127.0.0.1")) as node:
            node.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
            until(lambda: node.cluster("info")["cluster_state"] == "ok")
        wrong, (warning,) = complaints("Redis", kafka=kafka.address, redis=redis.url)
    assert (wrong, "no replica" in warning) == ([], True)


@pytest.mark.parametrize(("withheld", "doubt"), [("CONFIG", "appendfsync"), ("INFO", "INFO")])
def test_what_cannot_be_checked_is_a_warning(tmp_path, kafka, withheld, doubt):
    with serving(Redis(tmp_path, free_port(), ["--rename-command", withheld, ""])) as redis:
        wrong, (warning,) = complaints("Redis", kafka=kafka.address, redis=redis.url)
    assert (wrong, doubt in warning) == ([], True)


def test_a_compacted_topic_is_wrong_and_one_replica_is_a_risk_among_several_brokers(kafka, redis, monkeypatch):
    settings = {"kafka": kafka.address, "redis": redis.url, "prefix": secrets.token_hex(4)}
    with closing(KafkaAdminClient(bootstrap_servers=kafka.address)) as operator:
        compacted = {f"{settings['prefix']}.matches": {"configs": {"cleanup.policy": "compact"}}}
        operator.create_topics(compacted, wait_for_metadata=True)
    with administer(load_settings(**settings)) as admin:
        admin.create_topics()

    (wrong,), warnings = complaints("Topics", **settings)
    assert ("cleanup.policy=delete" in wrong, warnings) == (True, [])
    monkeypatch.setattr(Admin, "brokers", lambda _: 3)
    assert "one replica among 3" in complaints("Topics", **settings)[1][0]
