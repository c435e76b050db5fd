// The list of runs, and the run that the address names.
import { $, Silence, action, ask, because, element, sentence } from "./page.common.js";
import { offerTrying } from "./page.trying.js";
import { plain, settingsInWords } from "./page.words.js";

const PAGE_ROWS = 10;
const PATIENCE_MILLISECONDS = 20000;
const REPORT_MILLISECONDS = 120000;

const pages = []; // the `before` of each page that was turned to
let rows = new Map();
let older, shown, report;
let isPointedAt = false;
let refreshes = 0;
let loads = 0;

const isOpen = ({ status }) => status === "queued" || status === "running";
const namedRun = () => location.hash.match(/^#run=([\w-]+)$/)?.[1];
const read = (path) => ask(path, { signal: AbortSignal.timeout(PATIENCE_MILLISECONDS) });

function state({ status, progress, outcome }) {
  const failures = outcome?.failed.length;
  if (failures) return [element("span", { className: "bad" }, `done, but ${failures} model${failures > 1 ? "s" : ""} failed`)];
  if (status !== "running" || !progress) return [status];
  const left = progress.seconds_left ? `, about ${Math.ceil(progress.seconds_left)} s left` : "";
  return [element("progress", { value: progress.fraction }), ` ${progress.stage}${left}`];
}

function result({ outcome, progress, error }) {
  if (outcome) return `${outcome.is_trained ? "Winner" : "First"}: ${outcome.best}`;
  return progress?.leader ? `Leader: ${progress.leader}` : plain(error?.split("\n")[0] ?? "");
}

async function cancel({ run_id: id, target }) {
  if (!confirm(`Cancel run ${id}, of ${target}?`)) return;
  await ask(`runs/${id}`, { method: "DELETE" }).catch((error) =>
    because(error instanceof Silence ? "The run may still be going." : "The run was not cancelled.")(error),
  );
  await refresh();
}

function newRow(run) {
  const started = new Date(run.created).toLocaleString([], { dateStyle: "short", timeStyle: "short" });
  const link = element("a", { href: `#run=${run.run_id}`, title: "Open this run" }, run.run_id);
  const settings = settingsInWords(run.settings);
  // The address does not change if it names this run already, as it does after a load that failed.
  link.onclick = (event) => {
    if (namedRun() === run.run_id) action(openRun)(event);
  };
  return element(
    "li",
    {},
    element("span", { className: "target", title: run.target }, `${run.command} `, element("b", {}, run.target)),
    element("span", { className: "state" }),
    element("span", { className: "outcome" }),
    element("span", { className: "id" }, link, ` ${started}`),
    element("span", { className: "settings", title: settings }, settings),
    element("button", { type: "button", onclick: action(() => cancel(run)) }, "Cancel"),
  );
}

function update(row, run) {
  row.querySelector(".state").replaceChildren(...state(run));
  Object.assign(row.querySelector(".outcome"), { textContent: result(run), title: result(run) });
  row.querySelector("button").style.visibility = isOpen(run) ? "" : "hidden";
}

// Rows are kept from one poll to the next, so that no click or focus is lost. Under the pointer none is added either,
// unless the user `asked` for that.
export async function refresh(asked = false) {
  const turn = ++refreshes;
  const page = await read(`runs?limit=${PAGE_ROWS}${pages.length ? `&before=${pages.at(-1)}` : ""}`);
  if (turn !== refreshes && !asked) return;
  const isStale = page.runs.map((run) => run.run_id).join() !== [...rows.keys()].join();
  const isHeld = isStale && isPointedAt && !asked;
  if (isStale && !isHeld) {
    const focused = document.activeElement;
    rows = new Map(page.runs.map((run) => [run.run_id, rows.get(run.run_id) ?? newRow(run)]));
    $("#runs").replaceChildren(...rows.values());
    focused.focus({ preventScroll: true });
  }
  if (!isHeld) older = page.older;
  for (const run of page.runs) if (rows.has(run.run_id)) update(rows.get(run.run_id), run);
  $("#waiting").textContent = isHeld ? "more have come" : rows.size ? "" : "none yet";
  $("#older").disabled = !older;
  $("#newer").disabled = !pages.length;
  const listed = page.runs.find((run) => run.run_id === shown?.run_id);
  if (shown && (isOpen(shown) || (listed && result(listed) !== result(shown)))) await showRun();
}

export function showNewest() {
  pages.length = 0;
}

async function showRun() {
  const id = namedRun();
  const run = id && (await read(`runs/${id}`));
  if (id !== namedRun()) return;
  shown = run;
  $("#run").hidden = !run;
  if (!run) return;
  const trained = run.result?.verification;
  const failed = [...(run.result?.failed ?? []), ...(trained?.failed ?? [])];
  $("#run h2").textContent = `Run ${id}: ${run.command} ${run.target}`;
  if ($("#link").value !== location.href) $("#link").value = location.href;
  const words = run.error ? sentence(run.error) : plain(trained?.verdict ?? result(run));
  $("#state").replaceChildren(...state(run), words && `\n${words}`);
  $("#details").replaceChildren(
    ...failed.map(({ model, reason }) => element("li", { className: "bad" }, `${model} failed: ${plain(reason)}`)),
    ...run.plan.map((line) => element("li", {}, plain(line))),
    element("li", {}, `Settings: ${settingsInWords(run.settings) || "the defaults"}`),
  );
  $("#winner").hidden = !trained;
  $("#downloads").hidden = !run.result;
  offerTrying(trained && id);
  loadReport(); // no poll waits for it
}

async function loadReport() {
  const turn = ++loads;
  const say = (words, hasFailed = false) => {
    $("#loading").hidden = !words;
    $("#loading span").textContent = words;
    $("#loading button").hidden = !hasFailed;
  };
  $("#save").disabled = $("iframe").hidden = true;
  say(shown.result ? "Loading the report…" : "");
  if (!shown.result) return;
  try {
    const options = { form: "text", signal: AbortSignal.timeout(REPORT_MILLISECONDS) };
    const page = await ask(`runs/${shown.run_id}/report`, options);
    if (turn !== loads) return;
    $("iframe").srcdoc = report = page;
    $("#save").disabled = $("iframe").hidden = false;
    say("");
  } catch (error) {
    if (turn === loads) say(`The report was not loaded. ${error.message}`, true);
  }
}

export async function openRun() {
  shown = undefined;
  $("#run").hidden = true;
  await showRun().catch(because("The run cannot be shown."));
  if (shown) $("#run").scrollIntoView();
}

function save(content, name) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

// A plain link could not carry the token.
$("#winner").onclick = action(async ({ target: button }) => {
  const [{ run_id: id, result }, label] = [shown, button.textContent];
  Object.assign(button, { disabled: true, textContent: "Downloading…" });
  try {
    const model = await ask(`runs/${id}/winner`, { form: "blob" }).catch(because("The model was not downloaded."));
    save(model, result.verification.saved);
  } finally {
    Object.assign(button, { disabled: false, textContent: label });
  }
});
$("#loading button").onclick = loadReport;
$("#save").onclick = action(() => save(report, `kiteray-${shown.run_id}.html`));
$("#older").onclick = action(() => {
  if (older && older !== pages.at(-1)) pages.push(older);
  return refresh(true);
});
$("#newer").onclick = action(() => {
  pages.pop();
  return refresh(true);
});
$("#link").onfocus = ({ target }) => target.select();
$("#runs").onpointerenter = () => (isPointedAt = true);
$("#runs").onpointerleave = () => (isPointedAt = false);
window.onhashchange = action(openRun);
