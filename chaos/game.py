"""A game server that sends numbered results, and keeps its own account of those that were accepted."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import httpx
import orjson
from kafka import KafkaProducer

from chaos.verifier import Event, require
from deploy.local.deployment import Deployment, until
from deploy.local.kafka_tools import Record
from deploy.local.services import Squadsense
from deploy.local.traffic import ERASURE, Message

PLAYERS = [f"player-{n:02}" for n in range(20)]
HTTP = httpx.Client(trust_env=False, timeout=30)


class Game:
    """The verifier holds squadsense to `accepted`, whatever has become of the topics since."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._numbers = itertools.count()
        self._unposted: deque[Event] = deque()
        self.accepted: list[Record] = []

    @property
    def is_waiting(self) -> bool:
        """Whether it has results that the gateway has yet to accept."""
        return bool(self._unposted)

    def results(self, count: int) -> list[Event]:
        """New results. Every player is in every match."""
        numbers = (divmod(n, len(PLAYERS)) for n in itertools.islice(self._numbers, count))
        return [
            {"match_id": f"match-{match}", "player_id": PLAYERS[n], "ts": match, "score": 500 + 37 * ((n + match) % 11)}
            for match, n in numbers
        ]

    def message(self, result: Event) -> Message:
        return Message(self._deployment.topics.matches, result["player_id"].encode(), orjson.dumps(result))

    def erasure(self, player_id: str) -> Message:
        return self.message({"player_id": player_id})._replace(kind=ERASURE)

    def produce(self, count: int) -> None:
        """Write new results straight to Kafka."""
        self.write(map(self.message, self.results(count)))

    def write(self, messages: Iterable[Message], *, owed: bool = True) -> None:
        with closing(KafkaProducer(bootstrap_servers=self._deployment.kafka.address.split(","))) as producer:
            sent = [(m, producer.send(m.topic, m.value, m.key, m.headers, m.partition)) for m in messages]
            for message, receipt in sent:
                receipt.get(60)
                if owed:
                    self.note(message)

    def note(self, message: Message) -> None:
        self.accepted.append(Record(0, 0, time.time(), message.value, message.kind))

    def post(self, gateway: Squadsense, count: int) -> None:
        """Post new results in one request, again and again until it is accepted."""
        results = self.results(count)
        self._unposted += results
        until(lambda: self._try(gateway, results), 90, "the gateway to accept some results")
        self._unposted.clear()

    @contextmanager
    def posting(self, gateway: Squadsense) -> Iterator[None]:
        """Post five results a second, one by one. One that is refused goes to the back of the queue."""
        stop = threading.Event()

        def keep_posting() -> None:
            while not stop.wait(0.2):
                self._unposted += self.results(int(len(self._unposted) < len(PLAYERS)))
                if self._try(gateway, [self._unposted[0]]):
                    self._unposted.popleft()
                else:
                    self._unposted.rotate(-1)

        with ThreadPoolExecutor(1) as thread:
            posted = thread.submit(keep_posting)
            try:
                yield
            finally:
                stop.set()
        posted.result()
        self.post(gateway, 1)

    def _try(self, gateway: Squadsense, results: list[Event]) -> bool:
        with suppress(httpx.TransportError):
            answer = HTTP.post(f"{gateway.url}/v1/events", json=results)
            if answer.status_code != 503:
                require(answer.is_success and answer.json()["accepted"] == len(results), f"refused: {answer.text}")
                for result in results:
                    self.note(self.message(result))
                return True
        return False
