"""`squadsense open`: replay files into an archive, serve it, and show the first match's review."""

import asyncio
import hashlib
import sys
import webbrowser
from collections.abc import Sequence
from itertools import count, takewhile
from pathlib import Path
from threading import Thread
from typing import Annotated
from urllib.parse import quote

import pyarrow as pa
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
from squadsense.events import Fault, Reader
from squadsense.events.fast_json import TickParser
from squadsense.records import nth_match_id
from squadsense.runtime.pipeline import Pipeline
from squadsense.runtime.system import System
from squadsense.service import Service, listen, run
from squadsense.settings import Settings
from squadsense.stages.base import Options
from squadsense.store.players import store_styles
from squadsense_models.events.sources import Source
from squadsense_models.styles import StyleModel

HOME = Path(typer.get_app_dir("squadsense"))
FILES_AT_ONCE = 100
ERASING_STAGES = "styles", "history"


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
    settings.webhooks, settings.prefix = {}, "open"
    settings.model_fields_set.difference_update(["kafka", "redis"])  # past matches must not reach a running system

    async def show(system: System, url: str) -> None:
        store_styles(system.store, styles)
        typer.echo(f"\n  The review is at {url}{address}  (Ctrl-C stops it)\n")
        if browser:
            Thread(target=webbrowser.open, args=[url + address], daemon=True).start()
        await asyncio.Event().wait()

    reader, service = settings.reader(), Service(ERASING_STAGES, gateway=True, embedded=True, companion=show)
    parts, listener = _split_into_parts(files, reader), listen(service, settings)
    archive, styles = Archive(settings.archive, create=True), StyleModel(settings.styles)
    with show_compiling(with_tactics=settings.tactics != "off"), threadpool_limits(1):
        paths, known, opened = archive.paths(RESULTS), _list_ids(archive), []
        for start in range(0, len(paths), FILES_AT_ONCE):
            styles.learn_many(pa.concat_tables(map(archive.read, paths[start : start + FILES_AT_ONCE])) or [])
        for n, part in enumerate(parts, 1):
            note = HOME / "opened" / _fingerprint(part, settings)
            if not (note.exists() and note.read_text("utf-8") in known):
                first = _archive(part, f"{part[0].path.name}, {n} of {len(parts)}", reader, settings, styles)
                note.parent.mkdir(parents=True, exist_ok=True)
                note.write_text(first, "utf-8")
            opened.append(note.read_text("utf-8"))
    known = _list_ids(archive)
    if not (first := next(filter(known.__contains__, opened), "")):
        raise UserError("There is no match to review in those files.")
    stderr.print(f"They are kept in {archive.name}.")
    *_, latest = takewhile(known.__contains__, (nth_match_id(first, n) for n in count(1)))
    address = f"/#matches?match={quote(latest, safe='')}"
    run(service, settings, listener)


def _split_into_parts(files: Sequence[Path], reader: Reader) -> list[list[Source]]:
    """Each recording is a part by itself. All other files are one, since a match may be spread over them."""
    if absent := [file for file in files if not (file.is_file() or file.is_dir())]:
        raise UserError(f"There is no file {absent[0]}. Check the path; for a pipe, use `squadsense replay`.")
    parts: dict[Path | None, list[Source]] = {}
    for source in reader.open(files):
        parts.setdefault(source.path if source.kind == "recording" else None, []).append(source)
    return list(parts.values())


def _archive(part: list[Source], title: str, reader: Reader, settings: Settings, styles: StyleModel) -> str:
    """Replay some files into the archive, and return the id under which their first match was sent."""
    pipeline, first, rejections = Pipeline(settings, Options(styles=styles)), "", Rejections(prefix="")
    with show_progress(f"Opening {title}", beside_events=False) as advance:
        for batch in read_batches(part, reader, TickParser(settings.limits).parse):
            ids = (getattr(event or batch.ticks.squads[0], "match_id", "") for event in batch.events)
            first = first or next(filter(None, ids), "")
            for n, output in pipeline.run(batch.events, batch.ticks):
                if isinstance(output, Fault):
                    rejections.add(f"{batch.locate(n)}: {output.reason}")
            advance(len(batch))
        pipeline.finish()
    stderr.print(f"Read {title}." + f" Rejected: {rejections.count:,}." * bool(rejections.count))
    return first


def _fingerprint(part: list[Source], settings: Settings) -> str:
    """Hash all that decides what some files add to the archive."""
    chosen = settings.model_dump_json(include={"archive", *options.MODELS, *options.INPUT})
    digest = hashlib.sha256(f"{__version__} {Path.cwd() / str(settings.archive)} {chosen}".encode(errors="replace"))
    for source in part:
        with source.path.open("rb") as content:
            digest.update(bytes(Path(source.path.name)) + hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()


def _list_ids(archive: Archive) -> set[str]:
    return {row["match_id"] for row in list_matches(archive, sys.maxsize // 2)}
