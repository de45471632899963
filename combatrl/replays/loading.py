"""Opens a replay directory of any game."""

from pathlib import Path

from combatrl.games.replay_format import METADATA_FILE
from combatrl.replays.animation import Animation
from combatrl.replays.combat import CombatAnimation
from combatrl.replays.game import GameAnimation
from combatrl.replays.video import VideoAnimation
from combatrl.validation.errors import InputError
from combatrl.validation.json_files import read_json


def open_replay(directory: Path) -> Animation:
    """Load the replay in `directory`. Raises InputError if it is damaged or inconsistent."""
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory.")
    if not (directory / METADATA_FILE).exists() and (
        nested := sorted(directory.glob(f"*/{METADATA_FILE}"))
    ):
        raise InputError(f"{directory} holds replays. Name one, such as {nested[-1].parent}.")
    metadata = read_json(directory / METADATA_FILE)
    if "render_error" in metadata:
        return VideoAnimation(directory, metadata)
    return (GameAnimation if "game" in metadata else CombatAnimation)(directory, metadata)
