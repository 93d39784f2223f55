// Draws plotly figures in place, and lights one group in all of them. It knows no statistics:
// a figure says where its groups are (`region` in instnorm_core/plotting/style.py).

const shared = (window.instnorm ??= { hovered: null });

function loadPlotly(url) {
  return (shared.plotly ??= new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), { src: url, onerror: reject });
    script.onload = () => resolve(window.Plotly);
    document.head.append(script);
  }));
}

// Numbers in cells get the size that fits, and then need no colour bar. Or they are left out.
function fitLabels({ data, layout }) {
  const { labels } = layout.meta ?? {};
  if (!labels) return;
  const { l, t, b } = layout.margin;
  const r = Math.min(layout.margin.r, 12);
  const across = (layout.width - l - r) / labels.columns / (0.53 * labels.characters + 0.3);
  const size = Math.floor(Math.min(14, across, (layout.height - t - b) / labels.rows / 1.25));
  if (size >= 8) layout.margin.r = r;
  for (const trace of data.filter((trace) => trace.texttemplate)) {
    const leftOut = { text: undefined, texttemplate: undefined };
    Object.assign(trace, size >= 8 ? { textfont: { size }, showscale: false } : leftOut);
  }
}

function draw(panel, width) {
  const { json, revision, font } = panel.wanted;
  const drawn = [json, revision, font.color, width].join();
  if (!width || drawn === panel.drawn) return light(panel);
  panel.drawn = drawn;
  const figure = JSON.parse(json);
  Object.assign(figure.layout, { width, font, uirevision: revision });
  figure.layout.modebar = { bgcolor: "rgba(0,0,0,0)", color: "#8A94A3", activecolor: font.color };
  fitLabels(figure);
  const title = figure.layout.title.text.replace(/<.*?>/g, "");
  panel.setAttribute("aria-label", title);
  figure.config = {
    displaylogo: false,
    showTips: false,
    modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]],
    toImageButtonOptions: { filename: title, scale: 2 },
  };
  const plot = panel.firstChild;
  const isNew = !plot.data;
  return window.Plotly.react(plot, figure).then(() => {
    if (isNew) listen(panel, plot);
    light(panel);
    panel.dataset.draws = Number(panel.dataset.draws ?? 0) + 1;
  });
}

// The group under the pointer, and how far across and down its cell the pointer is.
function groupAt(plot, event) {
  const { xaxis, yaxis } = plot._fullLayout;
  const box = plot.getBoundingClientRect();
  const x = event.clientX - box.left - xaxis._offset;
  const y = event.clientY - box.top - yaxis._offset;
  if (x < 0 || x > xaxis._length || y < 0 || y > yaxis._length) return null;
  const along = (at, [from, to], [first, stop]) => {
    const share = (at - from) / (to - from);
    return share >= 0 && share < 1 ? first + share * (stop - first) : NaN;
  };
  for (const region of plot.layout.meta?.regions ?? []) {
    const c = along(xaxis.p2l(x), region.x ?? xaxis.range, region.channels);
    const n = along(yaxis.p2l(y), region.y, region.samples);
    if (Number.isNaN(n + c)) continue;
    const within = plot.layout.meta.values ? [c % 1, n % 1] : null;
    return { sample: Math.floor(n), channel: Math.floor(c), within };
  }
  return plot.marker ?? null;
}

// Where a figure shows a group: boxes of [left, right, top, bottom] in pixels.
function boxesOf(plot, { sample, channel }) {
  const { xaxis, yaxis } = plot._fullLayout;
  const cell = (index, block, [first, stop], [from, to], axis) => {
    const start = index - ((index - first) % block);
    const ends = [start, Math.min(start + block, stop)];
    const pixels = ends.map((i) => axis.l2p(from + ((i - first) / (stop - first)) * (to - from)));
    return pixels.sort((a, b) => a - b);
  };
  const holds = ([first, stop], index) => first <= index && index < stop;
  const cells = (plot.layout.meta?.regions ?? [])
    .filter((region) => holds(region.samples, sample) && holds(region.channels, channel))
    .map((region) => [
      ...cell(channel, region.block[1], region.channels, region.x ?? xaxis.range, xaxis),
      ...cell(sample, region.block[0], region.samples, region.y, yaxis),
    ]);
  const markers = plot._fullData.flatMap((trace) => {
    if (trace.meta !== "groups") return [];
    const i = trace.customdata.findIndex(([n, c]) => n === sample && c === channel);
    const [x, y] = [xaxis.d2p(trace.x[i]), yaxis.d2p(trace.y[i])];
    return Number.isFinite(x + y) ? [[x - 9, x + 9, y - 9, y + 9]] : [];
  });
  return [...cells, ...markers];
}

