"""Describes a model that was exported for a game engine, as JSON data."""

import math
from typing import Any

import numpy as np
import onnx

from combatrl.envs.config.base import EnvConfig
from combatrl.envs.feature_definitions import define_features, describe_conventions, list_constants
from combatrl.policies.onnx_engines import TEAM_FEATURE, EnginePorts, UnityPorts
from combatrl.policies.policy import Policy
from combatrl.policies.spaces.leaves import list_leaves, list_sizes

_MEMORY_RESET = (
    "Keep one hidden state for each agent. Set it to zeros at the start of each episode, and pass "
    "each decision's recurrent_out as the next recurrent_in. ML-Agents does both, if the agent "
    "calls EndEpisode. Run the model exactly once for each of the agent's decisions."
)
_SHIELD_NOTES = {
    '"model"': "The model contains its shield, and removes the unsafe actions from the mask.",
    '"masks"': "The policy trained with a shield that is not in the model. The game must mask "
    "every unsafe action.",
}


def describe_model(
    model: onnx.ModelProto, target: str, policy: Policy, ports: EnginePorts, config: EnvConfig
) -> dict[str, Any]:
    metadata, conventions = policy.metadata, describe_conventions(config)
    properties = {entry.key: entry.value for entry in model.metadata_props}
    if "shield" in properties:
        conventions["notes"].append(_SHIELD_NOTES[properties["shield"]])
    if metadata.side_mirror:
        conventions["notes"].append(
            "The model mirrors team 1's observations and actions itself. Give both teams the "
            "map's own coordinates."
        )
    memory_size, samples = policy.network.memory_size, metadata.samples_by_default
    samples = config.samples_by_default if samples is None else samples
    return {
        "name": metadata.name,
        "target": target,
        "env_id": metadata.env,
        "agent_ids": metadata.seats,
        "combatrl_version": model.producer_version,
        "opset": model.opset_import[0].version,
        "inputs": list(map(_describe_tensor, model.graph.input)),
        "outputs": list(map(_describe_tensor, model.graph.output)),
        "constant_outputs": ports.constants,
        **_describe_observations(policy, ports, config),
        "scales": list_constants(config),
        **_describe_actions(policy),
        "samples": metadata.needs_uniforms(samples),
        "handicap": metadata.handicap and metadata.handicap.model_dump(),
        "memory": {"size": memory_size, "reset": _MEMORY_RESET} if memory_size else None,
        **conventions,
    }


def _describe_tensor(value: onnx.ValueInfoProto) -> dict[str, Any]:
    tensor = value.type.tensor_type
    return {
        "name": value.name,
        "dtype": onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name,
        "shape": [dimension.dim_param or dimension.dim_value for dimension in tensor.shape.dim],
    }


def _describe_observations(policy: Policy, ports: EnginePorts, config: EnvConfig) -> dict[str, Any]:
    """Return where the image, each other feature and the mask are in the inputs."""
    is_unity, image, image_size = isinstance(ports, UnityPorts), None, 0
    if shape := ports.image_shape:
        image_size = math.prod(shape)
        image = {
            "input": "obs_0" if is_unity else "obs",
            "axes": ["channel", "row", "column"] if is_unity else ["row", "column", "channel"],
            "rows": shape[0],
            "columns": shape[1],
            "channels": [
                f"channel_{index}" if config.is_external else name.removesuffix("_at_0_0")
                for index, name in enumerate(ports.feature_names[: shape[2]])
            ],
            "scale": _describe_image_scale(policy),
        }
    names = ports.feature_names[image_size:]
    definitions = define_features(config, names)
    if ports.needs_teams:
        definitions[names.index(TEAM_FEATURE)] = "0 for team 0, 1 for team 1"
    input_name, start = (f"obs_{int(bool(image))}", 0) if is_unity else ("obs", image_size)
    features = [
        {"input": input_name, "index": index, "name": name, "definition": definition}
        for index, (name, definition) in enumerate(zip(names, definitions, strict=True), start)
    ]
    mask = {
        "input": "action_masks" if is_unity else "obs",
        "start": 0 if is_unity else len(ports.feature_names),
        "size": sum(ports.branch_sizes),
    }
    return {"image": image, "features": features, "mask": mask if ports.branch_sizes else None}


def _describe_image_scale(policy: Policy) -> str:
    if policy.env_interface:
        return f"the env's value / {policy.env_interface.observation_codec.segments[0].scale:g}"
    if policy.metadata.env_config.get("observation") == "planes":
        return "1 where the cell has the channel's id, otherwise 0"
    return "the colour's byte / 255"


def _describe_actions(policy: Policy) -> dict[str, Any]:
    if not policy.env_interface:
        branch = {"name": "action", "choices": policy.metadata.action_names}
        return {"discrete_branches": [branch], "continuous_actions": []}
    codec = policy.env_interface.action_codec
    branches, names = [], []
    for path, leaf in list_leaves(codec.space):
        prefix = ".".join(map(str, ("action", *path)))
        leaf_names = [prefix + str(list(index) or "") for index in np.ndindex(leaf.shape)]
        if not (sizes := list_sizes(leaf)):
            names += leaf_names
            continue
        starts = np.broadcast_to(getattr(leaf, "start", 0), leaf.shape).ravel().tolist()
        branches += [
            {"name": name, "choices": list(map(str, range(start, start + size)))}
            for name, start, size in zip(leaf_names, starts, sizes, strict=True)
        ]
    continuous = [
        {"name": name, "offset": float(offset), "scale": float(scale)}
        for name, offset, scale in zip(names, codec.center, codec.half_range, strict=True)
    ]
    return {"discrete_branches": branches, "continuous_actions": continuous}
