// Renderers. Each returns a function that draws the scene at a fractional frame index.
"use strict";

const [DEAD_COLOR, DARK_COLOR, LIGHT_COLOR, HEALING_COLOR] = ["#8b919c", "#181b21", "#dce0e6", "#6edc8c"];
// The vertex count, and the circumradius that fits a number in a marker of radius 1.
const SHAPES = { circle: [32, 1], square: [4, 1.25], triangle: [3, 1.5] };
const [CANVAS_SIZE, CANVAS_MARGIN, MARKER_PIXELS, MAX_SEPARATION_CHECKS] = [1200, 40, 10, 100_000];

function listVertices(x, y, radius, shape) {
  const [vertexCount, factor] = SHAPES[shape];
  return Array.from({ length: vertexCount }, (_, vertex) => {
    const angle = (Math.PI * (2 * vertex + 1)) / vertexCount;
    return [x + factor * radius * Math.sin(angle), y + factor * radius * Math.cos(angle)];
  });
}

// Returns CSS pixels per canvas pixel.
function getDisplayScale(canvas) {
  return Math.min(canvas.clientWidth / canvas.width, canvas.clientHeight / canvas.height) || 1;
}

// Moves overlapping markers until they are `minDistance` apart, within the canvas.
function separateMarkers(markers, minDistance, { width, height }) {
  const clamp = (value, size) => Math.min(Math.max(value, 0.6 * minDistance), size - 0.6 * minDistance);
  for (let pass = 0; pass < Math.min(60, MAX_SEPARATION_CHECKS / markers.length ** 2); pass++) {
    markers.forEach((first, index) => {
      for (const second of markers.slice(0, index)) {
        const [dx, dy] = [first.x - second.x, first.y - second.y];
        const overlap = minDistance - Math.hypot(dx, dy);
        if (overlap <= 0) continue;
        // The small offset gives equal and collinear positions a direction.
        const angle = Math.atan2(dy + Math.sin(2.4 * index), dx + Math.cos(2.4 * index));
        for (const [marker, shift] of [[first, overlap / 2], [second, -overlap / 2]]) {
          marker.x += shift * Math.cos(angle);
          marker.y += shift * Math.sin(angle);
        }
      }
      [first.x, first.y] = [clamp(first.x, width), clamp(first.y, height)];
    });
  }
}