// Highlights lie over the plot, so that hovering redraws nothing.
function light(panel) {
  const [plot, overlay] = panel.children;
  if (!plot._fullLayout?.xaxis) return;
  const place = (element, left, top, width, height) => {
    element.style.cssText = `left:${left}px;top:${top}px;width:${width}px;height:${height}px`;
    return element;
  };
  const { xaxis, yaxis } = plot._fullLayout;
  place(overlay, xaxis._offset, yaxis._offset, xaxis._length, yaxis._length);
  const groups = plot.layout.meta?.quiet ? {} : { picked: panel.pick, lit: shared.hovered };
  overlay.replaceChildren(
    ...Object.entries(groups).flatMap(([className, group]) =>
      (group ? boxesOf(plot, group) : []).map(([left, right, top, bottom]) => {
        const box = Object.assign(document.createElement("div"), { className });
        return place(box, left, top, right - left, bottom - top);
      }),
    ),
  );
}

function listen(panel, plot) {
  const hover = (group) => {
    if (group?.sample === shared.hovered?.sample && group?.channel === shared.hovered?.channel) return;
    shared.hovered = group;
    document.querySelectorAll(".instnorm-panel").forEach(light);
  };
  plot.on("plotly_hover", ({ points: [point] }) => {
    if (point.data.meta !== "groups") return;
    hover((plot.marker = { sample: point.customdata[0], channel: point.customdata[1] }));
  });
  plot.on("plotly_unhover", () => (plot.marker = null));
  plot.on("plotly_relayout", (change) => {
    plot.zoomed = Object.keys(change).some((key) => key.includes("range["));
    light(panel);
  });
  plot.on("plotly_doubleclick", () => (plot.doubleClicked = performance.now()));
  plot.onmousemove = (event) => hover(groupAt(plot, event));
  plot.onmouseleave = () => hover(null);
  plot.onclick = (event) => {
    const group = groupAt(plot, event);
    clearTimeout(plot.picking);
    // In a zoomed chart, wait to see whether this is the double click that zooms out.
    if (!group || event.timeStamp < plot.doubleClicked + 300) return;
    plot.picking = setTimeout(() => panel.onPick(group), plot.zoomed ? 350 : 0);
  };
}

function addPanel(row) {
  const panel = Object.assign(document.createElement("div"), { className: "instnorm-panel" });
  panel.setAttribute("role", "figure");
  panel.append(document.createElement("div"), document.createElement("div"));
  row.append(panel);
  return panel;
}

function removePanel(panel) {
  panel.resized?.disconnect();
  window.Plotly?.purge(panel.firstChild);
  panel.remove();
}

export default function ({ data, parentElement, setTriggerValue }) {
  const row = parentElement.querySelector(".instnorm-charts");
  row.style.setProperty("--min-width", `${data.minWidth}px`);
  const style = getComputedStyle(row);
  const font = { color: style.getPropertyValue("--st-text-color"), family: style.fontFamily };
  [...row.children].slice(data.figures.length).forEach(removePanel);
  const panels = data.figures.map(({ json, height }, i) => {
    const panel = row.children[i] ?? addPanel(row);
    panel.style.height = `${height}px`;
    panel.wanted = { json, revision: data.revision, font };
    panel.pick = data.pick;
    panel.onPick = (group) => data.pick && setTriggerValue("click", group);
    return panel;
  });
  loadPlotly(data.plotly).then(() => {
    for (const panel of panels.filter((panel) => panel.isConnected)) {
      // The observer reports the width, once at the start too. Asking for it would force a layout.
      const resize = ([{ contentRect }]) => draw(panel, (panel.width = Math.floor(contentRect.width)));
      if (panel.resized) draw(panel, panel.width);
      else (panel.resized = new ResizeObserver(resize)).observe(panel);
    }
  });
  return () => panels.forEach(removePanel);
}
