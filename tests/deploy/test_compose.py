import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import yaml
from kafka import KafkaConsumer
from redis import Redis

from deploy.local.deployment import until
from deploy.local.services import LOOPBACK

FILE = Path(__file__).parents[2] / "docker-compose.yml"


def test_the_file_follows_the_compose_specification():
    check = [sys.executable, "-m", "check_jsonschema", "--builtin-schema=vendor.compose-spec", FILE]
    assert subprocess.run(check).returncode == 0


def test_ports_are_published_on_loopback_only():
    ports = [
        port for service in yaml.safe_load(FILE.read_text())["services"].values() for port in service.get("ports", [])
    ]
    assert {port.split(":")[0] for port in ports} == {LOOPBACK}


def test_health_checks_pass_only_for_what_is_running(stack, services):
    for name in ("redis", "gateway", "styles", "formations", "archive"):
        assert stack.passes(name, services[name]["healthcheck"]), name
    assert not stack.passes("formations-gpu", services["formations-gpu"]["healthcheck"])


def test_events_become_labels_that_the_host_can_read_from_kafka(stack, traffic):
    host_listener = f"{LOOPBACK}:{stack.port('kafka', 9092)}"
    seen = set()
    with closing(
        KafkaConsumer("squadsense.labels", bootstrap_servers=host_listener, auto_offset_reset="earliest")
    ) as labels:

        def both_kinds():
            seen.update(json.loads(record.value)["type"] for batch in labels.poll(200).values() for record in batch)
            return len(seen) == 2

        until(both_kinds, 180, "a label from each worker")
    assert seen == {"formation", "style"}


def test_redis_neither_loses_nor_evicts_a_write(stack):
    durable = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
    with Redis(LOOPBACK, stack.port("redis", 6379), decode_responses=True) as redis:
        assert redis.config_get(*durable) == durable


def test_the_gpu_worker_exits_rather_than_fall_back_to_the_cpu(stack, services):
    service = services["formations-gpu"]
    worker = stack.start_image("no-gpu", service["command"], service["environment"] | {"CUDA_VISIBLE_DEVICES": "-1"})
    assert worker.child.wait(120) == 1
    assert "Cannot use CUDA" in worker.log.read_text()
