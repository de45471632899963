import pytest

from combatrl.games.combat.profiles import ProfileRegistry

BOTS = {"team0_*": "focus_fire"}
MEDIC = {"damage": 0, "healing": 8}
ZONE = {"x": 10, "y": 5, "radius": 2, "ticks_to_win": 20}
#: A U shape that opens to the left.
TRAP = [
    {"x": 10, "y": 2, "width": 1, "height": 6},
    {"x": 6, "y": 2, "width": 4, "height": 1},
    {"x": 6, "y": 7, "width": 4, "height": 1},
]


def test_focus_fire_attacks_the_weakest_without_overkill(make_episode):
    enemies = [(5, 5), (6, 5, {"max_hp": 15}), (6, 6, {"max_hp": 25})]
    episode = make_episode([(2, 4), (2, 5), (2, 6)], enemies, BOTS).step()
    assert episode.get_values("hp")[3:] == [30, 0, 15]


@pytest.mark.parametrize("policy", ["focus_fire", "aggressive", "profiled:focus_fire:balanced"])
def test_healer_heals_the_most_wounded_ally(make_episode, policy):
    team0 = [(4, 4), (4, 6), (2, 5, MEDIC)]
    episode = make_episode(team0, [(19, 5)], {"team0_unit_2": policy})
    episode.units["hp"][:2] = 20, 10
    assert episode.step().get_values("hp") == [20, 18, 30, 30]


@pytest.mark.parametrize("policy", ["focus_fire", "aggressive", "profiled:aggressive"])
def test_bot_walks_around_obstacles(make_episode, policy):
    unit = (9, 5, {"radius": 0.4})
    episode = make_episode([unit], [(13, 5)], {"team0_*": policy}, obstacles=TRAP).step(count=30)
    assert episode.record["winner"] == 0


@pytest.mark.parametrize("policy", ["focus_fire", "aggressive"])
@pytest.mark.parametrize(
    ("radius", "gap", "winner"), [(0.4, 1, 0), (0.4, 1.2, 0), (0.1, 0.5, 0), (0.4, 0.7, -1)]
)
def test_bot_passes_a_narrow_gap_only_if_it_fits(make_episode, policy, radius, gap, winner):
    wall = [
        {"x": 8, "y": 0, "width": 3, "height": 4.3},
        {"x": 8, "y": 4.3 + gap, "width": 3, "height": 5.7 - gap},
    ]
    unit, enemy = (2, 1, {"radius": radius, "range": 2}), (16, 9, {"radius": 0.8})
    episode = make_episode([unit], [enemy], {"team0_*": policy}, obstacles=wall).step(count=60)
    assert episode.record["winner"] == winner


def test_focus_fire_contests_and_takes_the_zone(make_episode):
    episode = make_episode([(1, 1)], [(11, 5)], BOTS, zone=ZONE).step(count=19)
    assert episode.record["winner"] == 0
    episode = make_episode([(1, 1)], [(19, 1)], BOTS, zone=ZONE).step(count=30)
    assert episode.record[["winner", "score_0"]].tolist() == (0, 20)


@pytest.mark.parametrize("policy", ["focus_fire", "aggressive", "profiled:kiter:aggressive"])
def test_bot_ignores_unseen_enemies(make_episode, policy):
    positions = []
    for unseen in [(1, 9, {"max_hp": 1}), (19, 1)]:
        team1 = [(14, 4), unseen]
        episode = make_episode([(8, 4, {"sight_range": 7})], team1, {"team0_*": policy}).step()
        positions.append(episode.units[0][["x", "y"]].tolist())
        assert episode.get_values("alive") == [True] * 3
    assert positions == [(9, 4), (9, 4)]


def test_bot_searches_for_unseen_enemies(make_episode):
    episode = make_episode([(1, 1, {"sight_range": 5})], [(19, 9)], BOTS, max_ticks=300)
    assert episode.step(count=300).record["winner"] == 0


@pytest.mark.parametrize(("objective_bias", "expected_x"), [(0, 5), (1, 7)])
def test_objective_bias_draws_a_profile_to_the_zone(make_episode, objective_bias, expected_x):
    profile = ProfileRegistry()["aggressive"].model_dump() | {"objective_bias": objective_bias}
    seats, env_config = {"team0_*": "profiled:aggressive"}, {"profiles": {"aggressive": profile}}
    episode = make_episode([(6, 5)], [(0, 5)], seats, env_config, zone=ZONE).step()
    assert episode.units[0]["x"] == expected_x
