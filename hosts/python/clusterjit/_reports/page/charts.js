// Histograms, the compile timeline and the roofline plot.

const MAX_BARS = 14;

function chartCard(id, title, note, content) {
  return html("div", {id, class: "card"},
    html("h2", {}, title), html("p", {class: "note"}, note), content);
}

// A row is {label, amount, start, parts: [[length, colour]...]}.
function bars(rows) {
  const end = largest(rows.map((row) => (row.start ?? 0) + sum(row.parts.map(([size]) => size))));
  const percent = (length) => `${(100 * length) / (end || 1)}%`;
  return html("div", {class: "bars"}, rows.map(({label, amount, start = 0, parts, tip}) => [
    html("span", {class: "label", title: tip ?? label}, label),
    html("span", {class: "track", title: tip ?? label},
      parts.filter(([length]) => length > 0).map(([length, colour]) => html("span", {
        style: `margin-left: ${percent(start)}; width: ${percent(length)}; ` +
          `background: var(--${colour})`,
      }))),
    html("span", {class: "amount"}, amount),
  ]));
}

// An entry is {label, value, leftOut}. The smallest are summed into one bar.
function histogram(entries, format) {
  const sorted = entries.filter(({value}) => value > 0).sort((a, b) => b.value - a.value);
  if (!sorted.length) return html("p", {}, "None.");
  if (sorted.length > MAX_BARS) {
    const rest = sorted.splice(MAX_BARS - 1);
    const total = (key) => sum(rest.map((entry) => entry[key] ?? 0));
    sorted.push({label: `${rest.length} others`, value: total("value"), leftOut: total("leftOut")});
  }
  return bars(sorted.map(({label, value, leftOut = 0}) =>
    ({label, amount: format(value), parts: [[value - leftOut, "blue"], [leftOut, "red"]]})));
}

function opCharts(sheets, extra) {
  const counts = sheets.node_stats.map((row) => ({
    label: row.op_type,
    value: row.count,
    leftOut: sheets.unclustered.filter((node) => node.op_type === row.op_type).length,
  }));
  const flops = sheets.node_stats.map((row) =>
    ({label: row.op_type, value: row.flops_at_dims ?? row.flops}));
  const extents = extentsText(extra);
  return [
    chartCard("op-counts", "Nodes by op type",
      sheets.unclustered.length ? "Red ones are in no cluster." : "All are in clusters.",
      histogram(counts, formatNumber)),
    chartCard("op-flops", "FLOPs by op type",
      `${extents ? `At ${extents}. ` : ""}Data movement counts 0.`,
      histogram(flops, formatMagnitude)),
  ];
}

function passChart(sheets) {
  const removed = sheets.stats_agg.map((row) => ({label: row.pattern, value: row.removed}));
  const added = sum(sheets.stats_agg.map((row) => row.added));
  return chartCard("passes", "Nodes removed by each pass",
    added ? `They also added ${counted(added, "node")}.` : "They added none.",
    histogram(removed, formatNumber));
}

function timeline(sheets, extra) {
  const span = (label, start, seconds, colour, tip) =>
    ({label, start, tip, amount: formatSeconds(seconds), parts: [[seconds, colour]]});
  const rows = sheets.compilations.map((event) => {
    const hit = event.source === "cache";
    const tip = [event.reason_detail, event.disk_miss_reason, event.signature].filter(Boolean);
    return span(`${event.cluster}: ${hit ? "cache hit" : "compile"}`, event.start_seconds,
      event.compile_seconds, hit ? "green" : "mark", tip.join("\n"));
  });
  if ("first_run_seconds" in extra) {
    rows.unshift(span("First run", extra.first_run_start_seconds, extra.first_run_seconds, "blue"));
  }
  if ("load_seconds" in extra) rows.unshift(span("Load", 0, extra.load_seconds, "blue"));
  return chartCard("timeline", "Compile timeline",
    rows.length ? "The first run includes its compiles, and packing the weights." : "Nothing ran.",
    bars(rows));
}

function logAxis(values, from, to) {
  const low = Math.floor(Math.log10(smallest(values)));
  const high = Math.max(Math.ceil(Math.log10(largest(values))), low + 1);
  return {
    at: (value) => from + ((Math.log10(value) - low) / (high - low)) * (to - from),
    ticks: Array.from({length: high - low + 1}, (_, i) => Number(`1e${low + i}`)),
  };
}

