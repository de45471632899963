"""`export_policies`, the function behind `combatrl export`."""

import json
import warnings
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from combatrl.api.paths import PathLike, check_new_file, parse_optional_path, parse_path
from combatrl.api.results import Result
from combatrl.storage.trust import trust_runs
from combatrl.system.atomic_writes import create_file, extend_directory
from combatrl.validation.errors import InputError, SettingWarning, match_choice, prefix_errors
from combatrl.validation.json_files import format_json
from combatrl.validation.paths import sanitize_file_name

if TYPE_CHECKING:
    from combatrl.api.arguments import Overrides
    from combatrl.arena.observation_shield import ObservationShield
    from combatrl.policies.policy import Policy, PolicyMetadata

TARGETS = ("onnx", "unity", "godot")
_COMPANION_SUFFIXES = {
    "description": ".md",
    "description_json": ".json",
    "test_vectors": ".test_vectors.json",
}
_COMPANION_FORMAT = {"format_version": 1}
_RERANKING_WARNING = (
    "in training a profile reranked this policy's actions. The model has no profile."
)


class ExportResult(Result):
    """`result["files"]` has the path of each model, by policy name.

    For a game engine, `result["companion_files"]` has those of its description and test vectors.
    """

    def _format_lines(self) -> Iterator[str]:
        for name, path in self._content["files"].items():
            yield f"Saved {name} in {path}"
            for companion in self._content["companion_files"][name].values():
                yield f"  and {companion}"


def export_policies(
    run: PathLike,
    *,
    policy: str | None = None,
    target: str = "onnx",
    env_config: "PathLike | Overrides | None" = None,
    output_path: PathLike | None = None,
    trust: bool = False,
) -> ExportResult:
    """Write trained policies as ONNX models, as `combatrl export` does.

    Args:
        run: A `Run`, or the directory of a run, a checkpoint or a policy.
        policy: The name of one of its policies. Defaults to all.
        target: `onnx` for any runtime. `unity` and `godot` use the tensors that those engines
            expect, and also write a description and test vectors beside each model.
        env_config: For an entity network, the env whose team size the model takes: a file, or
            overrides of the training env. Defaults to the training env.
        output_path: A directory, or a new .onnx file. Defaults to `run/<target>`.
        trust: Import the plugins and unpickle the code that the run holds.
    """
    directory = parse_path("run", run)
    with prefix_errors("--target"):
        target = match_choice("target", str(target), TARGETS)
    destination = parse_optional_path("output_path", output_path) or directory / target
    if not find_spec("onnx"):
        raise InputError("export needs a package: pip install onnx")
    # Importing torch takes a second, so the checks that do not need it come first.
    from combatrl.policies.files import load_policies, load_policy

    with trust_runs(trust, [directory]):
        loaded = [load_policy(directory, policy)] if policy else load_policies(directory).values()
        if env_config is not None:
            loaded = [_resize_policy(loaded_policy, env_config) for loaded_policy in loaded]
        policies = {loaded_policy.metadata.name: loaded_policy for loaded_policy in loaded}
        paths = {name: destination / f"{sanitize_file_name(name)}.onnx" for name in policies}
        if destination.suffix.lower() == ".onnx":
            if len(policies) > 1:
                raise InputError(
                    f"--out {output_path}: holds one policy. "
                    f"Add --policy, with one of: {', '.join(policies)}."
                )
            paths = dict.fromkeys(policies, destination)
        companions = {name: _name_companions(path, target) for name, path in paths.items()}
        for name, path in paths.items():
            for new_path in (path, *companions[name].values()):
                check_new_file(new_path)
        contents: dict[Path, str | bytes] = {}
        for name, path in paths.items():
            if policies[name].metadata.env_config.get("rerank_controlled_action_with_profile"):
                warnings.warn(_RERANKING_WARNING, SettingWarning, stacklevel=2)
            shield = _build_shield(policies[name].metadata)
            contents |= _create_contents(policies[name], shield, target, path)
    with extend_directory(next(iter(contents)).parent) as temporary_path:
        for path, content in contents.items():
            create_file(temporary_path / path.name, content)
    files = {name: str(path) for name, path in paths.items()}
    companion_files = {
        name: {kind: str(path) for kind, path in by_kind.items()}
        for name, by_kind in companions.items()
    }
    return ExportResult({"target": target, "files": files, "companion_files": companion_files})


