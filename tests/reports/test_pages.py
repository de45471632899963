"""Tests of the reports' pages in Chromium."""

import csv
import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

HTML_INJECTION, CSV_INJECTION = "<script>alert(1)<img src=x onerror=alert(2)>$x$|", "=1+1"
HUNT_FLAGS = ("--env", "combatrl/StagHunt-v0", "--set", "objective=G !both_hare & F both_stag")
#: Returns the table cells that extend beyond the viewport, or that have no visible header.
FIND_HIDDEN_CELLS = """[...document.querySelectorAll("td")].filter(cell =>
    cell.checkVisibility() && (
        cell.querySelector(".value")?.getBoundingClientRect().right > innerWidth
        || cell.getBoundingClientRect().right > innerWidth
        || !cell.closest("table").tHead.checkVisibility()
            && !getComputedStyle(cell, "::before").content.includes(cell.dataset.label.slice(0, 3))
    )).map(cell => cell.outerHTML)"""
A4_CONTENT_WIDTH = 688


@pytest.fixture
def check_report(open_page, audit_page, run_page_commands):
    """Return a function that checks what every report must do, and returns its page."""

    def check(directory, result):
        page = open_page(f"{directory}/report.html")
        assert page.locator("h1").inner_text() == result["verdict"]
        audit_page(page)
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 23, 28)"
        assert page.evaluate(FIND_HIDDEN_CELLS) == []

        page.set_viewport_size({"width": A4_CONTENT_WIDTH, "height": 1000})
        page.emulate_media(media="print")
        assert page.evaluate(FIND_HIDDEN_CELLS) == []
        assert page.evaluate("getComputedStyle(document.body).printColorAdjust") == "exact"
        assert page.locator("pre").last.is_visible()
        page.emulate_media(media="screen")

        links = set(page.evaluate("[...document.links].map(link => link.getAttribute('href'))"))
        files = [path for path in Path(directory).rglob("*.*") if path.suffix != ".yaml"]
        paths = {path.relative_to(directory).as_posix() for path in files}
        exported = {path for path in paths if not re.match("replays|automata|report", path)}
        assert {link for link in links if not link.startswith("#")} == exported
        suffixes = page.locator(".gallery figure, .table").evaluate_all(
            "items => items.map(item => [...item.querySelectorAll('a')].map(a => a.href.slice(-3)))"
        )
        assert set(map(tuple, suffixes)) == {("svg", "pdf", "csv", "tex")}
        assert run_page_commands(page) >= 1
        return page

    return check


def read_column(page, table, title):
    return page.locator(f'#table-{table} td[data-label="{title}"]').all_text_contents()


def list_terms(page):
    return set(page.locator("dt").all_text_contents())


def test_the_audit_detects_low_contrast_in_the_dark_theme(open_page, audit_page):
    style = "@media (prefers-color-scheme: dark) { p { color: #eee; background: #fff } }"
    Path("p.html").write_text(f"<html lang=en><title>t</title><style>{style}</style><p>Some text")
    with pytest.raises(AssertionError, match="dark"):
        audit_page(open_page("p.html"))


def test_a_comparison_is_fair_and_says_how_to_settle_it(run, run_like, check_report):
    runs = run_like("good", 3), run_like("bad", 4, noise=30)
    result = run("evaluate", *runs, "--episodes", 20, "--report", "r", "--json").json
    page = check_report("r", result)
    assert read_column(page, "policies", "Training seed")[:2] == ["3", "4"]
    assert "--num-samples 5" in page.locator("pre.sh").first.text_content()
    assert {"Lead", "Return", "Won and alive", "Baseline"} <= list_terms(page)
    # Each side of a pair has the same results as in a tournament of whole teams.
    spawns = json.dumps(result["env_config"]["spawn_randomization"])
    flags = "--set", f"spawn_randomization={spawns}", "--episodes", 20, "--json"
    standings = run("tournament", *runs, *flags).json["standings"]
    expected = next(row for row in standings if row["name"] == "good")["by_side"]
    assert result["cross_play"]["cells"]["good"]["bad"]["by_side"] == expected


def test_a_tournament_shows_sides_and_draws(run, check_report):
    output = run("tournament", "defensive", "random", "--episodes", 3, "--report", "r", "--json")
    page = check_report("r", output.json)
    assert output.err.startswith("No entrant won an episode")
    assert "have no winner, as team 0/team 1" in output.err
    assert read_column(page, "by_side", "Side") == ["team 0", "team 1"] * 2
    assert "100.0% no winner" in read_column(page, "cross_play_side_1", "random")[0]


def test_a_balance_study_shows_units_and_pairs_as_text(run, check_report):
    teams = {HTML_INJECTION: ["knight"] * 2, CSV_INJECTION: ["medic"] * 2}
    Path("study.yaml").write_text(json.dumps({"teams": teams, "episodes": 20}))
    result = run("balance", "study.yaml", "--report", "r", "--json").json
    page = check_report("r", result)
    assert read_column(page, "unit_types", "Status") == ["overpowered", "never picked"]
    assert read_column(page, "pairs_0", "Against") == [CSV_INJECTION]
    assert {"Equilibrium", "Overpowered", "Pick rate", "Score"} <= list_terms(page)
    assert f"'{CSV_INJECTION}" in Path("r/figures/win_matrix_0.csv").read_text()


