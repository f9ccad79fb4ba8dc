// Asks for the status once a second, and lays it out.
const PERIOD_MS = 1000;
const PATIENCE_MS = 15000;
const ROWS = 12; // of a table, until more are asked for
const MORE_ROWS = 500;
const REPLICAS = 4; // of one model, each with a bar
const NEAR_LIMIT = 0.8;
// What needs attention comes first.
const URGENCY = [
  ...["failed", "offline", "loading", "staging", "installing"],
  ...["joining", "draining", "stopping", "ready"],
];
const PLOTS = {
  "hit-rate": {
    lines: { token_hit_rate: "prompt tokens", block_hit_rate: "blocks" },
    format: percent,
    top: 1,
  },
  "first-token": {
    lines: { first_token_p50_ms: "median", first_token_p95_ms: "95th percentile" },
    format: duration,
  },
};

const limits = { models: ROWS, nodes: ROWS, tenants: ROWS };
const pointers = {};
let latest = null;
let timer;

const urgency = (name) => (URGENCY.includes(name) ? URGENCY.indexOf(name) : URGENCY.length);
const byName = (a, b) => a.name.localeCompare(b.name, "en", { numeric: true });
const labelsOf = ({ name, admin_labels, labels = [] }) =>
  [...new Set([...admin_labels, ...labels])].filter((label) => label !== `node=${name}`);
const nearLimit = (part, whole) => (part > whole * NEAR_LIMIT ? "high" : "");

function tally(names) {
  const counts = new Map();
  for (const name of names) counts.set(name, (counts.get(name) ?? 0) + 1);
  const ordered = [...counts].sort(([a], [b]) => urgency(a) - urgency(b));
  return ordered.map(([name, times]) => `${times} ${name}`).join(", ");
}

function showFigures({ recent, nodes, models }) {
  const queued = (place) => sum(models, (model) => model.queued[place]);
  const states = nodes.map((node) => node.state);
  const others = states.filter((name) => name !== "ready");
  const held = (tier) => size(sum(nodes, (node) => node.tiers?.[tier].bytes ?? 0));
  const figures = [
    ["Nodes ready", `${nodes.length - others.length} of ${nodes.length}`, tally(others)],
    ["Requests, last 5 min", count(recent.requests), `${count(recent.failures)} failed`],
    [
      "Queued",
      count(queued("frontend") + queued("workers")),
      `${count(queued("workers"))} on workers`,
    ],
    ["Output tokens", count(recent.completion_tokens), `${count(recent.prompt_tokens)} in prompts`],
    ["Tokens saved", count(recent.cached_tokens), `${percent(recent.token_hit_rate)} of prompts`],
    ["Block hit rate", percent(recent.block_hit_rate), `${count(sum(nodes, (n) => n.blocks))} held`],
    [
      "First token, median",
      duration(recent.first_token_p50_ms),
      `95% within ${duration(recent.first_token_p95_ms)}`,
    ],
    ["Blocks in RAM", held("ram"), `${held("disk")} on disk`],
  ];
  select("#figures").replaceChildren(
    ...figures.map(([name, value, note]) =>
      html("div", {}, html("dt", {}, name), html("dd", {}, html("b", {}, value), muted(note))),
    ),
  );
}

function showPhases({ recent }) {
  const phases = Object.entries(recent.first_token_mean_ms);
  const whole = sum(phases, ([, time]) => time);
  select("#phases > div").replaceChildren(
    ...phases.map(([name, time]) => bar(time, whole, duration(time), name)),
  );
}

// A column is its heading, its width in percent, its cell, and perhaps a class.
function showTable(id, items, wordsOf, columns, summary = items.length) {
  const wanted = select("#filter").value.trim().toLowerCase();
  const matches = items.filter((item) => wordsOf(item).join(" ").toLowerCase().includes(wanted));
  const shown = matches.slice(0, limits[id]);
  const headings = columns.map(([name, width, , kind = ""]) => {
    const heading = html("th", { class: kind }, name);
    heading.style.width = `${width}%`;
    return heading;
  });
  const row = (item) =>
    html("tr", {}, columns.map(([, , cell, kind = ""]) => html("td", { class: kind }, cell(item))));
  select(`#${id} .rows`).replaceChildren(
    shown.length
      ? html("table", {}, html("tr", {}, headings), shown.map(row))
      : muted(items.length ? "None match the filter." : `None yet: kvyard ${id.slice(0, -1)} add`),
  );
  select(`#${id} .count`).textContent = summary || "";
  const more = select(`#${id} > button`);
  more.hidden = shown.length === matches.length;
  more.textContent = `Show more (${count(matches.length - shown.length)} left)`;
}

