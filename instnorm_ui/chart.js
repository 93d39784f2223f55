// Draws plotly figures in place, and lights one group in all of them. It knows no statistics:
// a figure says where its groups and values are (`region` in instnorm_core/plotting/style.py).

const shared = (window.instnorm ??= { hovered: null });
const LAPTOP_HEIGHT = 720;
const [GLIDE_MS, HOLD_MS] = [900, 600];
const isTouch = matchMedia("(hover: none)").matches;
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function loadPlotly(src) {
  return (shared.plotly ??= new Promise((onload, onerror) => {
    document.head.append(element("script", { src, onload, onerror }));
  }));
}

// The size of a figure's plotting area. A picture keeps its proportions, and grows with the screen.
function plotSize({ margin, height, meta }, panelWidth) {
  const width = panelWidth - margin.l - margin.r;
  if (!meta?.aspect) return [width, height - margin.t - margin.b];
  const tallest = meta.tallest * clamp(innerHeight / LAPTOP_HEIGHT, 1, 1.5);
  const tall = Math.min(width * meta.aspect, tallest);
  return [tall / meta.aspect, Math.round(tall)];
}

// Numbers in cells get the size that fits, and then need no colour bar. Or they are left out.
function fitLabels({ data, layout }) {
  const { labels } = layout.meta ?? {};
  if (!labels) return;
  const margin = { ...layout.margin, r: Math.min(layout.margin.r, 12) };
  const [width, height] = plotSize({ ...layout, margin }, layout.width);
  const across = width / labels.columns / (0.53 * labels.characters + 0.3);
  const size = Math.floor(Math.min(14, across, height / labels.rows / 1.25));
  const fit = size >= 8;
  if (fit) layout.margin = margin;
  for (const trace of data.filter((trace) => trace.texttemplate)) {
    const leftOut = { text: undefined, texttemplate: undefined };
    Object.assign(trace, fit ? { textfont: { size }, showscale: false } : leftOut);
  }
}

function label(panel, layout) {
  panel.setAttribute("aria-label", layout.title.text.replace(/<.*?>/g, ""));
}

// A panel takes its size at once, but is drawn only in view. Until then it is stale.
function update(panel, inView = panel.inView) {
  const { json, layout, revision, font } = panel.wanted;
  const { width } = panel;
  if (!width) return;
  const height = plotSize(layout, width)[1] + layout.margin.t + layout.margin.b;
  panel.style.height = `${height}px`;
  const drawn = [json, revision, font.color, width, height].join();
  if (drawn === panel.drawn) return panel.drawing.then(() => finish(panel, drawn));
  panel.playing = null;
  panel.classList.add("stale");
  panel.classList.toggle("hidden", !inView);
  if (!inView || !window.Plotly) return (panel.drawn = null);
  panel.drawn = drawn;
  const figure = JSON.parse(json);
  Object.assign(figure.layout, { width, height, font, uirevision: revision });
  figure.layout.modebar = { bgcolor: "rgba(0,0,0,0)", color: "#8A94A3", activecolor: font.color };
  if (isTouch) figure.layout.dragmode = false; // So that a swipe scrolls the page.
  fitLabels(figure);
  figure.config = {
    displaylogo: false,
    showTips: false,
    displayModeBar: !isTouch && "hover",
    modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]],
    toImageButtonOptions: { filename: panel.ariaLabel, scale: 2 },
  };
  const plot = panel.firstChild;
  const isNew = !plot.data;
  panel.drawing = window.Plotly.react(plot, figure).then(() => {
    if (isNew) listen(panel, plot);
    panel.dataset.draws = Number(panel.dataset.draws ?? 0) + 1;
    finish(panel, drawn);
  });
}

function finish(panel, drawn) {
  if (drawn !== panel.drawn || panel.playing) return;
  panel.classList.remove("stale", "hidden");
  label(panel, panel.wanted.layout);
  light(panel);
}

