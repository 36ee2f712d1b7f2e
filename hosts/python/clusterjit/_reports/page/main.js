// Fills the page from the data that it holds.

function showHeader(sheets, extra) {
  byId("subtitle").textContent = [
    `clusterjit ${extra.clusterjit_version} for ${extra.cpu_level}`,
    extra.producer && `model from ${extra.producer}`,
    "opset.ai.onnx" in extra && `opset ${extra["opset.ai.onnx"]}`,
    extentsText(extra),
  ].filter(Boolean).join(" · ");
  if (extra.cannot_run) {
    byId("warning").textContent = `The model did not run: ${extra.cannot_run}`;
    byId("warning").hidden = false;
  }
  const total = (rows, column) => sum(rows.map((row) => row[column] ?? 0));
  const figure = (value, caption) =>
    html("div", {class: "card"}, html("strong", {}, value), html("span", {class: "note"}, caption));
  const kernels = total(sheets.clusters, "kernels");
  const unknown = extra.nodes_with_unknown_flops;
  setChildren(byId("figures"),
    figure(counted(extra.nodes, "node"), `${formatNumber(extra.file_nodes)} in the file`),
    figure(counted(extra.clusters, "cluster"),
      `${counted(extra.unclustered_nodes, "node")} left out`),
    figure(formatMagnitude(extra.flops ?? 0),
      unknown ? `FLOPs, without ${counted(unknown, "node")}` : "FLOPs"),
    kernels ? figure(counted(kernels, "kernel"),
      `called in ${counted(total(sheets.clusters, "steps"), "step")}`) : null,
    sheets.kernels ?
      figure(formatSeconds(total(sheets.kernels, "seconds")), "in kernels, for one run") : null,
    figure(counted(sheets.remarks.length, "remark"), "missed fast paths included"));
}

function showModel({tables, graph}) {
  const sheets = Object.fromEntries(Object.entries(tables).map(([name, {columns, rows}]) =>
    [name, rows.map((row) => Object.fromEntries(columns.map((column, x) => [column, row[x]])))]));
  const extra = Object.fromEntries(tables.extra.rows);
  showHeader(sheets, extra);
  const graphView = new GraphView(graph, showDetails);
  const tableView = new TableView(tables, sheets.kernels ? "kernels" : "clusters", (name) => {
    const node = [...graphView.boxes.values()].find((b) => b.kind === "node" && b.name === name);
    if (!node) return;
    byId("graph").scrollIntoView();
    graphView.reveal(node);
  });
  showCharts(sheets, extra, (kernel) => {
    tableView.show("kernels", kernel.nodes);
    byId("tables").scrollIntoView();
  });
}

const data = JSON.parse(byId("data").textContent);
if (data.graph) showModel(data);
else new TableView(data.tables, Object.keys(data.tables)[0], null);
