"""`squadsense state`: back up, restore and rebuild the styles and players in Redis.

A rebuild begins from a snapshot, and applies the results and erasures since then that the matches topic still holds.
"""

import logging
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from squadsense.cli import options
from squadsense.cli.recordings import show_progress, stderr
from squadsense.errors import UserError
from squadsense.records import Erasure, Position
from squadsense.runtime.admin import administer
from squadsense.runtime.consumer import scan
from squadsense.runtime.routing import Router
from squadsense.runtime.topics import Topics, group_of, partition_of
from squadsense.settings import Settings
from squadsense.store.checkpoints import read_checkpoints
from squadsense.store.connection import Store, explain_redis_errors, open_store
from squadsense.store.erasure import marker_of, read_markers, reconcile_markers
from squadsense.store.migrations import read_checkpoints_of_any_format
from squadsense.store.players import move_positions, read_model, replace_styles, styles_paused
from squadsense.store.reports import lost_at
from squadsense_models.styles import MatchResult, Skip, StyleModel
from squadsense_models.styles.config import log_outcome
from squadsense_models.styles.model import Snapshot

log = logging.getLogger(__name__)

COMMIT_WAIT_S = 2
RECORDS_TO_RECOGNISE = 100
"""A snapshot with no topic id is matched to the topic by this many records before its bookmark."""

SnapshotFile = Annotated[Path, typer.Argument(metavar="FILE", help="A snapshot.")]


class Bookmark(NamedTuple):
    """Where a snapshot stands: each partition's first offset that it lacks, and the topic's id (None in format 1)."""

    offsets: dict[int, int]
    topic_id: str | None


@options.with_settings("redis", "prefix")
@explain_redis_errors()
def export(file: SnapshotFile, settings: Settings) -> None:
    """Write the styles and every player to a file. The workers need not stop."""
    store = open_store(settings)
    if lost_at(store):
        raise UserError("Redis has lost its state, and this would back up the loss. Run `squadsense state rebuild`.")
    # The bookmark comes first: a result that is in the snapshot and after the bookmark is only a repeat.
    reached, erased, model = _read_stored_bookmark(store), read_markers(store), read_model(store, settings)
    if not model.players:
        raise UserError(f"There are no players under the prefix {settings.prefix}. Check --redis and --prefix.")
    model.save(file, bookmark=reached.offsets, source=reached.topic_id, erased=erased)
    stderr.print(f"Wrote {_describe_size(model)} to {file}.")


@options.with_settings("redis", "prefix")
@explain_redis_errors()
def import_(
    file: SnapshotFile,
    settings: Settings,
    replace: Annotated[bool, typer.Option("--replace", help="Discard the styles and players now in Redis.")] = False,
) -> None:
    """Load a file from `state export` or `styles fit --save` into Redis. Running workers wait, then go on from it.

    Players who have been erased since are left out.
    """
    model, store = StyleModel.load(file, settings.styles), open_store(settings)
    with styles_paused(store) as token:
        if store.redis.exists(store.keys.catalogue) and not replace:
            raise UserError(f"Redis already has styles under the prefix {settings.prefix}. --replace discards them.")
        reconcile_markers(store, model, Snapshot.read(file).erased or {})
        replace_styles(store, model, token, time.time())
    stderr.print(f"Loaded {_describe_size(model)}.")


@options.with_settings(*options.SERVICES)
@explain_redis_errors()
def rebuild(
    settings: Settings,
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="The last export. Without one, only the topic is used.")
    ] = None,
    despite_gap: Annotated[
        bool, typer.Option("--despite-gap", help="Go on if the topic has dropped records that the export lacks.")
    ] = False,
) -> None:
    """Replace the styles with an export plus the results and erasures since. Running workers wait meanwhile."""
    model = StyleModel.load(file, settings.styles) if file else StyleModel(settings.styles)
    store = open_store(settings)
    with styles_paused(store) as token, show_progress("Rebuilding") as advance:
        saved = Snapshot.read(file) if file else Snapshot(settings.styles, b"", {})
        bookmark, known = Bookmark(saved.bookmark or {}, saved.source), saved.erased or {}
        ranges, ends = _plan_replay(store, settings, model, bookmark, despite_gap=despite_gap)
        erased = _replay_topic(model, settings, ranges, advance)
        reconcile_markers(store, model, known | {marker_of(store, id_): at for id_, at in erased.items()})
        move_positions(store, ends)
        replace_styles(store, model, token, time.time())
    stderr.print(f"Rebuilt {_describe_size(model)} from {sum(map(len, ranges.values())):,} records.")