// Glide through the figure's frames (`glide_frame` in style.py), and then show the figure again.
async function play(panel) {
  const plot = panel.firstChild;
  const run = (panel.playing = {});
  const numbers = ({ dtype, bdata }) => {
    const { buffer } = Uint8Array.from(atob(bdata), (letter) => letter.charCodeAt(0));
    return [...new (dtype === "f4" ? Float32Array : Float64Array)(buffer)];
  };
  let from;
  for (const frame of JSON.parse(panel.wanted.json).layout.meta.frames) {
    const to = frame.x.map(numbers);
    const [began, duration] = [performance.now(), from ? GLIDE_MS : 1];
    label(panel, frame.layout);
    for (let time = 0; time < duration + HOLD_MS; ) {
      const moving = time < duration;
      await new Promise(requestAnimationFrame);
      if (panel.playing !== run) return;
      time = performance.now() - began;
      if (!moving) continue;
      const share = (1 - Math.cos(Math.PI * Math.min(time / duration, 1))) / 2;
      const between = (end, start) => (Number.isNaN(start) ? end : start + (end - start) * share);
      const data = plot.data.map((trace, t) => {
        const x = to[t].map((end, i) => between(end, (from ?? to)[t][i]));
        return { ...trace, ...frame.data[t], x };
      });
      const layout = { ...plot.layout, ...frame.layout, uirevision: "playing" };
      await window.Plotly.react(plot, data, layout);
    }
    from = to;
  }
  if (panel.playing !== run) return;
  panel.drawn = null;
  update(panel);
}

// The group under the pointer, and the value too where the figure shows values.
function pickAt(plot, event) {
  if (plot.pointed) return plot.pointed;
  const { xaxis, yaxis } = plot._fullLayout;
  const box = plot.getBoundingClientRect();
  const x = event.clientX - box.left - xaxis._offset;
  const y = event.clientY - box.top - yaxis._offset;
  if (x < 0 || x > xaxis._length || y < 0 || y > yaxis._length) return null;
  const along = (at, [from, to], [first, stop]) => {
    const share = (at - from) / (to - from);
    return share >= 0 && share < 1 ? first + share * (stop - first) : NaN;
  };
  for (const { groups, values, ...region } of plot.layout.meta?.regions ?? []) {
    const across = along(xaxis.p2l(x), region.x ?? xaxis.range, region.channels);
    const down = along(yaxis.p2l(y), region.y, region.samples);
    const [row, column] = [down, across].map(Math.floor);
    const group = groups ? groups[row * region.channels[1] + column] : [row, column];
    if (Number.isNaN(row + column) || !group) continue;
    const [sample, channel] = group;
    if (!values) return { sample, channel };
    const offset = (at, [size, stride]) => {
      const share = ((at % 1) - values.gutter) / (1 - 2 * values.gutter);
      return clamp(Math.floor(share * size), 0, size - 1) * stride;
    };
    const value = values.first + offset(down, values.down) + offset(across, values.across);
    return { sample, channel, value };
  }
  return null;
}

// Where a figure shows a group: boxes of [left, right, top, bottom] in pixels.
function boxesOf(plot, { sample, channel }) {
  const { xaxis, yaxis } = plot._fullLayout;
  const isIt = ([n, c]) => n === sample && c === channel;
  const cell = (index, block, [first, stop], [from, to], axis) => {
    const start = index - ((index - first) % block);
    const ends = [start, Math.min(start + block, stop)];
    const pixels = ends.map((i) => axis.l2p(from + ((i - first) / (stop - first)) * (to - from)));
    return pixels.sort((a, b) => a - b);
  };
  const holds = ([first, stop], index) => first <= index && index < stop;
  const cells = (plot.layout.meta?.regions ?? []).flatMap((region) => {
    const [place, columns] = [region.groups?.findIndex(isIt), region.channels[1]];
    const [row, column] = region.groups
      ? [Math.floor(place / columns), place % columns]
      : [sample, channel];
    if (!holds(region.samples, row) || !holds(region.channels, column)) return [];
    const across = cell(column, region.block[1], region.channels, region.x ?? xaxis.range, xaxis);
    return [[...across, ...cell(row, region.block[0], region.samples, region.y, yaxis)]];
  });
  const markers = plot._fullData.flatMap((trace) => {
    if (trace.meta !== "groups") return [];
    const i = trace.customdata.findIndex(isIt);
    const [x, y] = [xaxis.d2p(trace.x[i]), yaxis.d2p(trace.y[i])];
    return Number.isFinite(x + y) ? [[x - 9, x + 9, y - 9, y + 9]] : [];
  });
  return [...cells, ...markers];
}