def test_a_verification_does_not_round_to_certainty(run, check_report):
    flags = "--set", "max_moves=40", "--set", "objective=F both_stag", "--episodes", 20
    result = run("verify", "random", *HUNT_FLAGS, *flags, "--report", "r", "--json").json
    page = check_report("r", result)
    # 1 - 0.75 ** 40
    assert read_column(page, "satisfaction", "Exact") == ["0.99999"] * 2
    assert {"NashConv", "Gain", "State", "both_stag"} <= list_terms(page)
    for image in page.locator(".wide img").all()[:1]:
        assert image.evaluate("image => image.width === image.naturalWidth")


@pytest.mark.usefixtures("sequential_trials")
def test_a_sweep_names_its_winner_and_is_plotted(run, check_report):
    Path("files").mkdir()
    Path("files/env.yaml").write_text(
        "{env_id: combatrl/StagHunt-v0, objective: F both_stag, max_moves: 2}"
    )
    Path("files/sweep.yaml").write_text(
        """x:
  run: BatchedPPO
  env: combatrl/StagHunt-v0
  stop: {num_env_steps_sampled_lifetime: 512}
  config:
    env_config: {env_file: env.yaml}
    num_envs_per_env_runner: 16
    train_batch_size_per_learner: 256
    minibatch_size: 256
  sweep: {space: {lr: [0, 0.00000001]}, seeds: 2, rounds: 2, episodes: 5, finalists: 0,
    metric: least_satisfied_rate}"""
    )
    result = run("sweep", "files/sweep.yaml", "--out", "s", "--json").json
    # Neither learning rate changes an action, so the scores are equal.
    assert result["verdict"].startswith("lr=0 ties with lr=")
    page = check_report("s/report", result)
    assert "combatrl train s/best.yaml" in page.locator("pre.sh").first.text_content()
    assert "Least satisfied" in list_terms(page)
    assert run("list", "runs", "--json").json["runs"][0]["state"] == "finished"

    result = run("plot", "s", "--out", "p", "--json").json
    assert [len(curve) for curve in result["learning_curves"].values()] == [2] * 4
    assert read_column(check_report("p", result), "scores", "Runs") == ["2", "2"]


def test_a_report_fits_a_phone_and_escapes_names(run, run_like, scenario_of, open_page):
    agent = '</script><b>&lt;\\N"'
    scenario = scenario_of(
        **{agent: (0, "ranged_dps", 40, 30), CSV_INJECTION: (1, "tank", 55, 30)},
        scenario_id=HTML_INJECTION,
        max_ticks=80,
    )
    env = {"env_id": HTML_INJECTION, "scenario": scenario, "controlled_agent_id": agent}
    env |= {"objective": "F {p}_hit", "opponent_policy_ids": [["kiter", "random"]]}
    runs = run_like(HTML_INJECTION, 0), run_like(CSV_INJECTION, 0, noise=1)
    output = run("evaluate", *runs, "--config", json.dumps(env), "--episodes", 20, "--report", "r")
    assert output.code == 0, output.err

    page = open_page("r/report.html")
    assert page.title() == f"Evaluation on {HTML_INJECTION}"
    assert {HTML_INJECTION, CSV_INJECTION} <= {*page.locator("tbody th").all_inner_texts()}
    assert {agent, CSV_INJECTION} == {*page.locator(".agents b").all_inner_texts()}
    assert page.locator("script").count() == page.locator(".player").count() + 1 == 5
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    page.locator(".play").last.click()
    expect(page.locator(".time").last).not_to_have_text("tick 0")
    # The players are independent.
    page.locator(".player").first.press("ArrowRight")
    assert page.locator(".time").all_text_contents()[:-1] == ["tick 4", "tick 0", "tick 0"]
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    for path in Path("r").glob("*.csv"):
        cells = {cell for row in csv.reader(path.read_text().splitlines()) for cell in row}
        assert (f"'{CSV_INJECTION}" in cells, CSV_INJECTION in cells) == (True, False), path
    for path in Path("r").glob("*/*.csv"):
        assert "=" not in {
            cell[:1] for row in csv.reader(path.read_text().splitlines()) for cell in row
        }, path
    (graph,) = Path("r/automata").iterdir()
    assert 'label="</script><b>&amp;lt;\\\\N\\": F ' in graph.read_text()
    markdown_lines = [
        line for line in Path("r/report.md").read_text().splitlines() if line[:4] != " " * 4
    ]
    assert "<" not in "".join(markdown_lines).replace("\\<", "")


def test_a_video_plays_the_envs_frames_and_actions(run, open_page, audit_page):
    flags = ("--env", "CartPole-v1", "--save-replay", "--json")
    played = run("play", *flags).json
    page = open_page(run("replay", played["replay"], "--json").json["file"])
    read_pixels = "document.querySelector('canvas').toDataURL()"
    page.wait_for_function(
        "() => document.querySelector('canvas').getContext('2d').getImageData(0, 0, 1, 1).data[3]"
    )
    first_frame = page.evaluate(read_pixels)
    page.locator(".slider").fill(str(played["steps"]))
    page.wait_for_function(f"first => {read_pixels} !== first", arg=first_frame)
    expect(page.locator(".agents .action")).to_have_text(re.compile("^[01]$"))
    audit_page(page)
