"""A policy on disk: `policy.json` and `weights.safetensors`. Loading one runs no stored code."""

import hashlib
import os
import pkgutil
import warnings
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from torch import Tensor, nn

from combatrl.policies.networks.actor import ActorNetwork
from combatrl.policies.networks.architecture import MAX_TABLE_VALUES
from combatrl.policies.networks.lookup_table import LookupTable
from combatrl.policies.networks.mlp import MLP
from combatrl.policies.networks.observation_decoder import GameFeatures
from combatrl.policies.plugin_registry import PLUGIN_NETWORKS
from combatrl.policies.policy import POLICY_FORMAT, Policy, PolicyMetadata
from combatrl.policies.tensor_layout import export_arrays, load_arrays
from combatrl.policies.threads import limit_torch_threads
from combatrl.storage.checksums import remove_files
from combatrl.storage.live_runs import read_consistently, read_pinned
from combatrl.storage.plugins import find_plugin_name, get_loaded_plugins, load_inherited_plugins
from combatrl.storage.policy_references import relocate_policy_paths
from combatrl.storage.run_layout import (
    CHECKPOINT_METADATA_FILE,
    POLICIES,
    POLICY_METADATA_FILE,
    find_builtin_checkpoint,
    find_run_directory,
    get_only_trial,
    list_loadable_checkpoints,
    read_run_metadata,
)
from combatrl.storage.run_plugins import describe_edited_plugin
from combatrl.storage.trust import trust_runs
from combatrl.system.atomic_writes import create_directory, sync_tree
from combatrl.validation.errors import InputError, SettingWarning, match_choice, prefix_errors
from combatrl.validation.json_files import check_version, read_json

WEIGHTS_FILE, CRITIC_FILE = "weights.safetensors", "critic.safetensors"
#: In the order in which they are updated: the metadata says how recent the weights are.
POLICY_FILES = (WEIGHTS_FILE, CRITIC_FILE, POLICY_METADATA_FILE)
_CHECKSUM_KEY = "tensors_sha256"
#: An entry point: only a checkpoint of one of RLlib's own algorithms needs it, and so Ray.
_BUILTIN_LOADER = "combatrl.api.builtin_policies:load_builtin_policies"


def save_policy(policy: Policy, directory: Path, critic: nn.Module | None = None) -> None:
    """`critic` is stored for replays and for runs that start from this policy, not for acting."""
    metadata, decoder = policy.metadata, policy.network.decoder
    if decoder:
        plugin = find_plugin_name(type(policy.network.encoder))
        update = {"plugin": plugin, "has_bounded_features": not decoder.normalizes}
        metadata = metadata.model_copy(update=update)
    with create_directory(directory) as temporary_path:
        for file, network in ((WEIGHTS_FILE, policy.network), (CRITIC_FILE, critic)):
            if network is not None:
                arrays = export_arrays(network)
                (temporary_path / file).write_bytes(
                    save(arrays, {_CHECKSUM_KEY: _compute_checksum(arrays)})
                )
        (temporary_path / POLICY_METADATA_FILE).write_text(
            metadata.model_dump_json(indent=2) + "\n", "utf-8"
        )
        sync_tree(temporary_path)


def remove_policy(directory: Path) -> None:
    """Remove a policy's files, and its directory if it holds nothing else."""
    remove_files(directory, [directory / file for file in reversed(POLICY_FILES)])


def load_policies(run_dir: str | os.PathLike[str]) -> dict[str, Policy]:
    """Load every policy of one checkpoint, even while the run trains."""
    return read_pinned(Path(run_dir), partial(_load_policies, run_dir))


def _load_policies(run_dir: str | os.PathLike[str]) -> dict[str, Policy]:
    run = Path(run_dir)
    if find_builtin_checkpoint(run):
        load_builtin = pkgutil.resolve_name(_BUILTIN_LOADER)
        return read_consistently(run, lambda: load_builtin(find_builtin_checkpoint(run)))
    # Building a network can take longer than the time between two checkpoints, unlike reading it.
    contents = read_consistently(
        run,
        lambda: {name: _read_files(path) for name, path in find_policy_directories(run).items()},
    )
    return {name: _build_policy(*content) for name, content in contents.items()}