function roofline(kernels, extra, onPick) {
  const [width, height, left, bottom] = [640, 380, 52, 340];
  const points = kernels.filter((kernel) => kernel.gflops_per_second && kernel.bytes);
  const intensity = (kernel) => kernel.flops / kernel.bytes;
  const peak = extra.roof_gflops_per_second;
  const slopes = [["cache", extra.roof_cache_gb_per_second, -6],
    ["memory", extra.roof_memory_gb_per_second, 13]];
  const ridges = slopes.flatMap(([, rate]) => [peak / rate / 8, 3 * peak / rate]);
  const x = logAxis([...points.map(intensity), ...ridges], left, width - 16);
  const y = logAxis([...points.map((kernel) => kernel.gflops_per_second), peak / 10, peak * 1.3],
    bottom, 10);
  const label = (text, atX, atY, anchor, angle = 0) =>
    svg("text", {"text-anchor": anchor, "transform": `translate(${atX} ${atY}) rotate(${angle})`},
      text);
  const roofs = slopes.map(([name, rate, shift]) => {
    const first = Math.max(x.ticks[0], y.ticks[0] / rate);
    const [x0, y0, x1, y1] = [x.at(first), y.at(first * rate), x.at(peak / rate), y.at(peak)];
    return [
      svg("path", {class: "roof", d: `M${x0} ${y0}L${x1} ${y1}H${width - 16}`}),
      label(`${name} ${threeDigits(rate)} GB/s`, x0 + 10, y0 + (10 * (y1 - y0)) / (x1 - x0) + shift,
        "start",
        (Math.atan2(y1 - y0, x1 - x0) * 180) / Math.PI),
    ];
  });
  const plot = svg("svg", {class: "plot", viewBox: `0 0 ${width} ${height}`},
    x.ticks.map((tick) => [svg("path", {class: "grid", d: `M${x.at(tick)} 10V${bottom}`}),
      label(String(tick), x.at(tick), bottom + 15, "middle")]),
    y.ticks.map((tick) => [svg("path", {class: "grid", d: `M${left} ${y.at(tick)}H${width - 16}`}),
      label(String(tick), left - 6, y.at(tick) + 4, "end")]),
    label("FLOPs per byte", (left + width) / 2, height - 6, "middle"),
    label("GFLOP/s", 11, bottom / 2, "middle", -90),
    roofs,
    svg("path", {class: "guide", d: `M${left} ${y.at(peak)}H${width - 16}`}),
    label(`float32 product ${threeDigits(peak)} GFLOP/s`, left + 6, y.at(peak) - 6, "start"),
    points.map((kernel) => svg("circle", {
      cx: x.at(intensity(kernel)), cy: y.at(kernel.gflops_per_second),
      r: 2.5 + 18 * Math.sqrt(kernel.share), click: () => onPick(kernel),
    }, svg("title", {}, `${kernel.kernel}: ${kernel.ops}\n${formatSeconds(kernel.seconds)}, ` +
      `${threeDigits(kernel.gflops_per_second)} GFLOP/s\n${kernel.nodes}`))));
  return chartCard("roofline", "Roofline",
    "A circle is a kernel, sized by its time. The roofs were measured with this profile.", plot);
}

function kernelChart(kernels) {
  const groups = new Map();
  for (const kernel of kernels) getOrAdd(groups, kernel.ops, () => []).push(kernel.seconds);
  const entries = [...groups].map(([ops, times]) =>
    ({label: times.length > 1 ? `${times.length} × (${ops})` : ops, value: sum(times)}));
  return chartCard("kernel-times", "Time by kernel",
    "Kernels that fuse the same ops are added up.", histogram(entries, formatSeconds));
}

function extentsText(extra) {
  const dims = Object.keys(extra).filter((key) => key.startsWith("dim."));
  return dims.map((key) => `${key.slice("dim.".length)} = ${extra[key]}`).join(", ");
}

function showCharts(sheets, extra, onPickKernel) {
  const {kernels} = sheets;
  setChildren(byId("charts"),
    kernels ? [roofline(kernels, extra, onPickKernel), kernelChart(kernels)] : null,
    opCharts(sheets, extra), timeline(sheets, extra), passChart(sheets));
}
