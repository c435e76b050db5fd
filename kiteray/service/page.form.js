// The form: choosing images, showing how they were read, and sending a run.
import { $, Problem, Silence, action, ask, because, element, sentence, upload } from "./page.common.js";
import { refresh, showNewest } from "./page.runs.js";
import { plain } from "./page.words.js";

const SOURCES = { folders: "the folders' names", names: "the files' names" };
const MOST_CLASSES_SHOWN = 8;

let limits;
let images; // a `file` or a `target`, with `named`: a promise of the request's field for it
let how = {}; // the settings for reading them
let reading; // a promise of the latest inspection, or none if that must be made again
let lastRun;

export async function openForm() {
  let models, zoos, targets;
  [{ models, zoos }, { targets }, limits] = await Promise.all(["models", "targets", "limits"].map((path) => ask(path)));
  const boxes = models.map((value) => element("input", { type: "checkbox", value }));
  const choose = (names) => boxes.forEach((box) => (box.checked = names.includes(box.value)));
  const shortcut = ([name, names]) => [element("button", { type: "button", onclick: () => choose(names) }, name), " "];
  $("#models").replaceChildren(...boxes.map((box) => element("label", {}, box, ` ${box.value}`)));
  $("#zoos").replaceChildren(...Object.entries({ ...zoos, all: models, none: [] }).flatMap(shortcut));
  choose(zoos.default ?? zoos.starter ?? models);
  fill("#target", "", pairs(targets), images?.target);
  $("#shelf").hidden = !targets.length;
  $("#budget").max = limits.max_budget / 60;
  $("#budget").value = Math.min($("#budget").value, $("#budget").max);
}

const pairs = (names) => names.map((name) => [name, name]);

function fill(selector, automatic, options, chosen = "") {
  $(selector).replaceChildren(...[["", automatic], ...options].map(([value, text]) => new Option(text, value)));
  $(selector).value = options.some(([value]) => value === chosen) ? chosen : "";
}

// The service keeps only so many uploads. One that is not given up here expires there.
function giveUpImages() {
  const remove = ({ upload: id }) => id && ask(`uploads/${id}`, { method: "DELETE", form: "text", keepalive: true });
  images?.named?.then(remove).catch(() => {});
}

async function take(source) {
  images?.stop.abort();
  giveUpImages();
  images = source.file || source.target ? { ...source, stop: new AbortController() } : undefined;
  [how, reading] = [{}, undefined];
  $("#reading").hidden = $("#sending").hidden = true;
  $("#task").value = $("#sent").textContent = "";
  $("#file").value = ""; // or choosing a file of the same name again would be no change
  $("#chosen").textContent = source.file?.name ?? "";
  if (source.file) $("#target").value = "";
  if (images) await inspect();
}

async function send({ file, stop }) {
  if (file.size > limits.max_upload_mb * 1e6) {
    throw new Problem(`It is larger than this service's limit of ${limits.max_upload_mb.toLocaleString()} MB.`);
  }
  const show = (share) => {
    $("#sending").hidden = false;
    $("#sending progress").value = share;
    $("#sending span").textContent = `Uploading ${file.name}: ${Math.floor(100 * share)}%`;
  };
  show(0);
  try {
    return await upload(file, show, stop.signal);
  } finally {
    if (!stop.signal.aborted) $("#sending").hidden = true;
  }
}

// Posts a request about the images. It uploads them first, and again if the service no longer has them.
async function post(path, own, settings, mayRetry = true) {
  own.named ??= own.file ? send(own) : Promise.resolve({ target: own.target });
  const named = await own.named.catch((error) => {
    own.named = undefined;
    if (error instanceof Silence) error = new Problem(error.message); // no run can have come of it
    return because(`${own.file.name} was not uploaded.`)(error);
  });
  try {
    return await ask(path, { json: { ...named, ...settings } });
  } catch (error) {
    if (error.field !== "upload" || !mayRetry) throw error;
    own.named = undefined;
    return post(path, own, settings, false);
  }
}

async function inspect() {
  const [own, settings, earlier] = [images, how, reading];
  $("#read").textContent = "Reading…";
  $("#read").className = "";
  $("#remarks").replaceChildren();
  $("#choices").replaceChildren();
  $("#reading").hidden = false;
  if (!earlier) $("#how").hidden = true;
  // One at a time, since the service reads only a few data sets at once.
  const latest = (reading = Promise.allSettled([earlier]).then(() => post("inspections", own, settings)));
  try {
    const found = await latest;
    if (latest === reading) showReading(found);
    return found;
  } catch (error) {
    if (latest !== reading) return undefined; // other images or settings were chosen meanwhile
    reading = undefined;
    $("#read").textContent = "The images have not been read.";
    throw error;
  }
}

