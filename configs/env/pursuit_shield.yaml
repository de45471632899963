# An intruder must pass a random guard. The shield masks every move after which a guard, however
# it moves, could force a collision.
env_id: combatrl/Pursuit-v0
num_agents: 2
slip_intruder_prob: 0  # a slip can replace any action, so no action would be safe
seats: {player_0: random, player_1: learner}
objective:
  player_0: F collision
  player_1: F goal_reached & G !collision_ever
shield: true
