"""Scripts: the policy that selects an agent's actions, and the profile that reranks them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from combatrl.games.combat.profiles import AXES, Profile, ProfileRegistry
from combatrl.validation.errors import InputError, match_choice

POLICY_NAMES = ("aggressive", "defensive", "kiter", "protector", "random")
AGGRESSIVE, DEFENSIVE, KITER, PROTECTOR, RANDOM = range(len(POLICY_NAMES))
EXTERNAL_POLICY = -1

SCRIPT = np.dtype(
    [("policy", "i4"), ("reranks", "?"), *((axis, "f8") for axis in AXES)], align=True
)


@dataclass(frozen=True)
class Script:
    #: A policy outside POLICY_NAMES supplies its actions externally. None denotes a learner.
    policy: str | None = None
    profile: Profile | None = None
    #: If false, the profile is only reported in events.
    reranks: bool = True

    @classmethod
    def parse(
        cls,
        policy_id: str,
        registry: ProfileRegistry,
        profile: str | None = None,
        names: Sequence[str] = POLICY_NAMES,
    ) -> "Script":
        """Parse `kiter`, `profiled:kiter:balanced` or `profiled:balanced`.

        A profile in `policy_id` takes precedence over `profile`.
        """
        prefix, *arguments = policy_id.split(":", 2)
        if not arguments:
            policy = _resolve_policy_name(prefix, registry, names)
            return cls(policy, None if profile is None else registry[profile])
        match_choice("policy prefix", prefix, ["profiled"])
        policy = (
            _resolve_policy_name(arguments[0], registry, names)
            if len(arguments) == 2
            else "aggressive"
        )
        return cls(policy, registry[arguments[-1]])

    @property
    def policy_id(self) -> str:
        if self.policy is None:
            return "rl"
        return f"profiled:{self.policy}:{self.profile_id}" if self.profile else self.policy

    @property
    def profile_id(self) -> str | None:
        return self.profile.profile_id if self.profile else None


def _resolve_policy_name(name: str, registry: ProfileRegistry, names: Sequence[str]) -> str:
    try:
        return match_choice("policy", name, names)
    except InputError as error:
        if name.strip().casefold() in registry.names():
            raise InputError(f"{error} For that profile, write 'profiled:{name}'.") from None
        raise


def build_script_table(
    scripts: Sequence[Script], names: Sequence[str] = POLICY_NAMES
) -> np.ndarray:
    rows = [
        (
            names.index(script.policy) if script.policy in names else EXTERNAL_POLICY,
            script.reranks and script.profile is not None,
            *(getattr(script.profile, axis, 0.0) for axis in AXES),
        )
        for script in scripts
    ]
    return np.array(rows, SCRIPT)
