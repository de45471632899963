"""The env configs of the temporal games, whose objectives are LTLf formulas."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from combatrl.arena.assignment import FixedDistribution, Player
from combatrl.arena.objective import SHAPING, VERDICT, Objective
from combatrl.envs.config.base import EnvConfig
from combatrl.envs.config.objective_definitions import REWARD_MODES, ObjectiveDefinition
from combatrl.envs.config.seat_map import LEARNER, SeatMap
from combatrl.games.chemistry.game import ChemistryGame, ChemistryRules
from combatrl.games.chemistry.graph import EMPTY_NAME
from combatrl.games.coins import CoinsGame, CoinsRules
from combatrl.games.gift_refinements import GiftRefinementsGame, GiftRefinementsRules
from combatrl.games.grid.observation_settings import ObservedRules
from combatrl.games.harvest import HarvestGame, HarvestRules
from combatrl.games.office_world import OfficeWorldGame, OfficeWorldRules
from combatrl.games.pursuit.game import PursuitGame, PursuitRules
from combatrl.games.stag_hunt import StagHuntGame, StagHuntRules
from combatrl.games.temporal import MAX_STEPS, Rules
from combatrl.games.territory import TerritoryGame, TerritoryRules
from combatrl.ltlf import Automaton
from combatrl.validation.errors import InputError, match_choice, warn_no_effect
from combatrl.validation.settings import Integer, one_of

#: The key that sets `step_limit`, in each built-in game.
_STEP_LIMIT_KEYS = ("max_steps", "max_moves", "max_cycles")


class TemporalConfig(Rules, EnvConfig):
    """A subclass also derives from its game's `Rules`, whose options become keys of the file."""

    game_class: ClassVar[Any]
    samples_by_default = True
    objective_keys = (
        *EnvConfig.objective_keys,
        *("max_steps_per_episode", "reward_mode", "stop_when_decided", "stop_when_satisfied"),
    )

    #: The horizon of the objective: the step at which the episode ends and the formula is judged.
    #: The default depends on the game. It never exceeds the game's step limit, which 0 selects.
    max_steps_per_episode: Annotated[Integer, Field(le=MAX_STEPS)] | None = None
    #: What an env with an objective pays. `objective` pays 1 at the end if the formula holds.
    #: `handcrafted` pays a shipped objective's handcrafted rewards, or else the game's own.
    reward_mode: Annotated[str, one_of("reward mode", REWARD_MODES)] = "objective"
    #: Whether the episode ends once no further step could change whether any formula holds.
    stop_when_decided: bool = False
    #: Whether the episode ends once every formula holds so far, or can no longer hold. This makes a
    #: formula a task to finish. It is off by default, except for such tasks in Office World.
    stop_when_satisfied: bool | None = None
    #: Observations are always flat here, so only `true` is valid. The key exists because the env
    #: classes take a keyword of this name.
    flatten_observations: bool | None = None

    @property
    def team_agent_ids(self) -> list[list[str]]:
        return [list(self.all_agent_ids)]

    @property
    def verified_agent_ids(self) -> tuple[str, ...]:
        return self.all_agent_ids

    @property
    def default_seats(self) -> SeatMap:
        return {agent_id: {f"{LEARNER}:{agent_id}": 1.0} for agent_id in self.all_agent_ids}

    @classmethod
    def get_builtin_policy_names(cls) -> tuple[str, ...]:
        """Return `random`, and each action's name as the policy that always takes it."""
        return ("random", *cls.game_class.action_names)

    @property
    def baselines(self) -> tuple[str, ...]:
        actions = self.game_class.action_names
        return (
            "random",
            *(actions if len(actions) <= 2 else [actions[self.game_class.idle_action]]),
        )

    def create_scripted_player(self, policy_id: str) -> Player:
        actions = self.game_class.action_names
        name = match_choice("scripted policy", policy_id, self.policy_names)
        if name not in self.get_builtin_policy_names():
            return self._create_player(name, name)
        action_weights = np.array([name in ("random", action) for action in actions], float)
        return Player(name, actor=FixedDistribution(action_weights), samples=True, num_features=0)

    def suggest_longer_episodes(self, ends_early: bool) -> list[str]:
        if ends_early:
            keys = [key for key in self.termination_keys if getattr(self, key)]
            return [f"`{key}: false` lets the game continue" for key in keys]
        if self.horizon < self.step_limit:
            return [f"a larger `max_steps_per_episode` than {self.horizon:,} allows more steps"]
        key = next(
            (key for key in _STEP_LIMIT_KEYS if key in type(self).model_fields), "step_limit"
        )
        return [f"a larger `{key}` than {self.horizon:,} allows more steps"]

    def _create_rules(self) -> Rules:
        return self

    def _build_objective(self, definition: ObjectiveDefinition) -> Objective:
        horizon = self.resolve_horizon(self.max_steps_per_episode)
        options = self.temporally_extended, self.stop_when_decided
        objective = definition.build_objective(
            self.all_agent_ids, self.atom_names, horizon, *options
        )
        if not any(isinstance(source, str) for source in definition.formulas.values()):
            for key in ("stop_when_decided", "stop_when_satisfied"):
                if getattr(self, key) != type(self).model_fields[key].default:
                    warn_no_effect(key, "a reward machine ends an episode in its terminal states.")
        return replace(objective, stop_when_satisfied=bool(self.stop_when_satisfied))

    def _get_default_weights(self, definition: ObjectiveDefinition) -> dict[str, float]:
        is_handcrafted = self.reward_mode == "handcrafted"
        return {
            "native": float(is_handcrafted and definition.includes_native_reward),
            VERDICT: float(not is_handcrafted),
            SHAPING: float(self.shaping),
            **dict.fromkeys(definition.handcrafted, float(is_handcrafted)),
        }

    @model_validator(mode="after")
    def _validate_names(self) -> Self:
        if self.flatten_observations is False:
            raise InputError(
                "flatten_observations: an env id's observations are always flat. Omit it."
            )
        self._resolve_objective_and_seats()
        for key in () if self.weights["native"] else self.payoff_keys:
            if getattr(self, key) != type(self).model_fields[key].default:
                warn_no_effect(key, "the game's own reward counts only with reward_config.native.")
        return self


