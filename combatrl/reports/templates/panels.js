// The side panels. Each function adds one to `parent`, and returns a function that shows a frame.
// Users' text enters the page only as text nodes.

const [MAX_DRAWN_STATES, STATE_SPACING, STATE_RADIUS] = [40, 48, 14];

function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function createSvgText(text, x, y, attributes) {
  return createSvgElement("text", { x, y, "text-anchor": "middle", "dominant-baseline": "central", ...attributes }, text);
}

function formatNumber(value) {
  return value === undefined ? "–" : String(Number(value.toFixed(Math.abs(value) < 100 ? 3 : 1)));
}

// A replay stores four digits, so a probability of 1 is certain only if no other choice is possible.
function formatProbability(probability, isOnlyChoice) {
  if (probability >= 0.9995 && !isOnlyChoice) return ">99.9%";
  return probability > 0 && probability < 0.0005 ? "<0.1%" : `${(100 * probability).toFixed(1)}%`;
}

function isAgentOut({ scene, strings, agents }, index, frame) {
  return scene.units ? scene.frames[frame][index][2] === 0 : strings[agents[index].actions[frame]] === null;
}

function addAgentRow(parent, data, agent, index) {
  const { scene, strings } = data;
  const swatch = createSvgElement("svg", { viewBox: "0 0 24 24", "aria-hidden": true });
  if (agent.color) {
    const points = listVertices(12, 14, 9, agent.shape).join(" ");
    swatch.append(createSvgElement("polygon", { points, fill: agent.color, stroke: DARK_COLOR }));
  }
  if (scene.units) swatch.append(createSvgText(index + 1, 12, 14, { fill: DARK_COLOR, "font-size": 11, "font-weight": 700 }));
  const status = createElement("span", "status");
  const fields = ["action", "reward", "return"].map((name) => createElement("dd", name));
  const description = [agent.role, agent.policy && `played by ${agent.policy}`].filter(Boolean).join(", ");
  const list = createElement("dl", "", ...fields.map((field) => createElement("div", "", createElement("dt", "", field.className), field)));
  const row = createElement("li", "", swatch, createElement("b", "", agent.id), status, createElement("small", "", description), list);
  parent.append(row);

  return (frame) => {
    const action = strings[agent.actions[frame]];
    const hp = scene.units && scene.frames[frame][index][2];
    const isOut = isAgentOut(data, index, frame);
    row.classList.toggle("is-out", isOut);
    if (scene.units) status.textContent = isOut ? "eliminated" : `${hp} / ${scene.units[index].max_hp} hp`;
    else status.textContent = isOut ? "removed" : "";
    const texts = [(!isOut && action) || (scene.units ? "no action" : "none"), formatNumber(agent.rewards[frame]), formatNumber(agent.returns[frame])];
    fields.forEach((field, column) => (field.textContent = texts[column]));
  };
}

function addDetails(parent, title, ...children) {
  const status = createElement("span", "status");
  const details = createElement("details", "", createElement("summary", "", status, title), ...children);
  details.open = parent.children.length < 3;
  parent.append(details);
  return status;
}

function addDecisionPanel(parent, data, agent, index) {
  const decisions = Object.values(agent.decisions);
  const list = createElement("ul", "choices");
  // A constant height keeps the panels below it still.
  list.style.minHeight = `${18 * decisions.reduce((max, [, ...groups]) => Math.max(max, groups.flat().length), 0)}px`;
  const [firstValue, ...firstGroups] = decisions[0];
  const captions = ["Probabilities of the next action (▸ selected).", "Q-values of the next action (▸ selected).", "Mean ± standard deviation of the next action."];
  const caption = captions.filter((_, group) => firstGroups[group].length);
  if (firstValue !== null) caption.push("Value: the discounted return that it expects.");
  const status = addDetails(parent, `Policy of ${agent.id}`, createElement("p", "", caption.join(" ")), list);

  function createRow(name, fraction, text, isSelected) {
    const bar = createElement("i", "");
    bar.style.setProperty("--fraction", fraction);
    const label = createElement("span", "", `${isSelected ? "▸ " : ""}${data.strings[name]}`);
    return createElement("li", isSelected ? "selected" : "", label, bar, createElement("span", "", text));
  }

  return (frame) => {
    const [value, probabilities, qValues, normals] = (!isAgentOut(data, index, frame) && agent.decisions[frame]) || [null, [], [], []];
    const scores = qValues.map(([, score]) => score);
    const [min, max] = [Math.min(0, ...scores), Math.max(...scores)];
    const isOnlyChoice = probabilities.filter(([, score]) => score > 0).length === 1;
    list.replaceChildren(
      ...probabilities.map(([name, score, isSelected]) => createRow(name, score, formatProbability(score, isOnlyChoice), isSelected)),
      ...qValues.map(([name, score, isSelected]) => createRow(name, (score - min) / (max - min || 1), formatNumber(score), isSelected)),
      ...normals.map(([name, mean, std]) => createRow(name, 0, `${formatNumber(mean)} ± ${formatNumber(std)}`)),
    );
    if (value !== null) status.textContent = `value ${formatNumber(value)}`;
    else status.textContent = list.children.length ? "" : "no decision";
  };
}

