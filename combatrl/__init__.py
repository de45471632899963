"""CombatRL: fast multi-agent reinforcement learning on Ray RLlib."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from combatrl.algorithms.registration import register as register
    from combatrl.api.automaton import describe_automaton as describe_automaton
    from combatrl.api.balance import run_balance_study as run_balance_study
    from combatrl.api.check import check_env as check_env
    from combatrl.api.evaluation import evaluate_policies as evaluate_policies
    from combatrl.api.exploitability import measure_exploitability as measure_exploitability
    from combatrl.api.export import export_policies as export_policies
    from combatrl.api.listing import list_names as list_names
    from combatrl.api.play import play_episode as play_episode
    from combatrl.api.plot import plot_learning_curves as plot_learning_curves
    from combatrl.api.plot import plot_runs as plot_runs
    from combatrl.api.project import create_project as create_project
    from combatrl.api.ray_options import RayOptions as RayOptions
    from combatrl.api.replay import render_replay as render_replay
    from combatrl.api.run import Run as Run
    from combatrl.api.run import load_run as load_run
    from combatrl.api.run_listing import list_runs as list_runs
    from combatrl.api.schemas import write_schemas as write_schemas
    from combatrl.api.sweep import run_sweep as run_sweep
    from combatrl.api.tiers import create_tiers as create_tiers
    from combatrl.api.tournament import run_tournament as run_tournament
    from combatrl.api.tracker_options import TrackerOptions as TrackerOptions
    from combatrl.api.training import run_experiment as run_experiment
    from combatrl.api.verification import verify_policy as verify_policy
    from combatrl.envs.registry import make_batch as make_batch
    from combatrl.envs.registry import make_parallel as make_parallel
    from combatrl.games.combat.engine import SimulationEngine as SimulationEngine
    from combatrl.policies.files import load_policy as load_policy
    from combatrl.ray_support.start import start_ray as start_ray
    from combatrl.storage.plugins import load_plugin as load_plugin
    from combatrl.validation.errors import InputError as InputError
    from combatrl.validation.errors import RunError as RunError

# Imported on first use, so that `import combatrl` loads neither Numba, torch nor Ray.
_MODULE_BY_NAME = {
    "InputError": "validation.errors",
    "RayOptions": "api.ray_options",
    "Run": "api.run",
    "RunError": "validation.errors",
    "SimulationEngine": "games.combat.engine",
    "TrackerOptions": "api.tracker_options",
    "check_env": "api.check",
    "create_project": "api.project",
    "create_tiers": "api.tiers",
    "describe_automaton": "api.automaton",
    "evaluate_policies": "api.evaluation",
    "export_policies": "api.export",
    "list_names": "api.listing",
    "list_runs": "api.run_listing",
    "load_plugin": "storage.plugins",
    "load_policy": "policies.files",
    "load_run": "api.run",
    "make_batch": "envs.registry",
    "make_parallel": "envs.registry",
    "measure_exploitability": "api.exploitability",
    "play_episode": "api.play",
    "plot_learning_curves": "api.plot",
    "plot_runs": "api.plot",
    "register": "algorithms.registration",
    "render_replay": "api.replay",
    "run_balance_study": "api.balance",
    "run_experiment": "api.training",
    "run_sweep": "api.sweep",
    "run_tournament": "api.tournament",
    "start_ray": "ray_support.start",
    "verify_policy": "api.verification",
    "write_schemas": "api.schemas",
}

__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'combatrl' has no attribute {name!r}")
    return getattr(import_module(f"combatrl.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    """Include the lazily imported names, for tab completion."""
    return sorted({*globals(), *__all__})
