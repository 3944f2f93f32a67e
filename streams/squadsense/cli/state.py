"""`squadsense state`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from squadsense.cli import options
from squadsense.cli.recordings import progress, stderr
from squadsense.errors import UserError
from squadsense.settings import load_settings
from squadsense_models.styles import StyleModel
from squadsense_models.styles.model import read_bookmark

app = typer.Typer(no_args_is_help=True, help="Back up, restore and rebuild the styles and players in Redis.")

Snapshot = Annotated[Path, typer.Argument(metavar="FILE", help="A snapshot.")]


@app.command()
def export(
    file: Snapshot, redis: options.Redis = None, prefix: options.Prefix = None, config: options.Config = None
) -> None:
    """Write the styles and every player to a file. The workers need not stop."""
    from squadsense.rebuilding import bookmark
    from squadsense.store.connection import open_store
    from squadsense.store.players import read_model
    from squadsense.store.reports import lost_at

    settings = load_settings(config, redis=redis, prefix=prefix)
    store = open_store(settings)
    if lost_at(store):
        raise UserError("Redis has lost its state, and this would back up the loss. Run `squadsense state rebuild`.")
    # The bookmark comes first: a result that is in the snapshot and after the bookmark is only a repeat.
    reached, model = bookmark(store), read_model(store, settings)
    if not model.players:
        raise UserError(f"There are no players under the prefix {settings.prefix}. Check --redis and --prefix.")
    model.save(file, bookmark=reached.offsets, source=reached.topic_id)
    stderr.print(f"Wrote {_size(model)} to {file}.")


@app.command("import")
def import_(
    file: Snapshot,
    replace: Annotated[bool, typer.Option("--replace", help="Discard the styles and players now in Redis.")] = False,
    redis: options.Redis = None,
    prefix: options.Prefix = None,
    config: options.Config = None,
) -> None:
    """Load a file from `state export` or `styles fit --save` into Redis. Running workers wait, then go on from it."""
    from squadsense.store.connection import open_store
    from squadsense.store.players import replace_styles, styles_paused

    settings = load_settings(config, redis=redis, prefix=prefix)
    model, store = StyleModel.load(file, settings.styles), open_store(settings)
    with styles_paused(store) as token:
        if store.redis.exists(store.keys.catalogue) and not replace:
            raise UserError(f"Redis already has styles under the prefix {settings.prefix}. --replace discards them.")
        replace_styles(store, model, token, time.time())
    stderr.print(f"Loaded {_size(model)}.")


@app.command()
def rebuild(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="The last export. Without one, only the topic is used.")
    ] = None,
    despite_gap: Annotated[
        bool, typer.Option("--despite-gap", help="Go on if the topic has dropped records that the export lacks.")
    ] = False,
    kafka: options.Kafka = None,
    redis: options.Redis = None,
    prefix: options.Prefix = None,
    config: options.Config = None,
) -> None:
    """Replace the styles with an export plus the results and erasures since. Running workers wait meanwhile."""
    from squadsense.rebuilding import Bookmark, relearn, stretch_to_replay
    from squadsense.store.connection import open_store
    from squadsense.store.players import move_positions, replace_styles, styles_paused

    settings = load_settings(config, kafka=kafka, redis=redis, prefix=prefix)
    model = StyleModel.load(file, settings.styles) if file else StyleModel(settings.styles)
    store = open_store(settings)
    with styles_paused(store) as token, progress("Rebuilding") as advance:
        since = Bookmark(*read_bookmark(file)) if file else Bookmark({}, None)
        stretch, ends = stretch_to_replay(store, settings, model, since, despite_gap=despite_gap)
        for events in relearn(model, settings, stretch):
            advance(events)
        move_positions(store, ends)
        replace_styles(store, model, token, time.time())
    stderr.print(f"Rebuilt {_size(model)} from {sum(map(len, stretch.values())):,} records.")


def _size(model: StyleModel) -> str:
    return f"{len(model.styles())} styles and {len(model.players):,} players"
