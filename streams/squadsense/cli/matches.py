"""`squadsense matches ...`: study the archive."""

from pathlib import Path
from typing import Annotated

import typer

from squadsense.cli.recordings import opened, stderr
from squadsense.events import encode
from squadsense_models.events.normalize import field_name

app = typer.Typer(help="Learn from past matches, export one, or erase a player.", no_args_is_help=True)

Location = Annotated[str, typer.Argument(metavar="DIR_OR_URL", help="The archive.")]
BY = ["map", "mode", "patch"]


@app.command()
def report(
    archive: Location,
    out: Annotated[Path, typer.Option("--out", "-o", help="The page to write.")] = Path("matches.html"),
    by: Annotated[
        list[str] | None,
        typer.Option(help="A field of the results to split by. Repeat it.", show_default=", ".join(BY)),
    ] = None,
) -> None:
    """Write one HTML page on which formations, tactics, styles and archetypes go with winning."""
    from squadsense.archive.report import estimate_sections, render_page, summarize_matches
    from squadsense.archive.storage import Archive

    evidence = summarize_matches(Archive(archive), list(map(field_name, by or BY)))
    for field in (field for field, values in evidence.fields.items() if by and not values):
        stderr.print(f"warning: no result has the field {field}, which --by names.")
    found = estimate_sections(evidence)
    out.write_text(render_page(evidence, found), "utf-8")
    clear = sum(figure.is_clear for section in found for figure in section.figures)
    stderr.print(
        f"Wrote {out}. Matches: {evidence.matches:,}. With a winner: {evidence.decided:,}. Associations: {clear:,}."
    )


@app.command()
def export(
    archive: Location,
    match_id: Annotated[str, typer.Argument(help="The match.")],
    out: Annotated[Path | None, typer.Option("--out", "-o", help="A file, or .gz, not standard output.")] = None,
) -> None:
    """Write a match's ticks, combat and end as JSON Lines that `replay` takes, with no --profile."""
    from squadsense.archive.reader import ArchivedMatch
    from squadsense.archive.storage import Archive

    match = ArchivedMatch(Archive(archive), match_id)
    with opened(out) as file:
        file.writelines(encode(event) + b"\n" for event in match.events())


@app.command()
def erase(archive: Location, player_id: Annotated[str, typer.Argument(help="The player.")]) -> None:
    """Take a player out of an archive that no worker is writing to. A worker does this when the gateway erases one."""
    from squadsense.archive.schema import TABLES
    from squadsense.archive.storage import Archive
    from squadsense.archive.writer import PartitionWriter

    folder = Archive(archive)
    shelf = PartitionWriter(folder, TABLES, "erasure")
    shelf.erase(player_id.strip())
    folder.publish(moves := shelf.flush())
    stderr.print(f"Files that named the player, and no longer do: {len(moves):,}.")
