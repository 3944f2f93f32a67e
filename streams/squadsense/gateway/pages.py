"""The review and the season as single HTML files, which hold the dashboard's own code and need no server."""

import gzip
import posixpath
import re
from base64 import b64encode
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from jinja2 import Environment

from squadsense import archive
from squadsense.settings import MapPicture

STATIC = Path(__file__).with_name("static")
MOST_POINTS, MOST_SHOTS = 600_000, 30_000
"""A longer match is thinned to these, which keeps its file small enough to post in a chat."""

_RELATIVE_IMPORT = re.compile(r'(?<=from ")\.[^"]+')


def review_page(match: "archive.reader.ArchivedMatch", maps: dict[str, MapPicture]) -> str:
    review, positions = archive.review.review_match(match), match.rows(archive.schema.POSITIONS)
    playback = archive.review.pack_tracks(positions, match.rows(archive.schema.COMBAT), MOST_POINTS, MOST_SHOTS)
    playback |= archive.review.spells_and_marks(match)
    pictures = [
        {"name": name, "bounds": each.bounds, "url": _data_url(each.media_type, each.picture.read_bytes())}
        for name, each in maps.items()
        if name.lower() in (review["map"] or match.id).lower()
    ]
    packed = gzip.compress(msgspec.json.encode(playback), 6, mtime=0)
    return _bundle(
        "review/file.js", f"Review of {match.id}", {"review": review, "pictures": pictures, "playback": packed}
    )


def season_page(season: dict[str, Any]) -> str:
    return _bundle("review/season.js", f"The season of {season['name']}", season)


def _bundle(entry: str, title: str, data: dict[str, Any]) -> str:
    """Put a module and all that it imports into an import map, where each is known by its path."""

    def resolve(importer: str, found: re.Match[str]) -> str:
        wanted.append(posixpath.normpath(f"{importer}/../{found[0]}"))
        return wanted[-1]

    modules, wanted = dict[str, str](), [entry]
    while wanted:
        if (name := wanted.pop()) not in modules:
            code = _RELATIVE_IMPORT.sub(partial(resolve, name), (STATIC / name).read_text("utf-8"))
            modules[name] = _data_url("text/javascript;charset=utf-8", code.encode())
    sheets = "page.css", "live/view.css", "matches/view.css", "review/view.css"
    css = "".join((STATIC / sheet).read_text("utf-8") for sheet in sheets)
    template = Environment(autoescape=True).from_string((STATIC / "review/file.html").read_text("utf-8"))
    return template.render(title=title, css=css, modules=modules, entry=entry, data=msgspec.to_builtins(data))


def _data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"