// Highlights lie over the plot, so that hovering redraws nothing.
function light(panel) {
  const [plot, overlay] = panel.children;
  if (!plot._fullLayout?.xaxis) return;
  const place = (box, left, top, width, height) => {
    box.style.cssText = `left:${left}px;top:${top}px;width:${width}px;height:${height}px`;
    return box;
  };
  const { xaxis, yaxis } = plot._fullLayout;
  place(overlay, xaxis._offset, yaxis._offset, xaxis._length, yaxis._length);
  const groups = plot.layout.meta?.quiet ? {} : { picked: panel.pick, lit: shared.hovered };
  overlay.replaceChildren(
    ...Object.entries(groups).flatMap(([className, group]) =>
      (group ? boxesOf(plot, group) : []).map(([left, right, top, bottom]) =>
        place(element("div", { className }), left, top, right - left, bottom - top),
      ),
    ),
  );
}

function listen(panel, plot) {
  const hover = (group) => {
    if (group?.sample === shared.hovered?.sample && group?.channel === shared.hovered?.channel) return;
    shared.hovered = group;
    document.querySelectorAll(".instnorm-panel").forEach(light);
  };
  // A point that says what it stands for comes first, so a click picks what the tooltip shows.
  const point = ({ points }) => {
    const found = points.find(({ data }) => ["groups", "picks"].includes(data.meta));
    const [sample, channel, value] = found?.customdata ?? [];
    plot.pointed = found && { sample, channel, value };
    if (found) hover(plot.pointed);
  };
  plot.on("plotly_hover", point);
  plot.on("plotly_click", point);
  plot.on("plotly_unhover", () => (plot.pointed = null));
  plot.on("plotly_relayout", (change) => {
    plot.zoomed = Object.keys(change).some((key) => key.includes("range["));
    light(panel);
  });
  plot.on("plotly_doubleclick", () => (plot.doubleClicked = performance.now()));
  plot.onmousemove = (event) => hover(pickAt(plot, event));
  plot.onmouseleave = () => hover((plot.pointed = null));
  // Plotly makes several clicks of a tap and one of a swipe, so each press counts once at most.
  plot.onpointerdown = (event) => {
    plot.pressed = event;
    if (event.pointerType === "touch") plot.pointed = null;
  };
  plot.onpointercancel = () => (plot.pressed = null);
  plot.onclick = (event) => {
    if (!plot.pressed) return;
    const pick = pickAt(plot, plot.pressed);
    plot.pressed = null;
    clearTimeout(plot.picking);
    // In a zoomed chart, wait to see whether this is the double click that zooms out.
    if (!pick || event.timeStamp < plot.doubleClicked + 300) return;
    plot.picking = setTimeout(() => panel.onPick(pick), plot.zoomed ? 350 : 0);
  };
}

function addPanel(row) {
  const panel = element("div", { className: "instnorm-panel stale", role: "figure" });
  const button = element("button", { textContent: "▶ Play", onclick: () => play(panel) });
  panel.append(element("div"), element("div", { className: "highlights" }), button);
  row.append(panel);
  // Observers report once at the start too. Asking for the width would force a layout.
  const observe = (Observer, read) => {
    const observer = new Observer((entries) => (read(entries.at(-1)), update(panel)));
    return observer.observe(panel), observer;
  };
  panel.observers = [
    observe(ResizeObserver, (entry) => (panel.width = Math.floor(entry.contentRect.width))),
    observe(IntersectionObserver, (entry) => (panel.inView = entry.isIntersecting)),
  ];
  addEventListener("beforeprint", (panel.print = () => update(panel, true)));
  return panel;
}

function removePanel(panel) {
  panel.playing = panel.width = null;
  panel.observers.forEach((observer) => observer.disconnect());
  removeEventListener("beforeprint", panel.print);
  window.Plotly?.purge(panel.firstChild);
  panel.remove();
}

export default function ({ data, parentElement, setTriggerValue }) {
  const row = parentElement.querySelector(".instnorm-charts");
  row.style.setProperty("--min-width", `${data.minWidth}px`);
  const style = getComputedStyle(row);
  const font = { color: style.getPropertyValue("--st-text-color"), family: style.fontFamily };
  [...row.children].slice(data.figures.length).forEach(removePanel);
  const panels = data.figures.map((json, i) => {
    const panel = row.children[i] ?? addPanel(row);
    const { layout } = JSON.parse(json);
    panel.style.height ||= `${layout.height}px`;
    panel.wanted = { json, layout, revision: data.revision, font };
    panel.lastChild.hidden = !layout.meta?.frames;
    panel.pick = data.pick;
    panel.onPick = (pick) => data.pick && setTriggerValue("click", pick);
    label(panel, layout);
    return panel;
  });
  loadPlotly(data.plotly).then(() => panels.forEach((panel) => update(panel)));
  return () => panels.forEach(removePanel);
}
