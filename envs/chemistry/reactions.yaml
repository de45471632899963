# One graph serves all four variants: a reaction whose inputs are not on the map never happens.

reactivities:
  background: {ground: 0.00001, carried: 0}
  low: {ground: 0.005, carried: 0.0025}
  medium: {ground: 0.001, carried: 0.25}
  high: {ground: 0.9, carried: 0.9}

species:
  empty: {reactivity: background}
  energy: {reactivity: low, sign: "+", colour: "#ff3c3c"}
  ax: {reactivity: high, sign: A, colour: "#9be37d"}
  bx: {reactivity: high, sign: B, colour: "#46b450"}
  cx: {reactivity: high, sign: C, colour: "#1e783c"}
  ay: {reactivity: high, sign: D, colour: "#9bd2ff"}
  by: {reactivity: high, sign: E, colour: "#468cf0"}
  cy: {reactivity: high, sign: F, colour: "#2846b4"}
  az: {reactivity: high, sign: G, colour: "#e6b4ff"}
  bz: {reactivity: high, sign: H, colour: "#b464e6"}
  cz: {reactivity: high, sign: I, colour: "#7832aa"}
  x: {reactivity: medium, sign: X, colour: "#c8ff00"}
  y: {reactivity: medium, sign: Y, colour: "#00ffe6"}
  ix: {reactivity: high, sign: J, colour: "#6e7828"}
  iy: {reactivity: high, sign: K, colour: "#147878"}
  food1: {reactivity: medium, sign: "1", colour: "#ffdc3c"}
  food2: {reactivity: medium, sign: "2", colour: "#ff9628"}
  food3: {reactivity: medium, sign: "3", colour: "#ff78b4"}
  distractor: {reactivity: medium, sign: O, colour: "#96785a"}

reactions:
  X1: {inputs: [ax, bx, empty], outputs: [bx, cx, food1]}
  X2: {inputs: [bx, cx, energy], outputs: [cx, ax, energy]}
  X3: {inputs: [cx, ax, empty, empty], outputs: [ax, bx, x, iy]}
  Y1: {inputs: [ay, by, empty], outputs: [by, cy, food2]}
  Y2: {inputs: [by, cy, energy], outputs: [cy, ay, energy]}
  Y3: {inputs: [cy, ay, empty, empty], outputs: [ay, by, y, ix]}
  Z1: {inputs: [az, bz, empty], outputs: [bz, cz, food3]}
  Z2: {inputs: [bz, cz, energy], outputs: [cz, az, empty]}
  Z3: {inputs: [cz, az, empty, empty], outputs: [az, bz, food1, food2]}
  metabolise_food1: {inputs: [food1], outputs: [empty], reward: 1, label: food_metabolized}
  metabolise_food2: {inputs: [food2], outputs: [empty], reward: 1, label: food_metabolized}
  metabolise_food3: {inputs: [food3], outputs: [empty], reward: 10, label: food_metabolized}
  metabolise_xy: {inputs: [x, y], outputs: [energy, energy], reward: 10, label: xy_metabolized}
  hold: {inputs: [distractor], outputs: [distractor], reward: 0.1, label: distractor_held}
  inhibit_x: {inputs: [x, ix], outputs: [empty, empty]}
  inhibit_y: {inputs: [y, iy], outputs: [empty, empty]}
  ix_decay: {inputs: [ix, ix], outputs: [empty, empty]}
  iy_decay: {inputs: [iy, iy], outputs: [empty, empty]}
  energy_decay: {inputs: [energy], outputs: [empty]}
  spawn_food1: {inputs: [empty], outputs: [food1]}
  spawn_food2: {inputs: [empty], outputs: [food2]}