class StagHuntConfig(StagHuntRules, TemporalConfig):
    game_class = StagHuntGame
    default_file = "configs/env/stag_hunt.yaml"


class PursuitConfig(PursuitRules, TemporalConfig):
    game_class = PursuitGame
    default_file = "configs/env/pursuit.yaml"
    replaced_keys = (*TemporalConfig.replaced_keys, "layout")

    @model_validator(mode="after")
    def _warn_of_unreachable_timeout(self) -> Self:
        uses_timeout = any("timeout" in goal.atoms for goal in self.goals.values())
        if uses_timeout and self.resolve_horizon(self.max_steps_per_episode) < self.step_limit:
            warn_no_effect("timeout", "it comes at max_steps, which is after the horizon.")
        return self


class OfficeWorldConfig(OfficeWorldRules, TemporalConfig):
    game_class = OfficeWorldGame
    default_file = "configs/env/office_world.yaml"

    stop_when_decided: bool = True

    def _build_objective(self, definition: ObjectiveDefinition) -> Objective:
        objective = super()._build_objective(definition)
        if self.stop_when_satisfied is not None or not self.stop_when_decided:
            return objective
        return replace(objective, stop_when_satisfied=all(map(_is_task, objective.goals.values())))


def _is_task(goal: Automaton) -> bool:
    """Return whether steps without labels neither satisfy `goal` nor undo its satisfaction.

    Office World always allows such steps, so an episode that stops at the first accepting state is
    a prefix of one that satisfies `goal` at the horizon.
    """
    successors = [goal.step(state, ()) for state in range(goal.num_states)]
    return all(goal.accepting[successors[state]] for state in goal.accepting_states) and not any(
        goal.accepting[state] for state in goal.run([()] * goal.num_states)
    )


class GridConfig(ObservedRules, TemporalConfig):
    exclusive_keys = ("substrate_name", "map")

    @property
    def observation_encoding(self) -> dict[str, str]:
        views = {"global": "global", "focal": "egocentric", "local": "local"}
        return {
            "the game": self.game_name,
            "the view (fully_observable, egocentric)": views[self.view],
            "the pixels per cell (rgb_resize)": str(self.pixels_per_cell),
        }

    @property
    def agent_id_scale(self) -> int | None:
        return self.num_agents if self.observation == "vector" else None


class CoinsConfig(CoinsRules, GridConfig):
    game_class = CoinsGame
    default_file = "configs/env/coins.yaml"


class HarvestConfig(HarvestRules, GridConfig):
    game_class = HarvestGame
    default_file = "configs/env/harvest.yaml"


class TerritoryConfig(TerritoryRules, GridConfig):
    game_class = TerritoryGame
    default_file = "configs/env/territory.yaml"


class ChemistryConfig(ChemistryRules, GridConfig):
    game_class = ChemistryGame
    default_file = "configs/env/chemistry.yaml"
    replaced_keys = (*TemporalConfig.replaced_keys, "reactions")

    @property
    def observation_encoding(self) -> dict[str, str]:
        """Vectors and planes encode a species by its index in `species`, and images by colour."""
        encoding, species = super().observation_encoding, self.graph.species
        if self.observation != "rgb":
            encoding["the length of reactions.species"] = str(len(species))
            return encoding | {f"reactions.species[{i}]": name for i, name in enumerate(species)}
        colours = {
            name: species[name].colour.lower() for name in sorted(species) if name != EMPTY_NAME
        }
        for name, colour in colours.items():
            names = (other for other in colours if colours[other] == colour)
            encoding[f"reactions.species.{name}.colour"] = colour
            encoding[f"the species of the colour {colour}"] = " and ".join(names)
        return encoding


class GiftRefinementsConfig(GiftRefinementsRules, GridConfig):
    game_class = GiftRefinementsGame
    default_file = "configs/env/gift_refinements.yaml"
