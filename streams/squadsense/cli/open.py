"""`squadsense open`: replay files into an archive, serve it, and show the first match's review."""

import asyncio
import hashlib
import sys
import webbrowser
from collections.abc import Container, Sequence
from pathlib import Path
from threading import Thread
from typing import Annotated
from urllib.parse import quote

import typer
from threadpoolctl import threadpool_limits

from squadsense import __version__
from squadsense.archive.reader import list_matches
from squadsense.archive.schema import RESULTS
from squadsense.archive.storage import Archive
from squadsense.cli import options
from squadsense.cli.compile import show_compiling
from squadsense.cli.recordings import Rejections, read_batches, show_progress, stderr
from squadsense.errors import UserError
from squadsense.events import Fault
from squadsense.events.fast_json import TickParser
from squadsense.runtime.pipeline import Pipeline
from squadsense.runtime.system import System
from squadsense.service import Service, listen, run
from squadsense.settings import Settings
from squadsense.stages.base import Options
from squadsense.store.players import store_styles
from squadsense_models.events.files import files_in
from squadsense_models.importers import find_importer
from squadsense_models.importers.recording import Recording
from squadsense_models.styles import StyleModel

HOME = Path(typer.get_app_dir("squadsense"))


@options.with_settings("host", "port", *options.MODELS, "archive", *options.INPUT)
def open_(
    files: options.Files,
    browser: Annotated[bool, typer.Option(help="Open the review, as well as printing its address.")] = True,
    *,
    settings: Settings,
) -> None:
    """Open recordings, and show the first match's review in a browser.

    They are kept in `--archive`, or else in your own folder of settings, so opening them again is quick.
    """
    settings.archive = settings.archive or str(HOME / "archive")
    settings.port = settings.port if settings.given("port") else 0
    settings.log_level = settings.log_level if settings.given("log_level") else "error"
    settings.webhooks = {}
    settings.model_fields_set.difference_update(["kafka", "redis"])  # past matches must not reach a running system

    async def show(system: System, url: str) -> None:
        store_styles(system.store, styles)
        typer.echo(f"\n  The review is at {url}{address}  (Ctrl-C stops it)\n")
        if browser:
            Thread(target=webbrowser.open, args=[url + address], daemon=True).start()
        await asyncio.Event().wait()

    parts, service = _split_into_parts(files, settings), Service(gateway=True, embedded=True, companion=show)
    listener, styles = listen(service, settings), StyleModel(settings.styles)
    archive = Archive(settings.archive, create=True)
    with show_compiling(with_tactics=settings.tactics != "off"), threadpool_limits(1):
        for earlier in filter(len, map(archive.read, archive.paths(RESULTS))):
            styles.learn_many(earlier)
        known = _list_by_sent_id(archive)
        opened = [_open_part(part, f"{n} of {len(parts)}", known, settings, styles) for n, part in enumerate(parts, 1)]
    if not (first := next(filter(None, map(_list_by_sent_id(archive).get, opened)), None)):
        raise UserError("There is no match to review in those files.")
    stderr.print(f"They are kept in {archive.name}.")
    address = f"/#matches?match={quote(first, safe='')}"
    run(service, settings, listener)


def _split_into_parts(given: Sequence[Path], settings: Settings) -> list[list[Path]]:
    """Each recording is a part by itself. All other files are one, since a match may be spread over them."""
    parts: dict[Path | None, list[Path]] = {}
    for file in (file for path in given for file in (files_in(path) if path.is_dir() else [path])):
        if not file.is_file():
            raise UserError(f"There is no file {file}. Check the path; for a pipe, use `squadsense replay`.")
        is_recording = find_importer(Recording(file, settings.limits.recording_bytes, stderr.print))
        parts.setdefault(file if is_recording else None, []).append(file)
    return list(parts.values())


def _open_part(files: list[Path], place: str, known: Container[str], settings: Settings, styles: StyleModel) -> str:
    """Archive the files, unless a note says that they have been. Return the id of their first match."""
    note = HOME / "opened" / _fingerprint(files, settings)
    if note.exists() and (first := note.read_text("utf-8")) in known:
        return first
    reader, pipeline = settings.reader(), Pipeline(settings, Options(styles=styles))
    first, rejections = "", Rejections(prefix="")
    with show_progress(f"Opening {files[0].name}, {place}", beside_events=False) as advance:
        for batch in read_batches(files, reader, TickParser(settings.limits).parse):
            ticks = batch.ticks
            ids = (
                ticks.squads[0].match_id if event is None else getattr(event, "match_id", "") for event in batch.events
            )
            first = first or next(filter(None, ids), "")
            for n, output in pipeline.run(batch.events, ticks):
                if isinstance(output, Fault):
                    rejections.add(f"{batch.locate(n)}: {output.reason}")
            advance(len(batch))
        pipeline.finish()
    stderr.print(f"Read {files[0].name}, {place}." + f" Rejected: {rejections.count:,}." * bool(rejections.count))
    note.parent.mkdir(parents=True, exist_ok=True)
    note.write_text(first, "utf-8")
    return first


def _fingerprint(files: list[Path], settings: Settings) -> str:
    """Hash all that decides what the files add to the archive."""
    chosen = settings.model_dump_json(include={"archive", *options.MODELS, *options.INPUT})
    digest = hashlib.sha256(f"{__version__} {Path.cwd() / str(settings.archive)} {chosen}".encode(errors="replace"))
    for file in files:
        with file.open("rb") as content:
            digest.update(bytes(Path(file.name)) + hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()


def _list_by_sent_id(archive: Archive) -> dict[str, str]:
    """Return the archive's id for the latest match that was sent under each id. A reused id is kept as `m1~2`."""
    ids = [row["match_id"] for row in reversed(list_matches(archive, sys.maxsize // 2))]
    return {sent: id_ for id_ in ids for sent in (id_, id_.rpartition("~")[0]) if sent}
