"""Tests of the replay player in Chromium."""

import json
import re
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import combatrl
from combatrl.replays.loading import open_replay

STORED = Path(__file__).parents[1] / "stored"
READ_CANVAS = "canvas => canvas.toDataURL()"


@pytest.fixture
def open_episode(open_page):
    """Return a function that plays an episode, and returns its result and its player's page."""

    def play_and_open(*arguments, **keywords):
        played = combatrl.play_episode(*arguments, save_replay=True, **keywords)
        return played, open_page(combatrl.render_replay(played["replay"])["file"])

    return play_and_open


def read_lines(played, name):
    return list(map(json.loads, Path(played["replay"], name).read_text().splitlines()))


def read_texts(page, selector):
    return page.locator(selector).all_text_contents()


def read_pixels(page):
    return np.array(Image.open(urlopen(page.locator("canvas").evaluate(READ_CANVAS))))[..., :3]


def test_buttons_keys_and_back_control_the_player(open_episode, open_page):
    played, page = open_episode("kiter")
    time_label, button, slider = map(page.locator, (".time", ".play", ".slider"))
    initial_image, last_frame = read_pixels(page), played["steps"]
    page.keyboard.press("Space")
    expect(time_label).not_to_have_text("tick 0")
    button.click()
    paused = time_label.inner_text()
    page.wait_for_timeout(150)
    assert (time_label.inner_text(), button.inner_text()) == (paused, "Play")
    assert not np.array_equal(read_pixels(page), initial_image)

    kill_frames = [
        -(-event["tick"] // 4)
        for event in read_lines(played, "events.jsonl")
        if event["event_type"] == "agent_eliminated"
    ]
    first, second = kill_frames[:2]
    for command, expected_frame in [
        *(("Home", 0), (".next-frame", 1), (".next-event", first), ("ArrowRight", first + 1)),
        *(("Shift+ArrowLeft", first - 9), ("End", last_frame), ("PageUp", second)),
        *((".previous-event", first), ("PageDown", second), (".previous-frame", second - 1)),
        *((".markers span", first), (".events li:nth-child(2) button", second)),
        ("ArrowLeft", second - 1),
    ]:
        if command.startswith("."):
            page.locator(command).first.click()
        else:
            page.keyboard.press(command)
        assert int(slider.input_value()) == expected_frame, command

    image = read_pixels(page)
    page.wait_for_function("frame => history.state?.[0] === frame", arg=second - 1)
    Path("other.html").write_text("<title>Other</title>")
    open_page("other.html").go_back()
    expect(time_label).to_have_text(f"tick {4 * (second - 1)}")
    assert int(slider.input_value()) == second - 1
    assert np.array_equal(read_pixels(page), image)

    slider.fill(str(last_frame - 30))
    # At the default speed, these 30 frames would take 3 seconds.
    page.locator(".speed").select_option("8")
    button.click()
    expect(page.locator(".events .now").last).to_contain_text("team 0 wins", timeout=2800)
    expect(button).to_have_text("Play")


def test_every_kill_is_marked_at_its_tick_and_no_unit_is_hidden(open_episode, audit_page):
    played, page = open_episode("aggressive", env_config="teams_5v5.yaml")
    events = read_lines(played, "events.jsonl")
    kills = [event for event in events if event["event_type"] == "agent_eliminated"]
    expected = [
        "tick {tick}: {source_agent_id} eliminates {target_agent_id}".format(**kill)
        for kill in kills
    ]
    markers = page.locator(".markers span")
    assert markers.evaluate_all("markers => markers.map(marker => marker.title)")[:-1] == expected
    assert read_texts(page, ".events button")[:-1] == expected
    assert set(expected) < set(str(played).splitlines())
    assert any(kill["tick"] % 4 for kill in kills)

    page.keyboard.press("End")
    assert read_texts(page, ".agents .status").count("eliminated") == len(kills)
    returns = dict(zip(read_texts(page, ".agents b"), read_texts(page, ".return"), strict=True))
    assert len(returns) == 10
    for agent, expected_return in played["returns"].items():
        assert float(returns[agent]) == pytest.approx(expected_return, abs=1e-3)
    assert "team 0, tank, played by aggressive" in read_texts(page, ".agents small")
    assert read_texts(page, ".agents svg") == [str(number) for number in range(1, 11)]

    # Each unit's number is drawn once, and at least one marker's width from every other.
    page.evaluate(
        """() => {
          window.numbers = [];
          const context = document.querySelector("canvas").getContext("2d");
          context.fillText = (_, ...xy) => numbers.push(xy);
        }"""
    )
    page.keyboard.press("ArrowLeft")
    positions = np.array(page.evaluate("numbers")[-10:]) @ [1, 1j]
    canvas_scale = page.evaluate("getDisplayScale(document.querySelector('canvas'))")
    assert abs(positions - positions[:, None])[np.triu_indices(10, 1)].min() * canvas_scale > 20

    page.locator(".all-events").check()
    page.locator(".events button", has_text="earlier events").first.click(timeout=5000)
    page.keyboard.press("Home")
    first_hit = next(event for event in events if event["event_type"] == "agent_damaged")
    assert read_texts(page, ".events button")[0].startswith(f"tick {first_hit['tick']}: ")
    audit_page(page)
    assert page.locator(".slider").bounding_box()["width"] > 340
    page.set_viewport_size({"width": 844, "height": 390})
    assert page.locator(".screen").bounding_box()["height"] <= 390


def test_the_last_frame_shows_the_verdicts_that_play_prints(open_episode, audit_page):
    overrides = {"objective": "PECaptureVsStealth"}
    played, page = open_episode(env_config="pursuit.yaml", overrides=overrides, seed=0)
    assert [text.split(",")[0] for text in read_texts(page, ".agents small")] == [
        *("guard", "intruder", "intruder")
    ]
    page.keyboard.press("End")
    verdicts = [text.split(", ")[1] for text in read_texts(page, ".monitors .status")]
    assert verdicts == [
        "satisfied" if holds else "violated" for holds in played["satisfied"].values()
    ]
    assert set(verdicts) == {"violated"}
    verdict_events = [text for text in read_texts(page, ".events button") if "objective" in text]
    assert len(verdict_events) == 3
    assert set(verdict_events) < set(str(played).splitlines())
    audit_page(page)


def test_a_removed_agent_stops_acting(open_episode):
    overrides = {"map": ["#####", "#P.P#", "#####"], "num_agents": 2, "max_cycles": 300}
    _, page = open_episode(env_config="territory.yaml", overrides=overrides)
    assert "removed" not in read_texts(page, ".agents .status")
    page.locator(".events button", has_text="is removed").first.click()
    page.keyboard.press("End")
    expect(page.locator(".is-out .status").first).to_have_text("removed")
    expect(page.locator(".is-out .action").first).to_have_text("none")


def test_a_stored_grid_replay_draws_its_frames_and_automata(run, open_page):
    page = open_page(
        run("replay", STORED / "game_replay_1", "--out", "p.html", "--json").json["file"]
    )
    animation = open_replay(STORED / "game_replay_1")
    images = list(animation.render_frames(range(7)))
    for step, expected_status in ((6, "state 1, satisfied"), (2, "state 1, holds so far")):
        page.locator(".slider").fill(str(step))
        assert np.array_equal(read_pixels(page), images[step])
        assert read_texts(page, ".monitors .status")[0] == expected_status
    assert read_texts(page, ".diagram .current text") == ["1", "0", "0"]
    assert read_texts(page, ".transitions li")[:2] == [
        *("stays in 1 when !goal_reached", "goes to 2 when goal_reached")
    ]


def test_a_stored_combat_replay_shows_the_actions_in_its_events(open_page):
    stored = STORED / "combat_replay_1.0_of_0.1.0"
    page = open_page(combatrl.render_replay(stored, output_file="p.html")["file"])
    page.keyboard.press("ArrowRight")
    assert read_texts(page, ".action") == ["MOVE_RIGHT", "ATTACK_NEAREST"]
    assert read_texts(page, ".return") == ["\N{EN DASH}"] * 2


def test_a_policys_panel_shows_the_action_that_it_takes_next(stored_run, open_episode):
    _, page = open_episode(stored_run, overrides={"scenario.max_ticks": 40})
    page.locator(".next-frame").click()
    selected = page.locator(".choices .selected span").first.inner_text()
    percentages = re.findall(r"(?<![<\d.])([\d.]+)%", page.locator(".choices").inner_text())
    assert sum(map(float, percentages)) == pytest.approx(100, abs=0.5)
    cases = "[[1, true], [1, false], [0.5, false], [1e-6, false], [0, false]]"
    texts = page.evaluate(f"{cases}.map(values => formatProbability(...values))")
    assert texts == ["100.0%", ">99.9%", "50.0%", "<0.1%", "0.0%"]
    page.keyboard.press("ArrowRight")
    row = page.locator(".agents li", has_text=stored_run.name)
    assert selected == f"▸ {row.locator('.action').inner_text()}"
