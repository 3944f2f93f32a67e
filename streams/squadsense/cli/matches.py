"""`squadsense matches`: study the archive, export a match from it, or erase a player."""

import time
from pathlib import Path
from typing import Annotated

import typer

from squadsense.archive.erasure import Erasures, read_progress, sweep
from squadsense.archive.index import migrate
from squadsense.archive.reader import ArchivedMatch
from squadsense.archive.storage import Archive
from squadsense.cli.options import OutFile, OutPage
from squadsense.cli.recordings import open_output, stderr
from squadsense.errors import UserError
from squadsense.events import encode
from squadsense_models.events.normalize import field_name

Location = Annotated[str, typer.Argument(metavar="DIR_OR_URL", help="The archive.")]
DEFAULT_SPLITS = ["map", "mode", "patch"]


def report(
    archive: Location,
    out: OutPage = Path("matches.html"),
    by: Annotated[
        list[str] | None,
        typer.Option(help="A field of the results to split by. Repeat it.", show_default=", ".join(DEFAULT_SPLITS)),
    ] = None,
) -> None:
    """Write one HTML page on which formations, tactics, styles and archetypes go with winning."""
    from squadsense.archive.report import estimate_sections, render_page, summarize_matches  # SciPy is slow to load

    evidence = summarize_matches(Archive(archive), list(map(field_name, by or DEFAULT_SPLITS)))
    for field in (field for field, values in evidence.fields.items() if by and not values):
        stderr.print(f"warning: no result has the field {field}, which --by names.")
    sections = estimate_sections(evidence)
    out.write_text(render_page(evidence, sections), "utf-8")
    clear = sum(figure.is_clear for section in sections for figure in section.figures)
    stderr.print(
        f"Wrote {out}. Matches: {evidence.matches:,}. With a winner: {evidence.decided:,}. Associations: {clear:,}."
    )


def export(archive: Location, match_id: Annotated[str, typer.Argument(help="The match.")], out: OutFile = None) -> None:
    """Write a match's ticks, combat and end as JSON Lines that `replay` takes, with no --profile."""
    match = ArchivedMatch(Archive(archive), match_id)
    with open_output(out) as file:
        file.writelines(encode(event) + b"\n" for event in match.events())


def erase(archive: Location, player_id: Annotated[str, typer.Argument(help="The player.")]) -> None:
    """Take a player out of an archive, for good. A worker does this when the gateway erases one."""
    files = Archive(archive)
    migrate(files)
    Erasures(files).add(player_id.strip(), time.time())
    stderr.print(f"Files that named an erased player, and no longer do: {sweep(files):,}.")
    if unreadable := read_progress(files).unreadable:
        raise UserError(
            f"These cannot be read, and may name the player. Restore or delete them: {', '.join(unreadable)}"
        )