def _describe_size(model: StyleModel) -> str:
    return f"{len(model.catalogue.styles)} styles and {len(model.players):,} players"


def _read_stored_bookmark(store: Store) -> Bookmark:
    """Return where the styles in Redis stand."""
    checkpoints = read_checkpoints_of_any_format(store, "styles")
    positions = {n: checkpoint.position for n, checkpoint in checkpoints.items()}
    # A topic that was made again may have fewer partitions, but it always has the first.
    topic_id = positions[0].topic_id if 0 in positions else None
    return Bookmark({n: at.offset for n, at in positions.items() if at.topic_id in (topic_id, None)}, topic_id)


def _plan_replay(
    store: Store, settings: Settings, model: StyleModel, since: Bookmark, *, despite_gap: bool
) -> tuple[dict[int, range], dict[int, Position]]:
    """Return each partition's offsets to replay, and the position at which the paused workers will then resume.

    The offsets run from the snapshot's bookmark to that position. The workers announce any later results themselves.
    """
    time.sleep(COMMIT_WAIT_S)  # for the workers to commit their last batch's offsets
    topic, group = Topics.under(settings.prefix).matches, group_of(settings.prefix, "styles")
    stored = {n: checkpoint.position for n, checkpoint in read_checkpoints(store, "styles").items()}
    with administer(settings) as admin:
        located, held, committed = admin.locate(group, topic, stored), admin.offsets(topic), admin.committed(group)
    starts = since.offsets
    if starts and not _is_in_this_topic(since, located[0].topic_id, held, model, settings):
        log.warning(
            "The topic has been made again since the snapshot, so all of it is read. What the old one had after "
            "the snapshot, erasures too, cannot be applied."
        )
        starts = {}
    if not despite_gap and any(starts.get(n, 0) < offsets.start for n, offsets in held.items()):
        raise UserError(
            "The topic has dropped records that no snapshot given here covers. Their results would be lost, and "
            "players erased by them could return. Give a newer snapshot, or --despite-gap to accept that."
        )
    # The stored position is ahead of the committed offset after a crash, and behind it after a failover.
    ends = {n: min(held[n].stop, max(at.offset, committed.get(n, 0), starts.get(n, 0))) for n, at in located.items()}
    ranges = {n: range(max(held[n].start, starts.get(n, 0)), end) for n, end in ends.items()}
    return ranges, {n: Position(located[n].topic_id, end) for n, end in ends.items()}


def _replay_topic(
    model: StyleModel, settings: Settings, ranges: Mapping[int, range], advance: Callable[[int], None]
) -> dict[str, float]:
    """Apply results and erasures to the model in their order of arrival, and return when each erasure arrived.

    A result outside its key's partition was either forwarded, or sent before partitions were added. So it counts where
    it is, and its forwarded copy does not.
    """
    router = Router(settings, "matches")
    erased: dict[str, float] = {}
    misplaced: set[tuple[str, str]] = set()
    for record in scan(settings, Topics.under(settings.prefix).matches, ranges):
        items = router.decode(record)
        for item in items:
            if isinstance(item, Erasure):
                model.forget(item.player_id)
                erased[item.player_id] = item.arrived
            elif isinstance(item, MatchResult):
                identity = (item.match_id, item.player_id)
                first = record.first_arrived
                if first and (identity in misplaced or first <= erased.get(item.player_id, 0)):
                    continue
                if partition_of(item.player_id, len(ranges)) != record.partition:
                    misplaced.add(identity)
                model.learn_one(item)
        advance(len(items))
    return erased


def _is_in_this_topic(
    since: Bookmark, topic_id: str | None, held: Mapping[int, range], model: StyleModel, settings: Settings
) -> bool:
    """Say whether a bookmark refers to this topic. One with no id does if the model has the results just before it."""
    if since.topic_id is not None:
        return since.topic_id == topic_id
    if any(n not in held or offset > held[n].stop for n, offset in since.offsets.items()):
        return False
    before = {n: range(max(held[n].start, end - RECORDS_TO_RECOGNISE), end) for n, end in since.offsets.items()}
    router = Router(settings, "matches")
    known = [
        item.player_id in model.players and model.players[item.player_id].times_played(item.match_id) > 0
        for record in scan(settings, Topics.under(settings.prefix).matches, before)
        for item in router.decode(record)
        if isinstance(item, MatchResult) and not isinstance(log_outcome(item, model.config), Skip)
    ]
    return not known or any(known)
