"""The RLlib Learner that runs epochs of minibatch gradient steps on a rollout."""

import inspect
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from typing import Any, ClassVar

import numpy as np
import torch
from ray.rllib.core import COMPONENT_OPTIMIZER
from ray.rllib.core.learner.training_data import TrainingData
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED_LIFETIME
from torch import Tensor, distributed

from combatrl.algorithms.checkpoints.flat_parameters import migrate_optimizer_state
from combatrl.algorithms.core.adam import FlatAdam, compute_norm
from combatrl.algorithms.core.arrays import get_namespace
from combatrl.algorithms.core.autograd_pass import AutogradPass, Minibatch, NetworkOutputs
from combatrl.algorithms.core.cpu_tuning import (
    configure_threads,
    raise_mmap_threshold,
    select_precision,
)
from combatrl.algorithms.core.device_pass import DevicePass
from combatrl.algorithms.core.eager_adam import EagerAdam
from combatrl.algorithms.core.extra_losses import LossMinibatch, LossOutputs, add_extra_losses
from combatrl.algorithms.core.fused_pass import FusedPass
from combatrl.algorithms.core.module import ActorCritic
from combatrl.algorithms.core.muon import FlatMuon
from combatrl.algorithms.core.plan import StageLayout
from combatrl.algorithms.core.rollout import NO_POLICY, Rollout
from combatrl.algorithms.core.rollout_buffer import (
    MinibatchRows,
    RecurrentRolloutBuffer,
    RolloutBuffer,
)
from combatrl.algorithms.core.row_loss import KernelLoss, Metrics
from combatrl.algorithms.core.settings import interpolate_schedule
from combatrl.games.entity_layout import EntityLayout
from combatrl.jit import devices
from combatrl.jit.graphs import use_tf32
from combatrl.policies.fused.network import is_fusable
from combatrl.ray_support.algorithm_internals import UnwrappedTorchLearner

#: The normaliser converges within a few batches, so after the first it samples this many rows.
_NORMALIZER_SAMPLE_ROWS = 1024
#: The first batch is sampled too if it has more values than this.
_MAX_NORMALIZER_VALUES = 1 << 26


@dataclass
class RolloutData(TrainingData):
    rollout: Rollout | None = None
    layout: StageLayout | None = None

    def validate(self) -> None:
        assert self.rollout is not None

    def shard(self, num_shards: int, **_: Any) -> list["RolloutData"]:
        """Give every learner the whole rollout, so that their targets and row orders are equal."""
        return [self] * num_shards


