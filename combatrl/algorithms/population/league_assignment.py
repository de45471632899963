"""An env runner's part of self-play: the trained policy on either team, against an opponent."""

import copy
from collections.abc import Sequence

import numpy as np

from combatrl.algorithms.core.settings import EXPLOITER, SelfPlaySettings
from combatrl.algorithms.population.league import OpponentSpec, OutcomeCounts
from combatrl.arena.arena import Arena, FinishedEpisodes
from combatrl.arena.assignment import Player, PolicyAssignment, Pool
from combatrl.envs.config.base import EnvConfig
from combatrl.envs.config.seat_map import PlayerLoader
from combatrl.jit import devices
from combatrl.policies.networks.actor import ActorNetwork
from combatrl.policies.tensor_layout import load_arrays

#: The part of `exploiter_share` that goes to the exploiter's snapshots, once it has one.
_EXPLOITER_SNAPSHOT_FRACTION = 0.5


class LeagueAssignment:
    def __init__(
        self,
        config: EnvConfig,
        base_assignment: PolicyAssignment,
        settings: SelfPlaySettings,
        template: ActorNetwork,
    ) -> None:
        """The players of `base_assignment` are the learner, and the exploiter if there is one."""
        loader, (left, right) = PlayerLoader(config), config.team_agent_ids
        agent_ids, (learner, *exploiters) = base_assignment.all_agent_ids, base_assignment.players
        snapshot_names = ["snapshot"] * settings.max_snapshots
        snapshot_names += [EXPLOITER] * settings.max_snapshots * len(exploiters)
        self._networks = [copy.deepcopy(template) for _ in snapshot_names]
        opponents = [loader.load_lineup(bot, (*left, *right)) for bot in settings.bots]
        samples = not template.architecture.outputs_q_values
        for name, network in zip(snapshot_names, self._networks, strict=True):
            opponents.append((Player(name, actor=network, samples=samples),) * len(agent_ids))
        opponents += [(player,) * len(agent_ids) for player in (learner, *exploiters)]
        self._settings, self._opponent_count = settings, len(opponents)
        # Lineups 2i and 2i + 1 have the learner on the left and on the right, against opponent i.
        lineups = []
        for players in opponents:
            lineups.append((learner,) * len(left) + players[len(left) :])
            lineups.append(players[: len(left)] + (learner,) * len(right))
        pool = Pool((*left, *right), lineups, [1.0] * len(lineups))
        self.assignment = PolicyAssignment(agent_ids, [pool])
        all_players = self.assignment.players
        self._learner_index = all_players.index(learner)
        # The player of each team's first agent identifies the opponent.
        self._first_agent_indices = [agent_ids.index(team[0]) for team in (left, right)]
        self._opponent_by_player = np.zeros(len(all_players), int)
        for opponent_index, players in enumerate(opponents):
            for player in (players[0], players[len(left)]):
                self._opponent_by_player[all_players.index(player)] = opponent_index
        self._names: list[str | None] = [*settings.bots, *[None] * len(snapshot_names)]

    def move_to_device(self) -> None:
        """Call this before building an arena on the device, which then follows new snapshots."""
        for network in self._networks:
            network.to(devices.get_torch_device())

    def update_opponents(
        self, opponents: Sequence[OpponentSpec], arena: Arena | None, env_steps: int
    ) -> None:
        """A new snapshot is loaded only once the one that it replaces is in no running episode."""
        in_use = set()
        if arena:
            in_use = set(self._identify_opponents(devices.to_numpy(arena.game.seating))[0].tolist())
        probs, bot_count = np.zeros(len(self._names)), len(self._settings.bots)
        pool_size = bot_count + self._settings.max_snapshots
        for index, (name, weights, probability, _) in (
            *enumerate(spec for spec in opponents if not spec.is_exploiter),
            *enumerate((spec for spec in opponents if spec.is_exploiter), pool_size),
        ):
            if weights and self._names[index] != name and index not in in_use:
                load_arrays(self._networks[index - bot_count], weights)
                self._names[index] = name
            probs[index] = probability if self._names[index] == name else 0
        pool_probs, exploiter_probs = probs[:pool_size], probs[pool_size:]
        # If every replacement is pending, the previous probabilities stay.
        if pool_probs.any():
            shares = self._get_trained_shares(env_steps)
            pool_probs *= (1 - sum(shares)) / pool_probs.sum()
            if exploiter_probs.any():
                exploiter_probs *= _EXPLOITER_SNAPSHOT_FRACTION * shares[-1] / exploiter_probs.sum()
                shares[-1] *= 1 - _EXPLOITER_SNAPSHOT_FRACTION
            self.assignment.set_weights(0, np.repeat([*probs, *shares], 2).tolist())

    def count_outcomes(self, arena: Arena, episodes: FinishedEpisodes) -> OutcomeCounts:
        opponent_indices, agent_indices = self._identify_opponents(episodes.seating)
        # The learner may control any agent, so `outcomes` has a row for each.
        outcomes = episodes.outcomes[np.arange(len(agent_indices)), agent_indices]
        won, lost = (outcomes[:, arena.game.outcome_names.index(name)] for name in ("win", "loss"))
        counts = np.zeros((self._opponent_count, 3), int)
        np.add.at(counts, (opponent_indices, 1 - won + lost), 1)
        return {name: row for name, row in zip(self._names, counts, strict=False) if name}

    def _get_trained_shares(self, env_steps: int) -> list[float]:
        """Return the probabilities of mirror play and, if there is one, of the exploiter."""
        mirror_share, exploiter_share = self._settings.mirror_share, self._settings.exploiter_share
        if env_steps < self._settings.exploiter_start:
            return [mirror_share + exploiter_share, 0]
        return [mirror_share, exploiter_share] if exploiter_share else [mirror_share]

    def _identify_opponents(self, player_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each episode's opponent index, and the index of one of the learner's agents."""
        left, right = player_indices[:, self._first_agent_indices].T
        is_learner_left = left == self._learner_index
        opponent_indices = self._opponent_by_player[np.where(is_learner_left, right, left)]
        return opponent_indices, np.where(is_learner_left, *self._first_agent_indices)