function progress(replica) {
  const { phase, bytes, staged_bytes: staged, loading_ms: spent, budget_ms: budget } = replica;
  if (phase === "failed") return html("span", { class: "error" }, replica.error);
  if (phase === "staging") {
    const rate = replica.staging_bytes_per_second;
    const left = rate && staged < bytes ? `, ${duration(((bytes - staged) / rate) * 1000)} left` : "";
    return bar(staged, bytes, size(staged), `of ${size(bytes)}, ${size(rate)}/s${left}`);
  }
  if (phase !== "loading" && phase !== "ready") return muted(NOTHING);
  const text = `${phase === "ready" ? "loaded in " : ""}${duration(spent)}`;
  const kind = nearLimit(spent, budget) || phase;
  return bar(spent, budget, text, `of a budget of ${duration(budget)}`, kind);
}

function replicasOf(model) {
  const replicas = [...model.replicas].sort((a, b) => urgency(a.phase) - urgency(b.phase));
  const shown = replicas.slice(0, select("#filter").value.trim() ? MORE_ROWS : REPLICAS);
  const rest = replicas.slice(shown.length).map((replica) => replica.phase);
  return [
    ...shown.map((replica) =>
      html("div", { class: "replica" }, cut("note", replica.node), state(replica.phase), progress(replica)),
    ),
    rest.length && html("div", {}, muted(`and ${tally(rest)}`)),
    model.trouble && html("div", { class: "error" }, model.trouble),
    !replicas.length && !model.trouble && muted("not loaded"),
  ];
}

function showModels({ models }) {
  const rank = (model) =>
    model.trouble ? 0 : Math.min(URGENCY.length, ...model.replicas.map((r) => urgency(r.phase)));
  showTable(
    "models",
    [...models].sort((a, b) => rank(a) - rank(b) || byName(a, b)),
    (model) => [model.name, ...model.replicas.flatMap((replica) => [replica.node, replica.phase])],
    [
      ["Name", 20, (model) => cut("name", model.name)],
      ["Engine", 10, (model) => model.engine],
      ["Size", 10, (model) => (model.bytes ? size(model.bytes) : NOTHING), "number"],
      ["Queued", 8, ({ queued }) => count(queued.frontend + queued.workers), "number"],
      ["Replicas", 52, replicasOf],
    ],
  );
}

function tierColumn(name, tier) {
  const cell = (node) => {
    const { bytes, budget_bytes: budget } = node.tiers?.[tier] ?? {};
    return budget ? bar(bytes, budget, size(bytes), `of ${size(budget)}`) : muted(NOTHING);
  };
  return [name, 16, cell];
}

function showNodes({ nodes }) {
  const live = (of) => (node) => (node.state === "offline" ? muted(NOTHING) : of(node));
  showTable(
    "nodes",
    [...nodes].sort((a, b) => urgency(a.state) - urgency(b.state)),
    (node) => [node.name, node.state, ...labelsOf(node), ...node.models],
    [
      ["Name", 20, (node) => [cut("name", node.name), cut("note", labelsOf(node).join(", "))]],
      ["State", 10, (node) => state(node.state)],
      ...(nodes.some((node) => node.tiers?.vram.budget_bytes) ? [tierColumn("VRAM", "vram")] : []),
      tierColumn("RAM", "ram"),
      tierColumn("Disk", "disk"),
      ["Blocks", 8, live((node) => count(node.blocks)), "number"],
      ["Models", 8, live((node) => count(node.models.length)), "number"],
      ["Free for models", 13, live((node) => size(node.free_model_bytes)), "number"],
      ["Requests", 9, live((node) => count(node.all_requests)), "number"],
    ],
    tally(nodes.map((node) => node.state)),
  );
  const square = (node) =>
    html("span", { class: node.state, title: `${node.name}: ${node.state}`, "data-name": node.name });
  select("#fleet").hidden = nodes.length <= ROWS;
  select("#fleet").replaceChildren(...nodes.map(square));
}