class BatchedLearner(UnwrappedTorchLearner):
    """An algorithm implements `compute_targets`, and sets `row_loss`.

    A subclass that overrides `compute_minibatch_loss` is trained by autograd, not the fused pass,
    and without CUDA graphs. On a device, the buffer holds tensors: see `arrays.get_namespace`.
    """

    row_loss: ClassVar[KernelLoss]

    def compute_targets(self, buffer: RolloutBuffer, env_steps: int) -> tuple[Any, Metrics]:
        """Return the constants that the loss needs for this rollout, and metrics to log."""
        raise NotImplementedError

    def compute_minibatch_loss(
        self, module: ActorCritic, minibatch: Minibatch, outputs: NetworkOutputs, targets: Any
    ) -> tuple[Tensor, Metrics]:
        """Return the scalar loss to minimise, and metrics to average over the minibatches."""
        return self.row_loss.compute_loss(minibatch, outputs, targets, module.actor.action_layout)

    def build(self) -> None:
        self.settings = settings = self.config.get_settings()
        raise_mmap_threshold()
        super().build()
        mlp = next(iter(self.module.values())).actor.mlp
        self.precision = select_precision(
            settings.precision, self.device, mlp, settings.minibatch_size
        )
        self._optimizers: dict[str, FlatAdam] = {}
        self._entity_layouts: dict[str, EntityLayout | None] = {}
        self._loss_weights: dict[str, float] = {}
        self._passes: dict[str, FusedPass | DevicePass | None] = {}
        # Without numba-cuda, `num_gpus_per_learner` keeps the buffer and the loss on the CPU.
        has_gpu = devices.CUDA in (settings.device, self.device.type)
        self._is_on_device = has_gpu and bool(find_spec("numba_cuda"))
        self._num_shards, self._shard = max(1, settings.num_learners), slice(None)
        if self._num_shards > 1:
            self._shard = slice(distributed.get_rank(), None, self._num_shards)
            for module in self.module.values():
                for tensor in module.list_tensors():
                    distributed.broadcast(tensor.detach(), 0)

    def select_device(self, default: torch.device) -> torch.device:
        if self.settings.device == devices.CUDA:
            return devices.get_torch_device()
        if default.type == devices.CUDA:
            # Kernels and graphs run on the current device.
            torch.cuda.set_device(default)
        return default

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        parameters = [p for p in self.module[module_id].parameters() if p.requires_grad]
        optimizer = EagerAdam(parameters, eps=1e-5, fused=True)
        self.register_optimizer(module_id=module_id, optimizer=optimizer, params=parameters)

    def update(
        self, *, training_data: RolloutData, timesteps: dict[str, int], **kwargs: Any
    ) -> dict[str, Metrics]:
        """Train each module that acted in the rollout, and return its metrics."""
        rollout, layout = training_data.rollout, training_data.layout
        assert rollout
        assert layout
        self.increment_weights_version()
        if self._is_on_device and isinstance(rollout.rewards, np.ndarray):
            rollout = Rollout(*devices.move_to_device([*vars(rollout).values()], devices.CUDA))
        if layout.presence_column is not None:
            is_present = rollout.observations[:-1, ..., layout.presence_column] != 0
            indices = get_namespace(is_present).where(is_present, rollout.policy_indices, NO_POLICY)
            rollout = replace(rollout, policy_indices=indices)
        env_steps, results = timesteps[NUM_ENV_STEPS_SAMPLED_LIFETIME], {}
        for policy_index, module_id in enumerate(layout.agent_indices):
            if (rollout.policy_indices == policy_index).any():
                with self._configure_threads(module_id):
                    results[module_id] = self._train_module(module_id, rollout, layout, env_steps)
        return results

    def compute_loss_for_module(self, **kwargs: Any) -> Tensor:
        raise NotImplementedError("This learner trains on a Rollout: see compute_minibatch_loss.")

    def set_state(self, state: dict[str, Any]) -> None:
        optimizers = {
            name: entry
            | {"state": migrate_optimizer_state(self.module[entry["module_id"]], entry["state"])}
            for name, entry in state.get(COMPONENT_OPTIMIZER, {}).items()
            if entry["module_id"] in self.module
        }
        super().set_state(state | {COMPONENT_OPTIMIZER: optimizers})
        self._optimizers.clear()
        for module in self.module.values():
            if module.reward_scaler:
                module.reward_scaler.discard_episodes()

    def _configure_threads(self, module_id: str) -> AbstractContextManager[None]:
        if self._is_on_device:
            # Other trials run during this one's graphs, and these settings are the process's.
            return nullcontext()
        settings = self.settings
        cost = self.module[module_id].actor.multiplication_count * settings.minibatch_size
        # Ray gives a remote learner's process its number of threads.
        count = None if settings.num_learners else settings.num_cpus_for_main_process
        return configure_threads(count, cost)

    def _train_module(
        self, module_id: str, rollout: Rollout, layout: StageLayout, env_steps: int
    ) -> Metrics:
        module, settings = self.module[module_id], self.settings
        if module_id not in self._optimizers:
            optimizer_class = FlatMuon if settings.use_muon else FlatAdam
            self._optimizers[module_id] = optimizer_class(self.get_optimizer(module_id))
            self._entity_layouts.pop(module_id, None)
        if self._entity_layouts.get(module_id, ()) != layout.entity_layout:
            self._entity_layouts[module_id] = layout.entity_layout
            module.actor.set_entity_layout(layout.entity_layout)
            self._passes[module_id] = self._create_pass(module_id)
        optimizer, stored_pass = self._optimizers[module_id], self._passes[module_id]
        optimizer.group["lr"] = interpolate_schedule(settings.lr, env_steps)
        if isinstance(stored_pass, FusedPass) and not stored_pass.fits_teams(layout.teams):
            stored_pass = None
        if stored_pass:
            stored_pass.load_module(layout.critic_views)
        network = stored_pass or AutogradPass(module, layout.critic_views, self.precision)

        policy_index = list(layout.agent_indices).index(module_id)
        buffer = self._create_buffer(module, rollout, policy_index, layout, network.estimate_values)
        targets, target_metrics = self.compute_targets(buffer, env_steps)

        rng = np.random.default_rng([settings.seed or 0, env_steps, policy_index])
        history: dict[str, list[float]] = defaultdict(list)
        minibatch_size = settings.minibatch_size * self._num_shards
        self._loss_weights = {
            name: interpolate_schedule(schedule, env_steps)
            for name, schedule in settings.extra_losses.items()
        }
        for _ in range(settings.num_epochs):
            selections = buffer.iterate_minibatches(minibatch_size, rng, self._shard)
            with self._use_training_mode(module, rng):
                results = list(self._train_epoch(network, optimizer, buffer, selections, targets))
            for metrics, grad_norm in results:
                _check_finite(grad_norm, "gradient", module_id, env_steps)
                metrics["gradients_default_optimizer_global_norm"] = grad_norm
                for name, value in metrics.items():
                    history[name].append(value)
        # No later gradient would reveal an overflow in the last step, and a checkpoint may follow.
        _check_finite(compute_norm(optimizer.values), "weight norm", module_id, env_steps)
        # After the epochs, so that they normalise observations as the env runners did.
        if settings.scale_observations:
            _update_normalizer(module, buffer, rng)
        return {
            **{name: sum(values) / len(values) for name, values in history.items()},
            **target_metrics,
            "default_optimizer_learning_rate": optimizer.group["lr"],
            "module_train_batch_size_mean": len(buffer.rows),
        }

    def _create_buffer(
        self, module: ActorCritic, rollout: Rollout, *arguments: Any
    ) -> RolloutBuffer:
        """`arguments` follow `rollout` in the buffer's constructor."""
        settings = self.settings
        buffer_class: Callable[..., RolloutBuffer] = RolloutBuffer
        if module.actor.rnn:
            max_seq_len = settings.architecture.max_seq_len
            buffer_class = partial(RecurrentRolloutBuffer, max_seq_len=max_seq_len)
        if settings.architecture.outputs_q_values:
            output_size = rollout.masks.shape[-1] + sum(settings.critic_sizes[-1:])
            buffer_class = partial(buffer_class, output_size=output_size, trains_forced_rows=True)
        buffer = buffer_class(rollout, *arguments)
        if module.reward_scaler:
            dones = rollout.terminated | rollout.truncated
            buffer.rewards = module.reward_scaler.scale_rewards(
                buffer.rewards, dones, buffer.rows, settings.gamma
            )
        return buffer

    @property
    def _has_row_loss_only(self) -> bool:
        # Ray wraps the methods of a remote learner.
        method = inspect.unwrap(type(self).compute_minibatch_loss)
        return (
            method is inspect.unwrap(BatchedLearner.compute_minibatch_loss)
            and not self.settings.extra_losses
        )

    @contextmanager
    def _use_training_mode(self, module: ActorCritic, rng: np.random.Generator) -> Iterator[None]:
        """Enable dropout and BatchNorm's updates. Seed torch, so that a resumed run is equal."""
        if module.actor.is_builtin and self._has_row_loss_only:
            yield
            return
        generator, device = torch.default_generator, module.actor.scaler.gain.device
        if device.type == devices.CUDA:
            generator = torch.cuda.default_generators[device.index]
        state = generator.get_state()
        # A draw from `rng` itself would change the minibatches.
        generator.manual_seed(int(rng.spawn(1)[0].integers(1 << 62)) + (self._shard.start or 0))
        module.train()
        try:
            yield
        finally:
            module.eval()
            generator.set_state(state)

    def _create_pass(self, module_id: str) -> FusedPass | DevicePass | None:
        """Return None on the CPU if the loss, the module or the precision needs autograd."""
        module, optimizer = self.module[module_id], self._optimizers[module_id]
        if self._is_on_device:
            tf32 = self.settings.allows_tf32
            return DevicePass(module, optimizer, self.row_loss, self.precision, tf32)
        modules = module.get_modules()
        if (
            self._has_row_loss_only
            and module.actor.is_builtin
            and self.precision == torch.float32
            and is_fusable(modules)
            and not module.state_scaler
            and {*map(id, optimizer.parameters)} == {*map(id, modules.list_parameters())}
        ):
            return FusedPass(modules, optimizer, self.row_loss, module.actor.action_layout)
        return None

    def _train_epoch(
        self,
        network: FusedPass | AutogradPass,
        optimizer: FlatAdam,
        buffer: RolloutBuffer,
        selections: Iterator[MinibatchRows],
        targets: Any,
    ) -> Iterator[tuple[Metrics, float]]:
        """Yield metrics and the gradient's norm: of each minibatch, or their mean."""
        max_norm = self.settings.grad_clip
        # The fused epoch includes Adam's step.
        if isinstance(network, FusedPass) and self._num_shards == 1 and not self.settings.use_muon:
            yield network.train_epoch(buffer, list(selections), targets, max_norm)
            return
        # A graph pads its minibatches, and cannot synchronise with the host as a plugin may.
        if (
            isinstance(network, DevicePass)
            and not network.module.actor.decoder
            and self._has_row_loss_only
            and self._num_shards == 1
        ):
            yield from network.train_epoch(buffer, selections, targets, max_norm)
            return
        for selection in selections:
            metrics = self._compute_gradient(network, buffer, selection, targets)
            if self._num_shards > 1:
                # `DistributedDataParallel` would need every gradient to come from autograd.
                distributed.all_reduce(optimizer.gradient.div_(self._num_shards))
            yield metrics, optimizer.apply_gradient(max_norm)

    def _compute_gradient(
        self,
        network: FusedPass | AutogradPass,
        buffer: RolloutBuffer,
        selection: MinibatchRows,
        targets: Any,
    ) -> Metrics:
        # One of several learners may have an empty shard.
        if not selection.rows.shape[1]:
            return {}
        if isinstance(network, FusedPass):
            return network.compute_gradient(buffer, selection, targets)
        with use_tf32(self.settings.allows_tf32) if self._is_on_device else nullcontext():
            minibatch, outputs = network.compute_outputs(buffer, selection)
            module = network.module
            loss, metrics = self.compute_minibatch_loss(module, minibatch, outputs, targets)
            if self._loss_weights:
                inputs = LossMinibatch(module, buffer, targets, minibatch)
                arguments = inputs, LossOutputs(module, minibatch.actor_features, outputs, inputs)
                loss = add_extra_losses(loss, metrics, self._loss_weights, module, *arguments)
            loss.backward()
        return metrics | {"total_loss": loss.item()}


def _update_normalizer(
    module: ActorCritic, buffer: RolloutBuffer, rng: np.random.Generator
) -> None:
    actor, rows = module.actor, buffer.rows
    if actor.scaler.count or len(rows) * len(actor.scaler.mean) > _MAX_NORMALIZER_VALUES:
        rows = rows[rng.choice(len(rows), _NORMALIZER_SAMPLE_ROWS)]
    vectors = buffer.observations[rows, actor.image_size :]
    module.update_normalizer(torch.as_tensor(vectors, device=actor.scaler.mean.device))


def _check_finite(value: float, name: str, module_id: str, env_steps: int) -> None:
    if not math.isfinite(value):
        raise FloatingPointError(
            f"the {name} of {module_id!r} became NaN or infinite after {env_steps:,} steps. "
            "Lower lr or the reward weights."
        )
