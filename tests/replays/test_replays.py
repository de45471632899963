import base64
import io
import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import combatrl
from combatrl.envs.registry import ENV_CONFIGS
from combatrl.replays.events import EventLog
from combatrl.replays.loading import open_replay
from combatrl.replays.tiles import encode_tiles

STORED = Path(__file__).parents[1] / "stored"
FILES = ("metadata.json", "frames.jsonl", "events.jsonl", "summary.json", "monitors.json")


@pytest.mark.parametrize("env_id", list(ENV_CONFIGS)[3:])
def test_a_replay_of_any_game_renders_the_recorded_episode(env_id):
    overrides = {"objective": "G true", "max_steps_per_episode": 12, "capture_replays": True}
    batch = combatrl.make_batch(env_id, 2, seed=5, autoreset=False, **overrides)
    batch.reset()
    images, rng = [batch.game.draw(1)], np.random.default_rng(0)
    while batch.running[1]:
        batch.step(rng.integers(0, batch.masks.shape[-1], batch.actions.shape))
        images.append(batch.game.draw(1))
    animation = open_replay(*Path("replays").glob("*_seed-6"))
    assert np.array_equal(list(animation.render_frames(range(99))), images)
    assert len(animation.monitors["player_0"].states) == len(images)


def test_territory_lists_every_claim_and_payout_and_play_counts_them():
    played = combatrl.play_episode(env_config="territory.yaml", save_replay=True)
    lines = Path(played["replay"], "frames.jsonl").read_text().splitlines()
    frames, animation = list(map(json.loads, lines)), open_replay(Path(played["replay"]))
    story = str(played).splitlines()
    assert len(story) < 25
    is_expected = {
        "claims a resource": lambda frame, agent: f"{agent}_resource_claimed" in frame["labels"],
        "receives a payout": lambda frame, agent: frame["rewards"][agent] > 0,
    }
    for text, predicate in is_expected.items():
        expected = [
            (frame["step"], agent)
            for frame in frames
            for agent in animation.players
            if predicate(frame, agent)
        ]
        actual = [(event.time, event.agent_id) for event in animation.events if event.text == text]
        assert actual == expected != []
        totals = sorted(Counter(agent for _, agent in expected).items())
        assert f"  {text}: {', '.join(f'{agent} {count}' for agent, count in totals)}" in story


def test_a_label_that_stays_true_is_one_event_with_its_duration():
    log = EventLog()
    for step, labels in enumerate(["a", "ab", "", "a"], 1):
        log.add_labels(step, labels)
    actual = [f"{event.format_time('step')}: {event.text}" for event in log.list_events()]
    assert actual == ["steps 1 to 2: a is true", "step 2: b is true", "step 4: a is true"]


def test_a_zone_capture_has_the_tick_of_the_first_point():
    log = EventLog()
    for tick, scores in {4: (0, 0), 8: (3, 0), 12: (7, 0), 16: (7, 1)}.items():
        log.add_zone_scores(tick, {f"team{team}_zone_score": scores[team] for team in (0, 1)})
    actual = [(event.time, event.text) for event in log.list_events()]
    assert actual == [(6, "team 0 captures the zone"), (16, "team 1 captures the zone")]


def test_play_keeps_the_ends_of_a_long_story():
    overrides = {"max_cycles": 1000, "regrow_rate": 0.5}
    story = str(combatrl.play_episode(env="combatrl/Coins-v0", overrides=overrides)).splitlines()
    assert len(story) < 45
    assert sum(line.endswith(" more)") for line in story) == 1
    assert any(line.startswith("  takes its partner's coin: player_0 ") for line in story)


@pytest.mark.parametrize("file", ["agents.jsonl", "decisions.jsonl"])
def test_a_truncated_file_of_agents_or_decisions_is_rejected(run, stored_run, file):
    flags = ("--set", "scenario.max_ticks=20", "--save-replay", "--json")
    path = Path(run("play", "--policy", stored_run, *flags).json["replay"], file)
    path.write_text(path.read_text().partition("\n")[2])
    assert f"{path}: has 4 lines; expected 5." in run("replay", path.parent, "--validate").err


