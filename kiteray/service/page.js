// Names come from users, so they enter the page only as text nodes and properties, never as markup.
const POLL_MILLISECONDS = 1000;
const WRONG_TOKEN = "That is not this service's token.";
const $ = (selector) => document.querySelector(selector);
const rows = new Map();

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function complain(message) {
  Object.assign($("#problem"), { textContent: message, hidden: !message });
}

// What a person sets off clears the last complaint, and shows its own.
const action = (work) => (event) => {
  event?.preventDefault();
  complain("");
  return work(event).catch((error) => complain(error.message));
};

async function ask(path, options = {}) {
  const token = sessionStorage.getItem("token");
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  const reply = await fetch(`v1/${path}`, { ...options, headers });
  if (reply.status === 401) {
    $("main").hidden = true;
    $("#sign-in").hidden = false;
    throw new Error(token ? WRONG_TOKEN : "");
  }
  if (!reply.ok) {
    throw new Error((await reply.json().catch(() => ({}))).message ?? `The service answered ${reply.status}.`);
  }
  return reply;
}

const read = async (path) => (await ask(path)).json();

async function open() {
  const [{ models, zoos }, { targets }] = await Promise.all([read("models"), read("targets")]);
  const boxes = models.map((value) => element("input", { type: "checkbox", value }));
  const choose = (names) => boxes.forEach((box) => (box.checked = names.includes(box.value)));
  const shortcut = ([name, names]) => [element("button", { type: "button", onclick: () => choose(names) }, name), " "];
  $("#models").replaceChildren(...boxes.map((box) => element("label", {}, box, ` ${box.value}`)));
  $("#zoos").replaceChildren(...Object.entries({ ...zoos, all: models, none: [] }).flatMap(shortcut));
  choose(zoos.starter ?? models);
  $("#target").replaceChildren(...["", ...targets].map((name) => new Option(name, name)));
  $("#shelf").hidden = !targets.length;
  await refresh();
  $("#sign-in").hidden = true;
  $("main").hidden = false;
}

async function start() {
  const [file] = $("#file").files;
  const target = $("#target").value;
  const models = [...document.querySelectorAll("#models :checked")].map((box) => box.value);
  if (!file && !target) throw new Error("Drop a zip or choose a data set first.");
  if (!models.length) throw new Error("Choose at least one model.");
  const settings = { models, race: $("#race").checked, thumbnails: $("#thumbnails").checked };
  let request = { headers: { "Content-Type": "application/json" }, body: JSON.stringify({ target, ...settings }) };
  if (file) {
    request = { body: new FormData() };
    request.body.append("settings", JSON.stringify(settings));
    request.body.append("file", file);
  }
  Object.assign($("#start"), { disabled: true, textContent: "Sending…" });
  try {
    await ask("runs", { method: "POST", ...request });
  } finally {
    Object.assign($("#start"), { disabled: false, textContent: "Rank" });
  }
  await refresh();
}

async function cancel(id) {
  await ask(`runs/${id}`, { method: "DELETE" });
  await refresh();
}

async function showReport(id) {
  const page = await (await ask(`runs/${id}/report`)).text();
  URL.revokeObjectURL($("#save").href);
  const href = URL.createObjectURL(new Blob([page], { type: "application/octet-stream" }));
  Object.assign($("#save"), { href, download: `kiteray-${id}.html` });
  $("iframe").srcdoc = page;
  $("#report").hidden = false;
  $("#report").scrollIntoView();
}

function state({ status, progress, error }) {
  if (status !== "running" || !progress) return [error ? `${status}: ${error}` : status];
  const left = progress.seconds_left ? `, about ${Math.ceil(progress.seconds_left)} s left` : "";
  return [element("progress", { value: progress.fraction }), ` ${progress.stage}${left}`];
}

function control({ run_id: id, status }) {
  if (status === "done") return element("button", { onclick: action(() => showReport(id)) }, "Report");
  if (status === "failed" || status === "cancelled") return "";
  return element("button", { onclick: action(() => cancel(id)) }, "Cancel");
}

// Rows and buttons are kept from one poll to the next, so that a click or the focus is never lost.
async function refresh() {
  for (const run of (await read("runs")).runs.reverse()) {
    if (!rows.has(run.run_id)) {
      const cells = [new Date(run.created).toLocaleString(), run.target, "", ""];
      rows.set(run.run_id, element("tr", {}, ...cells.map((text) => element("td", {}, text))));
      $("#runs").prepend(rows.get(run.run_id));
    }
    const row = rows.get(run.run_id);
    const phase = run.status === "queued" ? "running" : run.status;
    row.cells[2].replaceChildren(...state(run));
    if (row.dataset.phase !== phase) row.cells[3].replaceChildren(control(run));
    row.dataset.phase = phase;
  }
}

async function poll() {
  const silence = "The service does not answer. Its runs go on when it is back.";
  try {
    if (!$("main").hidden) await refresh();
    if ($("#problem").textContent === silence) complain("");
  } catch (error) {
    complain(error instanceof TypeError ? silence : error.message);
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

$("#sign-in").onsubmit = action(async () => {
  const token = $("#token").value.trim();
  if (/[^ -~]/.test(token)) throw new Error(WRONG_TOKEN); // no header could carry it
  sessionStorage.setItem("token", token);
  return open();
});
$("#request").onsubmit = action(start);
$("#target").onchange = () => ($("#file").value = "");
$("#file").onchange = () => ($("#target").value = "");
document.ondragover = (event) => event.preventDefault();
document.ondrop = action(async ({ dataTransfer: { files } }) => {
  if (files.length !== 1) throw new Error("Drop one zip or tar archive.");
  $("#file").files = files;
  $("#target").value = "";
});
action(open)();
poll();