function showReading({ target, headline, problem, choices, sheets, splits, metrics }) {
  const classes = Object.entries(target?.classes ?? {}).map(([name, count]) => `${name} (${count.toLocaleString()})`);
  const more = classes.length > MOST_CLASSES_SHOWN ? ", …" : "";
  const listed = classes.length ? `: ${classes.slice(0, MOST_CLASSES_SHOWN).join(", ")}${more}` : "";
  $("#read").textContent = problem ? sentence(problem) : `${headline}${listed}. Labels from ${target.labels_from}.`;
  $("#read").className = problem ? "bad" : "";
  const remarks = target ? [...target.left_out.map((what) => `Left out: ${what}.`), ...target.notes] : [];
  $("#remarks").replaceChildren(
    ...(target?.warnings ?? []).map((text) => element("li", { className: "bad" }, plain(text))),
    ...remarks.map((text) => element("li", {}, plain(text))),
  );
  const choice = ({ description, settings }) =>
    element("button", { type: "button", onclick: action(() => readAs({ ...how, ...settings })) }, description);
  $("#choices").replaceChildren(...choices.map(choice));

  const paths = new Set([...sheets.map(({ path }) => path), ...(how.labels ? [how.labels] : [])]);
  const others = Object.entries({ ...(how.labels_from && { [how.labels_from]: how.labels_from }), ...SOURCES });
  const sources = [
    ...[...paths].map((path) => [`labels=${path}`, path]),
    ...others.map(([name, text]) => [`labels_from=${name}`, text]),
  ];
  fill("#labels", "what is found", sources, how.labels ? `labels=${how.labels}` : `labels_from=${how.labels_from}`);
  const inUse = how.labels_from ? [] : sheets.filter(({ path }) => !how.labels || path === how.labels);
  const chosen = JSON.stringify(how.label_column);
  const columns = new Set([...inUse.flatMap(({ columns }) => columns.map((name) => JSON.stringify([name]))), chosen]);
  const named = [...columns].filter(Boolean).map((names) => [names, JSON.parse(names).join(", ")]);
  fill("#column", "what is found", named, chosen);
  const known = new Set([...splits, ...(splits.length ? ["all"] : []), how.split]);
  fill("#split", splits.length ? "the training split" : "all images", pairs([...known].filter(Boolean)), how.split);
  for (const list of [$("#column"), $("#split")]) list.disabled = list.length < 2;
  $("#task").value = how.task ?? "";
  if (target) fill("#metric", metrics[0], pairs(metrics.slice(1)), $("#metric").value);
  $("#how").hidden = false;
}

function readAs(settings) {
  how = settings;
  return inspect();
}

function settingsFor(command) {
  const models = [...document.querySelectorAll("#models :checked")].map((box) => box.value);
  if (!images) throw new Problem("Drop a zip or choose a data set first.");
  if (!models.length) throw new Problem("Choose at least one model.");
  const number = (selector, unit, name) => {
    const field = $(selector);
    if (field.checkValidity()) return field.value ? field.value * unit : undefined;
    field.focus();
    throw new Problem(`No run was sent. Check “${name}”: ${field.validationMessage}`);
  };
  return {
    command,
    models,
    ...how,
    ...(command === "select" ? { budget: number("#budget", 60, "minutes") } : { race: $("#race").checked }),
    metric: $("#metric").value || undefined,
    max_latency: number("#latency", 1, "Most ms an image"),
    max_params: number("#parameters", 1e6, "Most parameters"),
    max_size: number("#size", 1e6, "Largest export"),
    licence: $("#licence").value || undefined,
    thumbnails: $("#thumbnails").checked,
  };
}

async function start(command) {
  const [own, settings] = [images, settingsFor(command)];
  const found = await (reading ?? inspect()).catch(because("No run was sent."));
  if (own !== images || !found) throw new Problem("No run was sent, since the images were changed.");
  if (found.choices.length) throw new Problem("No run was sent. Say under Images how the labels are to be read.");
  if (found.problem) throw new Problem(`No run was sent: ${sentence(found.problem)}`);
  const asked = JSON.stringify(settings);
  if (lastRun?.own === own && lastRun.asked === asked) {
    const { status } = await ask(`runs/${lastRun.id}`).catch(because("No run was sent."));
    if (status === "queued" || status === "running") return `Run ${lastRun.id} is already ${status}.`;
  }
  const { run_id: id } = await post("runs", own, settings).catch((error) => {
    const unsure = "The run may not have been sent, so look for it under Runs before you try again.";
    return because(error instanceof Silence ? unsure : "The run was not started.")(error);
  });
  lastRun = { own, asked, id };
  showNewest();
  await refresh(true).catch(() => {}); // the run is accepted, and the next poll reports any silence
  return `Run ${id} was accepted.`;
}

$("#request").onsubmit = action(async ({ submitter }) => {
  const [buttons, label] = [[$("#select"), $("#start")], submitter.textContent];
  buttons.forEach((button) => (button.disabled = true));
  submitter.textContent = "Sending…";
  $("#sent").textContent = "";
  try {
    $("#sent").textContent = await start(submitter.value);
  } finally {
    buttons.forEach((button) => (button.disabled = false));
    submitter.textContent = label;
  }
});
// A run takes minutes of a shared machine, so only its button starts one.
$("#request").onkeydown = (event) => {
  if (event.key === "Enter" && event.target.matches("input:not([type=file]), select")) event.preventDefault();
};
$("#target").onchange = action(() => take({ target: $("#target").value }));
$("#file").onchange = action(() => take({ file: $("#file").files[0] }));
$("#labels").onchange = action(() => {
  const [, name, value] = $("#labels").value.match(/^(\w+)=(.*)$/s) ?? [];
  return readAs(name ? { [name]: value } : {}); // another sheet has other columns and splits
});
$("#column").onchange = action(() => readAs({ ...how, label_column: JSON.parse($("#column").value || "null") ?? undefined }));
$("#split").onchange = action(() => readAs({ ...how, split: $("#split").value || undefined }));
$("#task").onchange = action(() => readAs({ ...how, task: $("#task").value || undefined }));
window.onpagehide = giveUpImages;
// A page that the browser has kept for Back no longer has its upload.
window.onpageshow = ({ persisted }) => persisted && images?.file && take({});
document.ondragover = (event) => event.preventDefault();
document.ondrop = action(({ dataTransfer: { files } }) => {
  if (files.length !== 1 || $("main").hidden) throw new Problem("Drop one zip or tar archive.");
  return take({ file: files[0] });
});