def test_tiles_reconstruct_the_images():
    images = np.random.default_rng(0).integers(0, 255, (3, 20, 13, 3), np.uint8)
    images[2, :16] = images[1, :16]
    tiles = encode_tiles(images)
    sheet = np.array(Image.open(io.BytesIO(base64.b64decode(tiles["sheet"].partition(",")[2]))))
    canvas = np.zeros((24, 16, 3), np.uint8)
    for image, change in zip(images, tiles["changes"], strict=True):
        for cell_index, tile in zip(change[::2], change[1::2], strict=True):
            (y, x), (top, left) = divmod(cell_index * 8, 16), divmod(tile * 8, len(sheet))
            canvas[8 * y : 8 * y + 8, x : x + 8] = sheet[8 * top : 8 * top + 8, left : left + 8]
        assert np.array_equal(canvas[:20, :13], image)
    assert len(tiles["changes"][2]) == 4


@pytest.mark.parametrize(
    ("name", "frame_count"),
    [("combat_replay_1.0_of_0.1.0", 4), ("combat_replay_1.0", 6), ("game_replay_1", 7)],
)
def test_a_stored_replay_exports_to_html_and_gif(run, name, frame_count):
    shutil.copytree(STORED / name, "moved")
    assert run("replay", "moved", "--validate", "--json").json["frames"] == frame_count
    assert not Path("moved/replay.html").exists()
    assert run("replay", "moved", "--json").json["file"] == "moved/replay.html"
    assert run("replay", "moved", "--out", "a/b.GIF").code == 0
    gif = Image.open("a/b.GIF")
    assert (gif.n_frames > 2, gif.width >= 480) == (True, True)
    assert "already exists" in run("replay", "moved", "--out", "a/b.GIF").err


@pytest.mark.parametrize("name", ["combat_replay_1.0", "game_replay_1"])
@pytest.mark.parametrize("damage", ["truncated", "empty", "wrong_schema", "binary", "missing"])
def test_the_error_names_the_damaged_file(run, name, damage):
    for file in (file_name for file_name in FILES if (STORED / name / file_name).exists()):
        path = shutil.copytree(STORED / name, Path(f"copy of {file}")) / file
        content = path.read_bytes()
        damaged_contents = {
            "truncated": content[: len(content) // 2],
            "wrong_schema": b'{"a": 1}\n',
            "binary": b"\xff\0\1",
        }
        path.write_bytes(damaged_contents.get(damage, b""))
        if damage == "missing":
            if file == "monitors.json":
                continue
            path.unlink()
        output = run("replay", path.parent, "--validate")
        assert (output.code, output.err.startswith(f"error: {path}")) == (2, True), output.err


@pytest.mark.parametrize(
    ("name", "file", "line_index", "overrides", "message"),
    [
        ("combat_replay_1.0", "frames.jsonl", 0, {"tick": 1}, "does not begin at tick 0"),
        ("combat_replay_1.0", "frames.jsonl", 2, {"tick": 4}, "tick 4 follows tick 4"),
        ("combat_replay_1.0", "frames.jsonl", 2, {"match_id": "x"}, "match_id is 'x'"),
        ("combat_replay_1.0", "events.jsonl", 3, {"tick": 99}, "no frame covers tick 99"),
        ("combat_replay_1.0", "events.jsonl", 3, {"source_agent_id": "x"}, "'x' is not a unit"),
        (
            "combat_replay_1.0",
            "events.jsonl",
            3,
            {"event_id": "duel_seed_3:tick-0:event-0"},
            "twice",
        ),
        ("combat_replay_1.0", "summary.json", 0, {"winner_team_id": 1}, "winner_team_id None"),
        ("combat_replay_1.0", "summary.json", 0, {"event_count": 3}, "summary.json counts 3"),
        ("combat_replay_1.0", "metadata.json", 0, {"config_hash": "0"}, "config_hash"),
        ("combat_replay_1.0", "metadata.json", 0, {"replay_schema_version": "2.0"}, "reads '1.0'"),
        ("game_replay_1", "frames.jsonl", 1, {"labels": ["timeout"]}, "do not lead to its labels"),
        (
            "game_replay_1",
            "frames.jsonl",
            1,
            {"actions": {"player_0": 9, "player_1": 0, "player_2": 0}},
            "unknown action 9",
        ),
        ("game_replay_1", "summary.json", 0, {"returns": {"player_0": 99}}, "do not add up"),
        ("game_replay_1", "metadata.json", 0, {"game": "persuit"}, "Did you mean 'pursuit'"),
    ],
)
def test_inconsistent_files_are_rejected(run, name, file, line_index, overrides, message):
    path = shutil.copytree(STORED / name, Path("copy")) / file
    lines = path.read_text().splitlines() if file.endswith("l") else [path.read_text()]
    lines[line_index] = json.dumps(json.loads(lines[line_index]) | overrides)
    path.write_text("\n".join(lines))
    output = run("replay", "copy", "--validate")
    assert (output.code, message in output.err) == (2, True), output.err
