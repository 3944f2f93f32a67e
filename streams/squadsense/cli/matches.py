"""`squadsense matches`: review a match, study the archive, export a match from it, or erase a player."""

from pathlib import Path
from typing import Annotated

import typer

from squadsense.archive import erasure
from squadsense.archive.migrations import migrate
from squadsense.archive.reader import ArchivedMatch
from squadsense.archive.review import review_season
from squadsense.archive.storage import Archive
from squadsense.cli.options import OutFile, OutPage, with_settings
from squadsense.cli.recordings import open_output, stderr
from squadsense.errors import UserError
from squadsense.events import encode
from squadsense.gateway.pages import review_page, season_page
from squadsense.settings import Settings
from squadsense_models.events.columns import field_name

Location = Annotated[str, typer.Argument(metavar="DIR_OR_URL", help="The archive.")]
MatchId = Annotated[str, typer.Argument(help="The match.")]
DEFAULT_SPLITS = ["map", "mode", "patch"]


@with_settings()
def review(archive: Location, match_id: MatchId, out: OutPage = Path("review.html"), *, settings: Settings) -> None:
    """Write a match's review and playback as one HTML file, which needs no server."""
    out.write_text(review_page(ArchivedMatch(Archive(archive), match_id), settings.maps), "utf-8")
    stderr.print(f"Wrote {out}.")


def report(
    archive: Location,
    out: OutPage = Path("matches.html"),
    by: Annotated[
        list[str] | None,
        typer.Option(help="A field of the results to split by. Repeat it.", show_default=", ".join(DEFAULT_SPLITS)),
    ] = None,
    team: Annotated[str | None, typer.Option(help="Write this team's season.")] = None,
    squad: Annotated[str | None, typer.Option(help="Write this squad's season; on one side only, with --team.")] = None,
    player: Annotated[str | None, typer.Option(help="Write the season of the player with this id or name.")] = None,
) -> None:
    """Write one HTML page on what goes with winning, or on the season of a team, a squad or a player."""
    if team or squad or player:
        if by:
            raise UserError("A season cannot be split with --by.")
        season = review_season(Archive(archive), team, squad, player)
        out.write_text(season_page(season), "utf-8")
        stderr.print(f"Wrote {out}. Matches: {len(season['matches']):,}. Fights: {len(season['fights']):,}.")
        return
    from squadsense.archive.report import compare_matches, render_page  # SciPy is slow to load

    found = compare_matches(Archive(archive), list(map(field_name, by or DEFAULT_SPLITS)))
    for field in (field for field in by or () if f"field {field_name(field)}" not in found.found):
        stderr.print(f"warning: no result has the field {field_name(field)}, which --by names.")
    out.write_text(render_page(found), "utf-8")
    matches, clear = found.sections[0].matches, sum(f.is_clear for each in found.sections for f in each.figures)
    stderr.print(f"Wrote {out}. Matches: {matches:,}. With a winner: {found.decided:,}. Associations: {clear:,}.")


def export(archive: Location, match_id: MatchId, out: OutFile = None) -> None:
    """Write a match's ticks, combat and end as JSON Lines that `replay` takes, with no --profile."""
    match = ArchivedMatch(Archive(archive), match_id)
    with open_output(out) as file:
        file.writelines(encode(event) + b"\n" for event in match.events())


def erase(archive: Location, player_id: Annotated[str, typer.Argument(help="The player.")]) -> None:
    """Take a player out of an archive, for good. A worker does this when the gateway erases one."""
    files = Archive(archive)
    migrate(files)
    erasure.erase(files, player_id.strip())
    stderr.print(f"Files that named an erased player, and no longer do: {erasure.sweep(files):,}.")
    if unreadable := erasure.read_progress(files).unreadable:
        raise UserError(
            f"These cannot be read, and may name the player. Restore or delete them: {', '.join(unreadable)}"
        )