def load_critic(directory: Path, critic: nn.Module) -> None:
    """Load the stored critic if there is one of the same input size (see centralised_critic)."""
    if (directory / CRITIC_FILE).exists():
        with prefix_errors(directory / CRITIC_FILE):
            stored = _read_tensors(directory / CRITIC_FILE)
            if len(stored.get("layers.0.weight", ())) == critic.get_submodule("mlp").input_size:
                _load_tensors(critic, stored)


def load_value_network(policy: Policy) -> nn.ModuleDict | None:
    """Return the stored critic's `mlp` and `encoder`, if the actor's inputs are all that it reads.

    A centralised critic or a mixer reads more. The result is also None for a damaged file.
    """
    actor = policy.network
    if not policy.directory or actor.architecture.outputs_q_values:
        return None
    # Initialising layers draws random numbers, which a training run must not notice.
    with suppress(InputError), torch.random.fork_rng(devices=[]):
        stored = _read_tensors(policy.directory / CRITIC_FILE)
        has_encoder = actor.decoder and not actor.architecture.vf_share_layers
        mlp = MLP(actor.mlp.input_size, 1, actor.architecture, output_gain=1.0)
        critic = nn.ModuleDict(
            {"mlp": mlp, **({"encoder": actor.build_encoder()} if has_encoder else {})}
        )
        _load_tensors(critic, stored)
        return critic.eval()
    return None


def load_policy(
    run_dir: str | os.PathLike[str], name: str | None = None, *, trust: bool = False
) -> Policy:
    """Load a trained `Policy`. This starts no Ray, and by default runs none of the run's code.

    Args:
        run_dir: A `Run`, or the directory of a run, a checkpoint or one policy.
        name: The policy's name, if there are several.
        trust: Import the modules and unpickle the code that the run names.
    """
    with trust_runs(trust, [run_dir]):
        if find_builtin_checkpoint(Path(run_dir)):
            return _select_by_name(run_dir, load_policies(run_dir), name)
    content = read_consistently(
        Path(run_dir),
        lambda: _read_files(_select_by_name(run_dir, find_policy_directories(run_dir), name)),
    )
    return _build_policy(*content)


def _read_files(directory: Path) -> tuple[Path, PolicyMetadata, dict[str, Tensor]]:
    metadata = _read_metadata(directory / POLICY_METADATA_FILE)
    with prefix_errors(directory / WEIGHTS_FILE):
        return directory, metadata, _read_tensors(directory / WEIGHTS_FILE)


def _build_policy(directory: Path, metadata: PolicyMetadata, tensors: dict[str, Tensor]) -> Policy:
    with prefix_errors(directory / POLICY_METADATA_FILE), limit_torch_threads():
        num_features, num_actions = len(metadata.feature_names), len(metadata.action_names)
        layouts = metadata.image_shape, metadata.action_layout, metadata.observation_space
        _require_plugin(metadata)
        features = GameFeatures(metadata.feature_names, bool(metadata.has_bounded_features))
        network = ActorNetwork(
            num_features,
            num_actions,
            metadata.architecture,
            *layouts,
            features,
            metadata.entity_layout,
        )
        if table := metadata.table:
            if table.key_size > num_features or table.row_count * num_actions > MAX_TABLE_VALUES:
                raise InputError("table: is too large for its features and actions.")
            network = LookupTable(num_actions, table)
    with prefix_errors(directory / WEIGHTS_FILE):
        _load_tensors(network, tensors)
    metadata.env_config = relocate_policy_paths(metadata.env_config, directory)
    _warn_of_edited_plugin(directory)
    return Policy(network.requires_grad_(False), metadata, directory)


