"""An action distribution as torch operations, with its random draws inside the exported model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor

from combatrl.games.action_layout import ActionLayout
from combatrl.policies.handicap import Handicap

Squash = Callable[[Tensor], Tensor]
_ILLEGAL_LOGIT = -1e30
#: The log standard deviation of a continuous action that has already been sampled.
_MIN_LOG_STD = -30.0
#: Keeps Gumbel noise finite in float32.
_UNIFORM_MARGIN = 1e-7


@dataclass(frozen=True)
class TracedDistribution:
    """The lists have a tensor `[batch, choices]` for each categorical component."""

    logits: Sequence[Tensor]
    probs: Sequence[Tensor]
    #: `[batch, continuous components]`, in the units of `ActionLayout`.
    means: Tensor
    log_stds: Tensor
    #: Applied to samples of the continuous components.
    squash: Squash | None

    @classmethod
    def from_outputs(
        cls, outputs: Tensor, masks: Tensor, layout: ActionLayout, squash: Squash | None
    ) -> Self:
        logits = [
            torch.where(masks[:, start:stop] > 0, outputs[:, start:stop], _ILLEGAL_LOGIT)
            for start, stop in pairwise(layout.boundaries)
        ]
        means = outputs[:, layout.boundaries[-1] : layout.mask_size]
        log_stds = outputs[:, layout.mask_size :]
        return cls(logits, [part.softmax(1) for part in logits], means, log_stds, squash)

    def sample_values(self) -> Tensor:
        """Return a sample of the continuous components."""
        values = self.means + self.log_stds.exp() * torch.randn_like(self.means)
        return self.squash(values) if self.squash else values

    def sample_choices(self, layout: ActionLayout) -> list[Tensor]:
        """Return a sample `[batch]` of each categorical component, by the Gumbel-max method."""
        noise = _to_gumbel(torch.rand_like(torch.cat(list(self.logits), 1)))
        parts = noise.split(list(layout.sizes), 1)
        return [(logits + part).argmax(1) for logits, part in zip(self.logits, parts, strict=True)]

    def apply_handicap(self, handicap: Handicap, masks: Tensor, layout: ActionLayout) -> Self:
        """Draw a tier's action, and return a distribution that contains only that action.

        So the largest logit, the mean and a sample all give it. `probs` are those before the draw.
        """
        rate, spans = handicap.random_action_rate, list(pairwise(layout.boundaries))
        # One operator draws every uniform, so they are independent however a runtime seeds it.
        uniforms = torch.rand_like(torch.cat([masks, masks[:, :1]], 1))
        is_random, logits, probs = uniforms[:, -1:] < rate, [], []
        for part, part_probs, (start, stop) in zip(self.logits, self.probs, spans, strict=True):
            is_legal, noise = masks[:, start:stop] > 0, _to_gumbel(uniforms[:, start:stop])
            scores = part + noise if handicap.samples else part
            scores = torch.where(is_random, torch.where(is_legal, noise, _ILLEGAL_LOGIT), scores)
            logits.append(torch.where(_mark_largest(scores, stop - start), 0.0, _ILLEGAL_LOGIT))
            if not handicap.samples:
                part_probs = _mark_largest(part, stop - start).float()
            uniform_probs = is_legal.float() / is_legal.float().sum(1, keepdim=True).clamp(min=1)
            probs.append((1 - rate) * part_probs + rate * uniform_probs)
        result = replace(self, logits=logits, probs=probs, squash=None)
        if not layout.continuous_count:
            return result
        values = self.sample_values() if handicap.samples else self.means
        values = torch.where(is_random, 2 * uniforms[:, layout.boundaries[-1] : -1] - 1, values)
        return replace(result, means=values, log_stds=torch.full_like(values, _MIN_LOG_STD))


def _to_gumbel(uniforms: Tensor) -> Tensor:
    return -(-uniforms.clamp(_UNIFORM_MARGIN, 1 - _UNIFORM_MARGIN).log()).log()


def _mark_largest(scores: Tensor, size: int) -> Tensor:
    return scores.argmax(1, keepdim=True) == torch.arange(size)
