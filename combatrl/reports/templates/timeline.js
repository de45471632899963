// The markers above the slider, and the list of events.

// The list holds three pages around the current event, so that its size is bounded.
const [EVENTS_PER_PAGE, MARKER_LANES, MARKER_SPACING] = [50, 4, 0.025];

function createTimeline(root, data, jumpToFrame) {
  const allEvents = data.events.map(([time, endTime, frame, text, isKey, agentIndex]) => {
    const color = data.agents[agentIndex]?.color ?? "";
    const period = time === endTime ? ` ${time}` : `s ${time} to ${endTime}`;
    return { time, frame, isKey, color, text: `${data.timeUnit}${period}: ${data.strings[text]}` };
  });
  const keyEvents = allEvents.filter((event) => event.isKey);
  const [list, checkbox] = [root.querySelector(".events"), root.querySelector(".all-events")];
  checkbox.nextElementSibling.textContent = `List all ${allEvents.length} events`;
  checkbox.parentElement.hidden = allEvents.length === keyEvents.length;
  const getEvents = () => (checkbox.checked ? allEvents : keyEvents);
  let [renderedEvents, renderedPage, rows] = [null, null, []];

  function createEventElement(tag, { color, frame }, ...children) {
    const element = createElement(tag, "", ...children);
    element.style.setProperty("--agent-color", color);
    element.onclick = () => jumpToFrame(frame);
    return element;
  }

  // Markers that are close in time stack in lanes.
  const laneEnds = Array(MARKER_LANES).fill(-1);
  for (const event of keyEvents) {
    const fraction = event.time / (data.times.at(-1) || 1);
    const freeLane = laneEnds.findIndex((end) => fraction - end >= MARKER_SPACING);
    const lane = freeLane >= 0 ? freeLane : laneEnds.indexOf(Math.min(...laneEnds));
    laneEnds[lane] = fraction;
    const marker = Object.assign(createEventElement("span", event), { title: event.text });
    marker.style.left = `${100 * fraction}%`;
    marker.style.setProperty("--lane", lane);
    root.querySelector(".markers").append(marker);
  }

  function renderPages(events, page) {
    const [start, stop] = [Math.max(page - 1, 0) * EVENTS_PER_PAGE, (page + 2) * EVENTS_PER_PAGE];
    const shown = events.slice(start, stop);
    if (start > 0) shown.unshift({ ...events[start - 1], color: "", text: `${start} earlier events` });
    if (stop < events.length) shown.push({ ...events[stop], color: "", text: `${events.length - stop} later events` });
    rows = shown.map((event) => [event, Object.assign(createEventElement("button", event, event.text), { tabIndex: -1 })]);
    if (list.contains(document.activeElement)) list.focus({ preventScroll: true });
    list.replaceChildren(...rows.map(([, button]) => createElement("li", "", button)));
    [renderedEvents, renderedPage] = [events, page];
  }

  function showFrame(frame) {
    const events = getEvents();
    const index = Math.max(events.findLastIndex((event) => event.frame <= frame), 0);
    const page = Math.floor(index / EVENTS_PER_PAGE);
    if (events !== renderedEvents || page !== renderedPage) renderPages(events, page);
    for (const [event, button] of rows) button.className = event.frame > frame ? "future" : event.frame === frame ? "now" : "";
    const [, button] = rows.find(([event]) => event === events[index]);
    const [top, bottom] = [button.offsetTop, button.offsetTop + button.offsetHeight - list.clientHeight];
    list.scrollTop = Math.max(Math.min(list.scrollTop, top), bottom);
  }

  return {
    showFrame,
    findPreviousFrame: (frame) => getEvents().findLast((event) => event.frame < frame)?.frame ?? 0,
    findNextFrame: (frame) => getEvents().find((event) => event.frame > frame)?.frame ?? frame,
  };
}
