"""The standard workload: default combat in which no unit dies, and PPO's settings.

The actor and the critic are separate MLPs with ReLU. Imports nothing, so every peer can read it.
"""

HIDDEN_SIZES = [64, 64]
#: BATCH_SIZE is in env steps, and MINIBATCH_SIZE in agent steps.
BATCH_SIZE, MINIBATCH_SIZE, NUM_EPOCHS = 16384, 2048, 2
GAMMA, GAE_LAMBDA, LEARNING_RATE = 0.995, 0.95, 1e-3
CLIP_PARAM, ENTROPY_COEFF, VF_LOSS_COEFF, GRAD_CLIP = 0.2, 0.01, 0.5, 0.5

RLLIB_TRAINING = {
    "train_batch_size_per_learner": BATCH_SIZE,
    "minibatch_size": MINIBATCH_SIZE,
    "num_epochs": NUM_EPOCHS,
    "gamma": GAMMA,
    "lambda_": GAE_LAMBDA,
    "lr": LEARNING_RATE,
    "clip_param": CLIP_PARAM,
    "entropy_coeff": ENTROPY_COEFF,
    "vf_loss_coeff": VF_LOSS_COEFF,
    "grad_clip": GRAD_CLIP,
}
RLLIB_MODEL = {"fcnet_hiddens": HIDDEN_SIZES, "fcnet_activation": "relu"}

#: The default scenario in a wider arena. A unit moves at most 180 in an episode, so under any
#: policy no enemy comes into range, and every system runs its actor on every step.
_SCENARIO = {
    "config_schema_version": "1.0",
    "scenario_id": "2v2_out_of_range",
    "tick_rate_hz": 20,
    "max_ticks": 1200,
    "arena_width": 430,
    "arena_height": 60,
    "win_condition": "elimination",
    "teams": [
        {
            "team_id": team_id,
            "agents": [
                {
                    "agent_id": f"team{team_id}_{role}_0",
                    "team_id": team_id,
                    "role": role,
                    "spawn_position": [x, y],
                }
                for role, y in (("tank", 25), ("ranged_dps", 35))
            ],
        }
        for team_id, x in enumerate((15, 415))
    ],
    "obstacles": [],
}
SINGLE_AGENT_ENV, SINGLE_AGENT_CONFIG = "combatrl/Combat-v0", {"scenario": _SCENARIO}
#: The teammate learns too, under the same policy.
MULTI_AGENT_ENV = "combatrl/CombatTeams-v0"
MULTI_AGENT_CONFIG = {
    "scenario": _SCENARIO,
    "seats": {"team0_*": "learner:team", "team1_ranged*": "aggressive", "team1_tank*": "random"},
    "spawn_randomization": None,
}
_COMMON_CONFIG = RLLIB_TRAINING | {"model_config": RLLIB_MODEL}
#: For `BatchedPPOConfig.from_dict`.
SINGLE_AGENT_PPO = _COMMON_CONFIG | {"env": SINGLE_AGENT_ENV, "env_config": SINGLE_AGENT_CONFIG}
MULTI_AGENT_PPO = _COMMON_CONFIG | {"env": MULTI_AGENT_ENV, "env_config": MULTI_AGENT_CONFIG}