def _resize_policy(policy: "Policy", env_config: "PathLike | Overrides") -> "Policy":
    """Return an entity network's policy for the learners of `env_config`."""
    from combatrl.api.arguments import parse_env_arguments
    from combatrl.envs.config.compatibility import check_policy_compatibility
    from combatrl.evaluation.policy_selection import choose_env

    with prefix_errors("--env-config"):
        env_file, overrides = parse_env_arguments(env_config, None, None)
        env_id, config = choose_env(None, env_file, overrides, policy.evaluation_env)
        if not config.entity_layout:
            raise InputError(f"must be a combat or Battle env; got {env_id}.")
        policy = policy.resize(slots=config.entity_layout.slot_counts)
        agent_ids = list(config.build_assignment().agent_ids)
        check_policy_compatibility(policy.metadata, config, agent_ids)
    update = {"env": env_id, "env_config": config.to_dict(), "seats": agent_ids}
    policy.metadata = policy.metadata.model_copy(update=update)
    return policy


def _name_companions(path: Path, target: str) -> dict[str, Path]:
    suffixes = {} if target == "onnx" else _COMPANION_SUFFIXES
    return {kind: path.with_suffix(suffix) for kind, suffix in suffixes.items()}


def _create_contents(
    policy: "Policy", shield: "ObservationShield | None", target: str, path: Path
) -> dict[Path, str | bytes]:
    """Return the content of the model at `path` and of its companion files, by path."""
    from combatrl.policies.onnx_export import ExportedActor, export_onnx

    if target == "onnx":
        return {path: export_onnx(policy, shield)}
    from combatrl.evaluation.model_vectors import create_test_vectors
    from combatrl.evaluation.policy_selection import choose_env
    from combatrl.policies.onnx_engines import ENGINE_PORTS
    from combatrl.reports.model_description import describe_model
    from combatrl.reports.pages import render_model_markdown

    metadata, paths = policy.metadata, _name_companions(path, target)
    with prefix_errors(f"--target {target}: {metadata.name}"):
        ports = ENGINE_PORTS[target](policy)
        actor = ExportedActor(policy, shield, ports)
        model = actor.create_model()
    with prefix_errors(f"--target {target}: the test vectors need the env of {metadata.name}"):
        _, config = choose_env(None, None, {}, (metadata.env, metadata.env_config))
        vectors = create_test_vectors(policy, actor, config)
    description = describe_model(model, target, policy, ports, config)
    description["test_vectors"] = paths["test_vectors"].name
    return {
        path: model.SerializeToString(),
        paths["description"]: render_model_markdown(description),
        paths["description_json"]: format_json(_COMPANION_FORMAT | description) + "\n",
        paths["test_vectors"]: json.dumps(_COMPANION_FORMAT | vectors, separators=(",", ":"))
        + "\n",
    }


def _build_shield(metadata: "PolicyMetadata") -> "ObservationShield | None":
    """Return the policy's shield, or warn if its model must take the shield's masks as input."""
    from combatrl.arena.observation_shield import build_observation_shield
    from combatrl.arena.state_graph import NotEnumerableError
    from combatrl.envs.config.compatibility import load_training_config

    if not metadata.is_shielded:
        return None
    config: Any = load_training_config(metadata.env, metadata.env_config)
    try:
        spec = config.to_arena_spec()
        return build_observation_shield(spec, metadata.seats or config.shielded_agent_ids)
    except NotEnumerableError as reason:
        message = (
            f"shield: the model of {metadata.name} cannot apply it, because {reason}. Its input "
            "`masks` must hold the masks of an env with `shield: true`."
        )
        warnings.warn(message, SettingWarning, stacklevel=3)
        return None
