// Trying a finished run's winner on an image.
import { $, Problem, action, ask, because } from "./page.common.js";

const MOST_SHOWN = 12;
let runId;
let turn = 0;

// With no id, the run that is shown has no winner.
export function offerTrying(id) {
  if (id !== runId) [runId, turn, $("#tried").hidden] = [id, turn + 1, true];
  $("#trying").hidden = !id;
}

const percent = (share) => (share > 0.99 ? ">99%" : `${Math.round(100 * share)}%`);
const number = (value) => +value.toPrecision(6);

function inWords({ label, probability, share, path, unfamiliar, ...rest }) {
  const shares = probability ?? share;
  if (Array.isArray(label)) return label.map((name, place) => `${name} (${percent(shares[place])})`).join(", ") || "no tag";
  if (typeof label === "number") return `${number(label)}`;
  if (label === undefined) return Object.entries(rest).map(([name, value]) => `${name.slice(6)} ${number(value)}`).join(", ");
  if (label === null) return "no object";
  const place = "x_min" in rest ? ` from ${rest.x_min}, ${rest.y_min} to ${rest.x_max}, ${rest.y_max}` : "";
  return `${label} (${percent(probability)})${place}`;
}

export async function tryImage(file) {
  const own = ++turn;
  const [picture, caption] = [$("#tried img"), $("#tried figcaption")];
  const reader = Object.assign(new FileReader(), { onload: () => own === turn && (picture.src = reader.result) });
  picture.removeAttribute("src");
  reader.readAsDataURL(file);
  [caption.textContent, $("#tried").hidden] = ["Predicting…", false];
  try {
    const { predictions } = await ask(`runs/${runId}/predictions`, { method: "POST", body: file });
    const lines = predictions.slice(0, MOST_SHOWN).map(inWords);
    if (predictions.length > MOST_SHOWN) lines.push(`and ${predictions.length - MOST_SHOWN} more`);
    if (predictions[0].unfamiliar) lines.push("This image is unlike those that it was trained on, so do not rely on that.");
    if (own === turn) caption.textContent = [file.name, ...lines].join("\n");
  } catch (error) {
    if (own !== turn) return;
    $("#tried").hidden = true;
    because(`There is no prediction for ${file.name}.`)(error);
  }
}

$("#image").onchange = action(({ target }) => {
  const [file] = target.files;
  target.value = "";
  return file && tryImage(file);
});
$("#run").ondrop = action((event) => {
  event.stopPropagation(); // anywhere else on the page, a file is a data set
  if (!runId) throw new Problem("This run has no trained model to try.");
  if (event.dataTransfer.files.length !== 1) throw new Problem("Drop one image.");
  return tryImage(event.dataTransfer.files[0]);
});