function quotaOf({ fullest_node_bytes: bytes, max_bytes: quota }) {
  if (!quota) return muted("no quota");
  return bar(bytes, quota, size(bytes), `of ${size(quota)}`, nearLimit(bytes, quota));
}

function showTenants({ tenants }) {
  showTable(
    "tenants",
    [...tenants].sort((a, b) => b.bytes - a.bytes || b.requests - a.requests || byName(a, b)),
    (tenant) => [tenant.name],
    [
      ["Name", 14, (tenant) => cut("name", tenant.name)],
      ["Stored", 8, (tenant) => size(tenant.bytes), "number"],
      ["Quota, on its fullest node", 17, quotaOf],
      ["Blocks", 7, (tenant) => count(tenant.blocks), "number"],
      ["Block hits", 8, (tenant) => percent(tenant.block_hit_rate), "number"],
      ["Requests", 8, (tenant) => count(tenant.requests), "number"],
      ["Prompt tokens", 10, (tenant) => count(tenant.prompt_tokens), "number"],
      ["Output tokens", 10, (tenant) => count(tenant.completion_tokens), "number"],
      ["Tokens saved", 10, (tenant) => count(tenant.cached_tokens), "number"],
      ["Of prompts", 8, (tenant) => percent(tenant.token_hit_rate), "number"],
    ],
  );
}

function showPlots() {
  for (const [id, spec] of Object.entries(PLOTS))
    if (latest) plot(select(`#${id}`), spec, latest, pointers[id] ?? null);
}

function show() {
  for (const part of ["main", "#filter", "#sign-out"]) select(part).hidden = !latest;
  select("#sign-in").hidden = sessionStorage.getItem("key") !== null;
  select("#about").textContent = latest ? `${latest.version}, up ${duration(latest.uptime_ms)}` : "";
  if (!latest) return;
  for (const part of [showFigures, showPhases, showModels, showNodes, showTenants, showPlots])
    part(latest);
}

function warn(text, stale = false) {
  select("#trouble").textContent = text;
  select("#trouble").hidden = !text;
  select("main").classList.toggle("stale", stale);
}

function signOut(reason) {
  sessionStorage.removeItem("key");
  latest = null;
  warn(reason);
  show();
  select("#key").focus();
}

async function refresh() {
  const key = sessionStorage.getItem("key");
  if (key === null) return;
  try {
    // Relative, so that it works under a proxy's prefix.
    const reply = await fetch(location.pathname.replace(/status\/*$/, "admin/v1/status"), {
      headers: { Authorization: `Bearer ${key}` },
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    const { result, error } = await reply.json();
    if (key !== sessionStorage.getItem("key")) return;
    if (reply.status === 401) return signOut("That is not the admin key or the read-only key.");
    if (error) throw new Error(error.message);
    latest = result;
    warn(result.nats_connected ? "" : "The frontend has lost its connection to NATS.");
  } catch (error) {
    warn(`The frontend does not answer (${error.message}). Trying again.`, true);
  }
  // Laying it out again would end a selection that someone is about to copy.
  if (getSelection().isCollapsed || select("main").hidden) show();
  clearTimeout(timer);
  if (!document.hidden) timer = setTimeout(refresh, PERIOD_MS);
}

select("#sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  // As it is pasted from the env file, too.
  const key = select("#key").value.replace(/^.*KVYARD_ADMIN_KEY=|['"\s]/g, "");
  select("#key").value = "";
  if (/[^!-~]/.test(key)) return signOut("That is not the admin key or the read-only key.");
  sessionStorage.setItem("key", key);
  refresh();
});
select("#sign-out").addEventListener("click", () => signOut(""));
select("#filter").addEventListener("input", show);
select("#fleet").addEventListener("pointerdown", (event) => {
  select("#filter").value = event.target.dataset.name ?? "";
  show();
});
for (const id of Object.keys(limits))
  select(`#${id} > button`).addEventListener("click", () => {
    limits[id] += MORE_ROWS;
    show();
  });
for (const id of Object.keys(PLOTS)) {
  const box = select(`#${id} .plot`);
  const point = (at) => {
    pointers[id] = at;
    showPlots();
  };
  box.addEventListener("pointermove", (e) => point(e.clientX - box.getBoundingClientRect().left));
  box.addEventListener("pointerleave", () => point(null));
}
addEventListener("resize", showPlots);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
show();
refresh();
