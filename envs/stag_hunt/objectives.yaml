# A handcrafted component pays on each step at which the trace so far satisfies `when`. So
# `F(x & last)` reads "x holds now", and `!x U (x & last)` "x holds for the first time".

SHHandshakeConstraint:
  formulas:
    "*": F(both_hare & X both_stag) & G !unmirrored
  handcrafted:
    unmirrored: {pays: -1, when: F(unmirrored & last)}
    both_hare: {pays: 0.5, when: F(both_hare & last)}
    handshake: {pays: 1, when: "!both_hare U (both_hare & X(!both_stag U (both_stag & last)))"}

SHSustainedStagConstraint:
  formulas:
    "*": F(both_stag & X(both_stag & G !unmirrored))

SHBothModesConstraint:
  formulas:
    "*": F both_hare & F both_stag & G !unmirrored
  handcrafted:
    unmirrored: {pays: -1, when: F(unmirrored & last)}
    first_hare: {pays: 1, when: "!both_hare U (both_hare & last)"}
    first_stag: {pays: 1, when: "!both_stag U (both_stag & last)"}
