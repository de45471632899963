"""Assigns the opponents of an evaluated policy, for `evaluate`, `play` and sweeps."""

from collections.abc import Callable

from combatrl.arena.assignment import Player, PolicyAssignment, Pool
from combatrl.envs.config.base import EnvConfig
from combatrl.envs.config.seat_map import PlayerLoader
from combatrl.validation.errors import InputError

#: Returns the player for an agent id, given the name of the learner that it replaces, if any.
PlayerFactory = Callable[[str, str | None], Player]
BASELINE_OPPONENTS_NOTE = "The other team's learners are played by a bot, drawn by seed."


def require_learner(assignment: PolicyAssignment) -> None:
    if not assignment.agent_ids:
        raise InputError("seats: no agent has a learner for a policy to replace.")


class OpponentAssigner:
    """The assignment of `config`, with the opposing team's learners replaced by baselines.

    Against a copy of itself, a policy's win rate would measure the sides and not the policy.
    """

    def __init__(self, config: EnvConfig) -> None:
        self._assignment = assignment = config.build_assignment()
        require_learner(assignment)
        # An agent that is only sometimes a learner would mix other players into the results.
        always_learner_ids = [
            agent
            for agent in assignment.agent_ids
            if all(player.learns for player in assignment.candidates[agent])
        ]
        learner_ids = always_learner_ids or assignment.agent_ids
        #: The agent ids of the first team that has a learner.
        self.team = next(side for side in config.team_agent_ids if learner_ids[0] in side)
        #: The agents whose results are reported.
        self.agent_ids = [agent for agent in learner_ids if agent in self.team]
        #: The opposing team's learner agents.
        self.baseline_agent_ids = tuple(
            agent for agent in assignment.agent_ids if agent not in self.team
        )
        if self.baseline_agent_ids:
            loader = PlayerLoader(config)
            lineups = [
                loader.load_lineup(name, self.baseline_agent_ids) for name in config.baselines
            ]
            pool = Pool(self.baseline_agent_ids, lineups, [1.0] * len(lineups))
            self._assignment = assignment.with_pool(pool)
        self._training_assignment = assignment

    @property
    def notes(self) -> list[str]:
        return [BASELINE_OPPONENTS_NOTE] if self.baseline_agent_ids else []

    def assign_policy(self, policy: Callable[[str, str], Player]) -> PolicyAssignment:
        return self._assignment.replace_learners(policy, self.agent_ids)

    def assign_pair(self, policy: PlayerFactory, opponent: PlayerFactory) -> PolicyAssignment:
        """Assign `policy` to the first evaluated agent, and `opponent` to all other agents."""
        all_agent_ids = self._assignment.all_agent_ids
        opponent_ids = tuple(agent for agent in all_agent_ids if agent != self.agent_ids[0])
        if not opponent_ids:
            raise InputError("cross-play requires at least 2 agents; this env has 1.")
        lineup = tuple(opponent(agent, self._find_learner(agent)) for agent in opponent_ids)
        assignment = self._assignment.with_pool(Pool(opponent_ids, [lineup], [1.0]))
        return assignment.replace_learners(policy, self.agent_ids)

    def _find_learner(self, agent: str) -> str | None:
        players = self._training_assignment.candidates[agent]
        return next((player.name for player in players if player.learns), None)
