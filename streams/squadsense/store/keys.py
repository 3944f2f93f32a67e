"""The name of every Redis key. A game's id always comes last, so it cannot make one key look like another.

A key's name has the number of the format that brought it in. In a cluster the prefix is in braces, which puts all of
its keys in one slot. Only the first pair of braces counts, so those in a game's id change nothing.
"""

from hashlib import blake2b

FORMAT = 2


class Keys:
    def __init__(self, prefix: str, *, clustered: bool = False) -> None:
        self.clustered = clustered
        self.root = root = f"{{{prefix}}}" if clustered else prefix
        self._v1 = v1 = f"{root}:v1:"
        self._v2 = v2 = f"{root}:v2:"

        self.format = f"{root}:format"  # the newest format written; its absence means an empty Redis
        self.absent = v2 + "absent"  # never written, so a cluster refuses any command on it while the slot is moving
        self.lost = v1 + "lost"  # when a worker found its state gone
        self.records_lost = v2 + "records-lost"  # hash: stage > records that retention dropped unread. Expires.
        self.workers = v1 + "workers"  # hash: worker name > its latest report

        self.catalogue = v1 + "catalogue"  # the global regression and the styles' centres
        self.catalogue_tag = v1 + "catalogue-tag"  # its hash, to compare and swap by
        self.pending = v1 + "pending"  # set: players whose results the catalogue has yet to take in
        self.firing = v1 + "firing"  # hash: player > the alerts that their latest result raised
        self.player_index = v2 + "player-index"  # sorted set: players by style, archetype and name
        self.listings = v2 + "listings"  # hash: player > what the index has them under
        self.survey = v2 + "survey"  # hash: counts of writes, those that the last survey saw, and its win rates

        self.matches = v1 + "matches"  # sorted set: live matches, by when they began
        self.view_requests = v2 + "view-requests"  # set: live matches that someone has begun to watch
        self.feeds = v2 + "feeds"  # sorted set: the matches that have a feed, by its latest event
        self.stream_copy = v2 + "stream-copy"  # exists only within the script that rewrites a stream
        self.last_erasure = v2 + "last-erasure"  # when it was made, for `status`
        self.erased_stem = v1 + "erased:"
        self.alerts = v1 + "alerts"  # stream
        self.rejected = v1 + "rejected"  # stream
        self.webhooks_gone = v2 + "webhooks-gone"  # set: webhooks that have answered 410. Expires.

    def checkpoints(self, stage: str) -> str:
        """Hash: partition > its epoch, and how far into it the state is."""
        return f"{self._v2}checkpoints:{stage}"

    def ahead(self, stage: str, partition: int) -> str:
        """Hash: a key that was stored after the partition's checkpoint > the offset that it had reached."""
        return f"{self._v2}ahead:{stage}:{partition}"

    def partition_counts(self, topic_id: str | None) -> str:
        """Hash: a number of partitions that the ticks topic has had > when a worker first saw it."""
        return f"{self._v2}partition-counts:{topic_id}"

    def pins(self, topic_id: str | None) -> str:
        """Hash: a match that was played in the hours after partitions were added > its partition."""
        return f"{self._v2}pins:{topic_id}"

    def outbox(self, stage: str) -> str:
        """Hash: partition > outputs that Kafka may not have yet."""
        return f"{self._v1}outbox:{stage}"

    def maintenance(self, stage: str) -> str:
        """A lock that is held while a stage's state is being replaced. Expires."""
        return f"{self._v2}maintenance:{stage}"

    def set_aside(self, key: str) -> str:
        """Where a key goes that cannot be used, for an operator to look at."""
        return f"{self._v2}set-aside:{key}"

    def player(self, player_id: str) -> str:
        """A player's recent results, memberships and progression."""
        return f"{self._v1}player:{player_id}"

    def alert_state(self, player_id: str) -> str:
        """What the alert rules remember of a player. Expires."""
        return f"{self._v1}watch:{player_id}"

    def player_matches(self, player_id: str) -> str:
        """Sorted set: the matches whose feeds may name the player, by arrival. Expires."""
        return f"{self._v1}played:{player_id}"

    def unit_matches(self, player_id: str) -> str:
        """Sorted set: the matches whose feeds may name the player as a unit, by when they first did. Expires."""
        return f"{self._v2}fielded:{player_id}"

    def erased(self, player_id: str) -> str:
        """When a player's erasure arrived. It is under a hash, since their id must go."""
        return self.erased_stem + blake2b(player_id.encode(), digest_size=16).hexdigest()

    def output(self, event_id: str) -> str:
        """A style event, to send again if its result is repeated. Expires."""
        return f"{self._v1}output:{event_id}"

    def match(self, match_id: str) -> str:
        """Hash: a live match's rounds, and each squad's window, latest tick and alerts."""
        return f"{self._v2}match:{match_id}"

    def match_count(self, match_id: str) -> str:
        """How many matches have had this id. Expires."""
        return f"{self._v2}match-count:{match_id}"

    def battle(self, match_id: str) -> str:
        """Hash: a live match's tactics, and a frame for each second of its last minute."""
        return f"{self._v2}battle:{match_id}"

    def archive_writers(self, stage: str) -> str:
        """Hash: partition > the sendings that its writer of the archive has open."""
        return f"{self._v2}writers:{stage}"

    def format_1_archive_writers(self, stage: str) -> str:
        """Hash: partition > the files that its writer of format 1 has yet to put in place."""
        return f"{self._v2}shelves:{stage}"

    def view(self, match_id: str) -> str:
        """A watched match's squads as they stand now, without their windows. Expires."""
        return f"{self._v2}view:{match_id}"

    def feed(self, match_id: str) -> str:
        """Stream: a match's events. Expires."""
        return f"{self._v1}feed:{match_id}"