function createUnitRenderer(canvas, { scene, agents }) {
  const scale = CANVAS_SIZE / Math.max(scene.width, scene.height);
  const toCanvas = (coordinate) => CANVAS_MARGIN + scale * coordinate;
  [canvas.width, canvas.height] = [scene.width, scene.height].map((side) => toCanvas(side) + CANVAS_MARGIN);
  const context = canvas.getContext("2d");

  function drawPath(points, strokeStyle, fillStyle) {
    context.beginPath();
    for (const point of points) context.lineTo(...point);
    context.closePath();
    Object.assign(context, { strokeStyle, fillStyle });
    if (fillStyle) context.fill();
    context.stroke();
  }

  function drawText(text, x, y, size, fillStyle) {
    Object.assign(context, { fillStyle, font: `bold ${size}px system-ui`, textAlign: "center", textBaseline: "middle" });
    context.fillText(text, x, y);
  }

  function drawTerrain(frame, textSize) {
    context.clearRect(0, 0, canvas.width, canvas.height);
    Object.assign(context, { lineWidth: 2, strokeStyle: "#3a404b", fillStyle: "#464d5a" });
    context.strokeRect(CANVAS_MARGIN, CANVAS_MARGIN, scene.width * scale, scene.height * scale);
    for (const { x, y, width, height } of scene.obstacles) {
      context.fillRect(toCanvas(x), toCanvas(y), width * scale, height * scale);
    }
    if (!scene.zone) return;
    const { x, y, radius, ticks_to_win } = scene.zone;
    drawPath(listVertices(toCanvas(x), toCanvas(y), radius * scale, "circle"), "#e8c85a", "#e8c85a30");
    const [first, second] = scene.zoneScores[frame];
    drawText(`zone: team 0 has ${first}, team 1 has ${second}, of ${ticks_to_win}`, canvas.width / 2, 0.7 * textSize, textSize, "#e8c85a");
  }

  function drawUnit({ x, y, hp, max_hp, color, shape, number }, radius) {
    drawPath(listVertices(x, y, radius, shape), hp > 0 ? DARK_COLOR : color, hp > 0 ? color : DARK_COLOR);
    drawText(number, x, y + 0.08 * radius, 1.15 * radius, hp > 0 ? DARK_COLOR : DEAD_COLOR);
    for (const [fillStyle, fraction] of hp > 0 ? [["#4a505b", 1], [LIGHT_COLOR, hp / max_hp]] : []) {
      context.fillStyle = fillStyle;
      context.fillRect(x - radius, y + 1.1 * radius, 2 * radius * fraction, 0.3 * radius);
    }
  }

  return (position) => {
    const frame = Math.floor(position);
    const next = scene.frames[Math.ceil(position)];
    const radius = Math.min(MARKER_PIXELS / getDisplayScale(canvas), CANVAS_SIZE / 45);
    const units = scene.frames[frame].map(([x, y, hp], index) => {
      const origin = [x, y].map((value, axis) => toCanvas(value + (next[index][axis] - value) * (position - frame)));
      return { ...scene.units[index], ...agents[index], hp, origin, x: origin[0], y: origin[1], number: index + 1 };
    });
    separateMarkers(units, 2.8 * radius, canvas);
    drawTerrain(frame, 1.3 * radius);
    for (const { origin, x, y, hp, attack_range, color } of units) {
      if (hp > 0) drawPath(listVertices(...origin, attack_range * scale, "circle"), `${color}38`);
      // A line joins a displaced marker to the unit's true position.
      drawPath([origin, [x, y]], DEAD_COLOR);
    }
    context.lineWidth = radius / 4;
    for (const [source, target] of scene.hits[frame].map((pair) => pair.map((index) => units[index]))) {
      drawPath([[source.x, source.y], [target.x, target.y]], source.team_id === target.team_id ? HEALING_COLOR : source.color);
    }
    context.lineWidth = radius / 8;
    for (const unit of units) drawUnit(unit, radius);
  };
}

function createTileRenderer(canvas, { scene }, redraw) {
  [canvas.width, canvas.height] = [scene.width, scene.height];
  const { tileSize } = scene;
  const context = canvas.getContext("2d");
  const columnCount = Math.ceil(scene.width / tileSize);
  const targetTiles = new Int32Array(scene.changes[0].length / 2);
  const drawnTiles = targetTiles.map(() => -1);
  const sheet = Object.assign(new Image(), { onload: redraw, src: scene.sheet });
  let decodedFrame = -1;

  return (position) => {
    const frame = Math.floor(position);
    canvas.classList.toggle("pixels", getDisplayScale(canvas) >= 1.5);
    if (frame < decodedFrame) decodedFrame = -1;
    while (decodedFrame < frame) {
      const change = scene.changes[++decodedFrame];
      for (let i = 0; i < change.length; i += 2) targetTiles[change[i]] = change[i + 1];
    }
    const getOrigin = (index, columns) => [(index % columns) * tileSize, Math.floor(index / columns) * tileSize];
    targetTiles.forEach((tile, cellIndex) => {
      if (!sheet.complete || drawnTiles[cellIndex] === tile) return;
      const [from, to] = [getOrigin(tile, sheet.width / tileSize), getOrigin(cellIndex, columnCount)];
      context.drawImage(sheet, ...from, tileSize, tileSize, ...to, tileSize, tileSize);
      drawnTiles[cellIndex] = tile;
    });
  };
}

function createVideoRenderer(canvas, { scene }) {
  if (!canvas) return () => {};
  [canvas.width, canvas.height] = scene.size;
  const image = new Image();
  image.onload = () => canvas.getContext("2d").drawImage(image, 0, 0, ...scene.size);
  return (position) => {
    const source = scene.images[Math.floor(position)];
    if (image.src !== source) image.src = source;
  };
}

const RENDERER_FACTORIES = { units: createUnitRenderer, tiles: createTileRenderer, video: createVideoRenderer };