// Draws the states in a row, in breadth-first order. Edges to the right arc above, and others below.
function drawAutomaton({ edges, accepting }) {
  const order = new Set([0]);
  for (const state of order) for (const [source, target] of edges) if (source === state) order.add(target);
  if (!edges.length || order.size > MAX_DRAWN_STATES) return null;
  const centers = new Map([...order].map((state, index) => [state, STATE_SPACING * (index + 0.5)]));
  const [width, groups] = [STATE_SPACING * order.size, []];
  const extents = { [-1]: STATE_RADIUS + 4, 1: STATE_RADIUS + 4 };
  for (const [source, target, guard] of edges) {
    if (source === target || !order.has(source)) continue;
    const [from, to] = [centers.get(source), centers.get(target)];
    const side = Math.sign(from - to);
    const [end, bend] = [side * (STATE_RADIUS + 3), side * (STATE_RADIUS + 10 + 2.2 * Math.abs(to - from) ** 0.5)];
    extents[side] = Math.max(extents[side], Math.abs(bend));
    const [startX, endX] = [from - 5 * side, to + 5 * side];
    const arc = createSvgElement("path", { d: `M${startX} ${end - 4 * side}C${startX} ${bend} ${endX} ${bend} ${endX} ${end}` });
    const arrow = createSvgElement("path", { class: "arrow", d: `M${endX} ${end - 2 * side}l3 ${6 * side}h-6z` });
    groups.push(createSvgElement("g", { "data-state": source }, createSvgElement("title", {}, guard), arc, arrow));
  }
  for (const [state, cx] of centers) {
    const radii = accepting.includes(state) ? [STATE_RADIUS + 1, STATE_RADIUS - 3] : [STATE_RADIUS];
    const circles = radii.map((r) => createSvgElement("circle", { cx, r }));
    groups.push(createSvgElement("g", { "data-state": state }, ...circles, createSvgText(state, cx, 0)));
  }
  const height = extents[-1] + extents[1];
  const attributes = { width, height, viewBox: `0 ${-extents[-1]} ${width} ${height}`, role: "img", "aria-label": "The automaton" };
  return Object.assign(createElement("div", "diagram", createSvgElement("svg", attributes, ...groups)), { tabIndex: 0 });
}

function addMonitorPanel(parent, monitor) {
  const formula = createElement("code", "", monitor.formula + (monitor.dialect === "spot" ? " (dialect: spot)" : ""));
  const diagram = drawAutomaton(monitor);
  const caption = createElement("p", "caption", "The current state is filled. A double ring accepts.");
  const figure = diagram ? [diagram, caption] : [createElement("p", "", "The automaton is too large to draw.")];
  const transitions = createElement("ul", "transitions");
  const status = addDetails(parent, `Objective of ${monitor.agentId}`, formula, ...figure, transitions);
  let shownState = null;

  return (frame) => {
    const state = monitor.states[frame];
    const accepts = monitor.accepting.includes(state);
    const isFinal = monitor.decided.includes(state) || frame === monitor.states.length - 1;
    const verdict = isFinal ? (accepts ? "satisfied" : "violated") : accepts ? "holds so far" : "not yet";
    status.textContent = `state ${state}, ${verdict}`;
    status.className = `status ${isFinal ? verdict : ""}`;
    if (state === shownState) return;
    shownState = state;
    for (const group of diagram?.querySelectorAll("g") ?? []) {
      group.classList.toggle("current", Number(group.dataset.state) === state);
    }
    const edges = monitor.edges.filter(([source]) => source === state);
    const describe = (target) => (target === state ? `stays in ${state} when ` : `goes to ${target} when `);
    transitions.replaceChildren(...edges.map(([, target, guard]) => createElement("li", "", describe(target), createElement("code", "", guard))));
  };
}

function addPanels(root, data) {
  const labels = root.querySelector(".labels");
  labels.hidden = !data.labels.some((indices) => indices.length);
  return [
    ...data.agents.map((agent, index) => addAgentRow(root.querySelector(".agents"), data, agent, index)),
    ...data.agents.flatMap((agent, index) => (agent.decisions ? addDecisionPanel(root.querySelector(".decisions"), data, agent, index) : [])),
    ...data.monitors.map((monitor) => addMonitorPanel(root.querySelector(".monitors"), monitor)),
    (frame) => (labels.lastChild.textContent = data.labels[frame].map((index) => data.strings[index]).join(", ") || "none"),
  ];
}