def find_policy_directories(run_dir: str | os.PathLike[str]) -> dict[str, Path]:
    """Return the policies' directories by name. A run's are those of its latest checkpoint."""
    root = Path(run_dir).expanduser()
    if not root.is_dir():
        raise InputError(f"{root}: no such directory.")
    if (root / POLICY_METADATA_FILE).exists() or (root / WEIGHTS_FILE).exists():
        return {_read_metadata(root / POLICY_METADATA_FILE).name: root}
    checkpoints = list_loadable_checkpoints(get_only_trial(root))
    latest = checkpoints[-1] if checkpoints else root
    directories = _list_policies(latest) or _list_policies(root)
    if directories:
        return dict(_prefer_published(path, root / POLICIES / path.name) for path in directories)
    expected = f"{POLICIES}/<name>/{POLICY_METADATA_FILE}"
    if (latest / CHECKPOINT_METADATA_FILE).exists():
        raise InputError(
            f"{root} has no {expected}. A run of one of RLlib's own algorithms has none, so its "
            "weights cannot start another run."
        )
    if (root / "trial_0").is_dir():
        raise InputError(f"{root} has no checkpoint, and no {expected}.")
    raise InputError(f"{root}: not a run directory. It has no {expected}.")


def _select_by_name[T](run_dir: object, items: Mapping[str, T], name: str | None) -> T:
    with prefix_errors(run_dir):
        if name is None and len(items) > 1:
            raise InputError(f"contains several policies. Name one of: {', '.join(items)}.")
        return items[match_choice("policy", name, items) if name else next(iter(items))]


def _list_policies(directory: Path) -> list[Path]:
    files = (directory / POLICIES).glob("[!.]*/*")
    return sorted({path.parent for path in files if path.name in POLICY_FILES})


def _prefer_published(directory: Path, published: Path) -> tuple[str, Path]:
    """Prefer the published copy, which pruning keeps, unless a killed process left it outdated."""
    metadata = _read_metadata(directory / POLICY_METADATA_FILE)
    is_current = (published / POLICY_METADATA_FILE).exists() and (
        _read_metadata(published / POLICY_METADATA_FILE).env_steps >= metadata.env_steps
    )
    return metadata.name, published if is_current else directory


def _require_plugin(metadata: PolicyMetadata) -> None:
    if name := metadata.architecture.plugin_network:
        load_inherited_plugins()
        if name not in PLUGIN_NETWORKS:
            raise InputError(
                f"its network {name!r} is defined by the plugin {metadata.plugin!r}, which is not "
                "loaded. Give that plugin to --plugin, or to combatrl.load_plugin in Python."
            )


def _warn_of_edited_plugin(directory: Path) -> None:
    if get_loaded_plugins() and (run := find_run_directory(directory)):
        with suppress(InputError):
            if message := describe_edited_plugin(run, read_run_metadata(run)):
                warnings.warn(message, SettingWarning, 3)


def _read_metadata(path: Path) -> PolicyMetadata:
    content = read_json(path)
    with prefix_errors(path):
        check_version(content, "format_version", POLICY_FORMAT)
        return PolicyMetadata.parse(content)


def _read_tensors(path: Path) -> dict[str, Tensor]:
    """Verify the checksum if there is one. A file that another program wrote has none."""
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            checksum = (file.metadata() or {}).get(_CHECKSUM_KEY)
    except (OSError, SafetensorError) as error:
        raise InputError(f"missing or damaged: {error}") from None
    if checksum and checksum != _compute_checksum(
        {name: tensor.numpy() for name, tensor in tensors.items()}
    ):
        raise InputError("damaged: its tensors do not match its checksum.")
    return tensors


def _compute_checksum(arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()


def _load_tensors(network: nn.Module, stored: dict[str, Tensor]) -> None:
    expected = export_arrays(network)
    for name in sorted(expected.keys() | stored.keys()):
        if name not in expected or name not in stored or stored[name].shape != expected[name].shape:
            raise InputError(
                f"{name} does not fit the network that {POLICY_METADATA_FILE} describes."
            )
        # A plugin's buffer, such as an attention mask, may be infinite.
        is_valid = ~stored[name].isnan() if name.startswith("encoder.") else stored[name].isfinite()
        if not is_valid.all():
            raise InputError(f"{name} contains NaN or infinity.")
    tensors = {name: t.float() if t.is_floating_point() else t for name, t in stored.items()}
    load_arrays(network, {name: tensor.numpy() for name, tensor in tensors.items()})
