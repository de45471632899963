// Playback and input. All state belongs to one `.player` element.

const [SHIFT_STEP_FRAMES, SAVE_DELAY_MS] = [10, 100];

function initializePlayer(root, playerIndex) {
  const findElement = (selector) => root.querySelector(selector);
  const data = JSON.parse(findElement("script").textContent);
  const [slider, playButton] = [findElement(".slider"), findElement(".play")];
  const lastFrame = data.times.length - 1;
  let [position, frame, requestId, saveTimer] = [0, null, null, null];
  const redraw = () => drawScene(position);
  const drawScene = RENDERER_FACTORIES[data.scene.kind](findElement("canvas"), data, redraw);
  const timeline = createTimeline(root, data, jumpToFrame);
  const views = [...addPanels(root, data), timeline.showFrame];

  function seek(target) {
    position = Math.min(Math.max(target, 0), lastFrame);
    drawScene(position);
    if (frame === Math.floor(position)) return;
    slider.value = frame = Math.floor(position);
    slider.ariaValueText = findElement(".time").textContent = `${data.timeUnit} ${data.times[frame]}`;
    for (const showFrame of views) showFrame(frame);
  }

  // Browsers limit the rate of history updates, so this waits until scrubbing stops.
  function saveFrame() {
    clearTimeout(saveTimer);
    saveTimer = setTimeout(() => history.replaceState({ ...history.state, [playerIndex]: frame }, ""), SAVE_DELAY_MS);
  }

  function pause() {
    cancelAnimationFrame(requestId);
    requestId = null;
    playButton.textContent = "Play";
    saveFrame();
  }

  function requestNextFrame(previousTime) {
    requestId = requestAnimationFrame((now) => {
      // A hidden tab gets no frames, and should not jump ahead when it is shown again.
      const seconds = Math.min((now - (previousTime ?? now)) / 1000, 0.25);
      seek(position + seconds * data.framesPerSecond * Number(findElement(".speed").value));
      if (position < lastFrame) requestNextFrame(now);
      else pause();
    });
  }

  function togglePlayback() {
    if (requestId !== null) return pause();
    if (position === lastFrame) seek(0);
    playButton.textContent = "Pause";
    requestNextFrame();
  }

  function jumpToFrame(target) {
    pause();
    seek(target);
  }

  const stepFrames = (direction) => (event) => jumpToFrame(frame + direction * (event.shiftKey ? SHIFT_STEP_FRAMES : 1));
  const commands = [
    { key: " ", selector: ".play", run: togglePlayback },
    { key: "ArrowLeft", selector: ".previous-frame", run: stepFrames(-1) },
    { key: "ArrowRight", selector: ".next-frame", run: stepFrames(1) },
    { key: "PageUp", selector: ".previous-event", run: () => jumpToFrame(timeline.findPreviousFrame(frame)) },
    { key: "PageDown", selector: ".next-event", run: () => jumpToFrame(timeline.findNextFrame(frame)) },
    { key: "Home", run: () => jumpToFrame(0) },
    { key: "End", run: () => jumpToFrame(lastFrame) },
  ];
  for (const { selector, run } of commands) if (selector) findElement(selector).onclick = run;
  root.onkeydown = (event) => {
    const command = commands.find(({ key }) => key === event.key);
    const nativeTargets = event.key === " " ? "select, summary, .controls button, .all-events" : "select, .diagram";
    if (!command || event.altKey || event.ctrlKey || event.metaKey || event.target.matches(nativeTargets)) return;
    event.preventDefault();
    command.run(event);
  };
  slider.oninput = () => jumpToFrame(slider.valueAsNumber);
  findElement(".all-events").onchange = () => timeline.showFrame(frame);
  new ResizeObserver(redraw).observe(findElement(".screen"));
  seek(Number(history.state?.[playerIndex]) || 0);
}

document.querySelectorAll(".player").forEach(initializePlayer);
// On a replay's own page, the keys work without a click.
document.querySelector("h1 + .player")?.focus({ preventScroll: true, focusVisible: false });
