# player_0 is the guard. A handcrafted component pays on each step at which the trace so far
# satisfies `when`, so `F(x & last)` reads "x holds now". With `at_end`, only the last step counts.

PEClassicConstraint:
  formulas:
    player_0: G !goal_reached
    "*": F goal_reached & G !collision_ever
  handcrafted:
    goal_conceded: {agents: player_0, pays: -1, when: F(goal_reached & last)}
    goal_kept: {agents: player_0, pays: 1, when: F(!goal_reached & last), at_end: true}
    goal_reached: {agents: "player_[12]", pays: 1, when: F(goal_reached & last)}
    collided: {agents: "player_[12]", pays: -1, when: F(collision & last)}

PECaptureVsStealth:
  formulas:
    player_0: F guard_intruder_collision
    "*": G !guard_intruder_collision & G !collision_ever
  handcrafted:
    captured: {agents: player_0, pays: 1, when: F(guard_intruder_collision & last)}
    missed: {agents: player_0, pays: -0.5, when: F(!guard_intruder_collision & last), at_end: true}
    exposed: {agents: "player_[12]", pays: -1, when: F(collision_ever & last)}
    unseen: {agents: "player_[12]", pays: 1, when: F(!collision_ever & last), at_end: true}

PEIntruderCoordination:
  formulas:
    player_0: G !goal_reached
    "*": F goal_reached & G !intruder_intruder_collision

PEGapStrategy:
  formulas:
    player_0: G !goal_reached
    "*": F intruder_in_gap & G !collision_ever
