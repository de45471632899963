"""How long the player takes to open and to scrub a replay of 10,000 steps, in Chromium."""

import argparse
import shutil
import tempfile
from pathlib import Path

from measuring import CHECKOUT, print_results
from playwright.sync_api import sync_playwright

import combatrl

STEP_COUNT = 10_000
#: The teams start too far apart to meet.
DISTANT_TEAMS = [
    {
        "team_id": team,
        "agents": [
            {
                "agent_id": f"team{team}_{role}_0",
                "team_id": team,
                "role": role,
                "spawn_position": [10 + 90_000 * team, y],
            }
            for role, y in (("tank", 25), ("ranged_dps", 35))
        ],
    }
    for team in (0, 1)
]
#: The policy, the env file unless it is a run's own, and the overrides.
CASES = {
    "combat": (
        CHECKOUT / "tests/stored/run_format_1",
        None,
        {
            "scenario.max_ticks": 4 * STEP_COUNT,
            "scenario.arena_width": 100_000,
            "scenario.teams": DISTANT_TEAMS,
        },
    ),
    "chemistry": ("random", "chemistry.yaml", {"max_cycles": STEP_COUNT}),
}
MAXIMUMS = {f"{name}_open_ms": 1000 for name in CASES} | {
    f"{name}_slowest_seek_ms": 100 for name in CASES
}
BROWSER_FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
#: Each time includes layout, with every event listed. The stride jumps in both directions.
MEASURE_SEEKS = """() => {
  document.querySelector(".all-events").click();
  const slider = document.querySelector(".slider");
  return Array.from({ length: 100 }, (_, index) => {
    const start = performance.now();
    slider.value = (index * 6181) % slider.max;
    slider.dispatchEvent(new Event("input"));
    document.body.getBoundingClientRect();
    return performance.now() - start;
  }).sort((first, second) => first - second);
}"""


def write_page(name: str, directory: Path) -> Path:
    policy, env_file, overrides = CASES[name]
    played = combatrl.play_episode(
        policy,
        env_config=env_file,
        overrides=overrides,
        save_replay=True,
        output_directory=directory,
    )
    assert played["steps"] == STEP_COUNT, played["steps"]
    return Path(combatrl.render_replay(played["replay"])["file"])


def measure_page(name: str, path: Path) -> dict[str, float]:
    with sync_playwright() as playwright:
        executable = shutil.which("chromium")
        page = playwright.chromium.launch(executable_path=executable, args=BROWSER_FLAGS).new_page()
        page.goto(path.as_uri())
        open_ms = page.evaluate("performance.getEntriesByType('navigation')[0].loadEventStart")
        seek_ms = page.evaluate(MEASURE_SEEKS)
    return {
        f"{name}_page_mb": path.stat().st_size / 1e6,
        f"{name}_open_ms": open_ms,
        f"{name}_median_seek_ms": seek_ms[len(seek_ms) // 2],
        f"{name}_slowest_seek_ms": seek_ms[-1],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    arguments, results = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as directory:
        for name in CASES:
            results |= measure_page(name, write_page(name, Path(directory)))
    print_results(results, {}, arguments.json, MAXIMUMS)


if __name__ == "__main__":
    main()
