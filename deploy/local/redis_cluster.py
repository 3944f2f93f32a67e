"""A Redis Cluster on loopback, which can lose a primary and move a slot."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from deploy.local.deployment import until
from deploy.local.services import LOOPBACK, Redis, free_port, serving

PRIMARIES = 3


class RedisCluster:
    """Three primaries with a replica each, ready inside a `with` block. `url` names the first node.

    A node that has not answered for `node_timeout_s` is failed over.
    """

    def __init__(self, folder: Path, node_timeout_s: float = 2) -> None:
        options = ["--cluster-enabled", "yes", "--cluster-node-timeout", str(round(1000 * node_timeout_s))]
        options += ["--repl-diskless-sync-delay", "0", "--cluster-allow-replica-migration", "no"]
        self.nodes = [
            Redis(folder / f"node-{n}", free_port(), [*options, "--cluster-port", str(free_port())])
            for n in range(2 * PRIMARIES)
        ]
        self.url = self.nodes[0].url
        self._running = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for node in self.nodes:
                stack.enter_context(serving(node))
            self._form()
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def wait(self) -> None:
        """Wait until every node serves, all agree on who has which slots, and every replica has caught up."""

        def is_settled() -> bool:
            try:
                return (
                    len({str(_layout(node)) for node in self.nodes}) == 1
                    and len({port for _, ports in _layout(self.nodes[0]) for port in ports}) == len(self.nodes)
                    and all(b"cluster_state:ok" in _ask(node, "CLUSTER", "INFO") for node in self.nodes)
                    and not any(b"master_link_status:down" in _ask(node, "INFO", "replication") for node in self.nodes)
                )
            except redis.BusyLoadingError:  # a replica is taking its primary's copy
                return False

        until(is_settled, 60, "the Redis Cluster to settle")

    def primary_of(self, prefix: str) -> Redis:
        slot, asked = key_slot(prefix.encode()), next(node for node in self.nodes if node.process)
        port = next(ports[0] for slots, ports in _layout(asked) if slot in slots)
        return next(node for node in self.nodes if node.port == port)

    def kill_primary(self, prefix: str) -> Redis:
        """Kill the primary that serves a prefix, wait until its replica has taken over, and return the dead node."""
        primary = self.primary_of(prefix)
        primary.stop(grace_s=0)
        until(lambda: self.primary_of(prefix) is not primary, 60, "a replica to take over")
        return primary

    def restart(self, node: Redis) -> None:
        node.start()
        node.wait()
        self.wait()

    @contextmanager
    def moving_slot(self, prefix: str, keys_first: int | None = None) -> Iterator[None]:
        """Move a prefix's slot to another primary as `redis-cli` does, but pause half-way for the block.

        By then `keys_first` keys have moved, or half of them.
        """
        slot, source = key_slot(prefix.encode()), self.primary_of(prefix)
        primaries = [node for node in self.nodes if _ask(node, "ROLE")[0] == b"master" and node is not source]
        target = primaries[0]

        def move(count: int) -> bool:
            if keys := _ask(source, "CLUSTER", "GETKEYSINSLOT", slot, count):
                _ask(source, "MIGRATE", LOOPBACK, target.port, "", 0, 10_000, "KEYS", *keys)
            return bool(keys)

        _ask(target, "CLUSTER", "SETSLOT", slot, "IMPORTING", _ask(source, "CLUSTER", "MYID"))
        _ask(source, "CLUSTER", "SETSLOT", slot, "MIGRATING", _ask(target, "CLUSTER", "MYID"))
        try:
            move(_ask(source, "CLUSTER", "COUNTKEYSINSLOT", slot) // 2 if keys_first is None else keys_first)
            yield
        finally:
            while move(100):
                pass
            for node in (target, source, *primaries[1:]):
                _ask(node, "CLUSTER", "SETSLOT", slot, "NODE", _ask(target, "CLUSTER", "MYID"))

    def _form(self) -> None:
        primaries, replicas = self.nodes[:PRIMARIES], self.nodes[PRIMARIES:]
        for n, node in enumerate(primaries):
            first, end = (REDIS_CLUSTER_HASH_SLOTS * k // PRIMARIES for k in (n, n + 1))
            _ask(node, "CLUSTER", "SET-CONFIG-EPOCH", n + 1)
            _ask(node, "CLUSTER", "ADDSLOTSRANGE", first, end - 1)
        for n, node in enumerate(self.nodes):
            bus_port = _ask(node, "CONFIG", "GET", "cluster-port")[1]
            for other in self.nodes[:n]:
                _ask(other, "CLUSTER", "MEET", LOOPBACK, node.port, bus_port)
        for primary, replica in zip(primaries, replicas, strict=True):
            primary_id = _ask(primary, "CLUSTER", "MYID")
            until(lambda: primary_id in _ask(replica, "CLUSTER", "NODES"), 60, "the nodes to meet")  # noqa: B023
            _ask(replica, "CLUSTER", "REPLICATE", primary_id)
        # A replica is listed only once something has been replicated to it.
        for primary in primaries:
            _ask(primary, "CONFIG", "SET", "repl-ping-replica-period", 1)
        self.wait()


def _layout(node: Redis) -> list[tuple[range, list[int]]]:
    """Return each range of slots with its nodes' ports, the primary's first, as this node sees them."""
    ranges = sorted(_ask(node, "CLUSTER", "SLOTS"), key=lambda each: each[0])
    return [(range(first, last + 1), [member[1] for member in members]) for first, last, *members in ranges]


def _ask(node: Redis, *command: Any) -> Any:
    connection = redis.Connection(LOOPBACK, node.port, protocol=2, socket_timeout=30)
    try:
        connection.send_command(*command)
        return connection.read_response()
    finally:
        connection.disconnect()
