"""A whole model in one file."""

from dataclasses import dataclass
from pathlib import Path

from squadsense_models.styles import state
from squadsense_models.styles.catalogue import Catalogue
from squadsense_models.styles.config import StyleConfig
from squadsense_models.styles.player import Player


@dataclass(frozen=True)
class _Snapshot:
    config: StyleConfig
    catalogue: bytes
    players: dict[str, bytes]
    bookmark: dict[int, int] | None
    source: str | None = None


def write(
    path: Path,
    config: StyleConfig,
    catalogue: Catalogue,
    players: dict[str, Player],
    bookmark: dict[int, int] | None,
    source: str | None,
) -> None:
    stored = {player_id: players[player_id].to_bytes() for player_id in sorted(players)}
    # Written beside the file and then moved, so that a crash cannot spoil the last good snapshot.
    partial = path.with_name(path.name + ".partial")
    try:
        partial.write_bytes(state.pack("snapshot", _Snapshot(config, catalogue.to_bytes(), stored, bookmark, source)))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: Path) -> tuple[StyleConfig, Catalogue, dict[str, Player]]:
    snapshot = _open(path)
    players = {player_id: Player.from_bytes(data) for player_id, data in snapshot.players.items()}
    return snapshot.config, Catalogue.from_bytes(snapshot.catalogue), players


def read_bookmark(path: Path) -> tuple[dict[int, int], str | None]:
    """How far the snapshot reaches into each partition of its source, and that source's id, if its writer said."""
    snapshot = _open(path)
    return snapshot.bookmark or {}, snapshot.source


def _open(path: Path) -> _Snapshot:
    try:
        return state.unpack("snapshot", path.read_bytes(), _Snapshot)
    except state.StateError as error:
        raise state.StateError(f"{path}: {error}") from error
