// What the page's parts share: making elements, asking the service, and showing what went wrong.
// Names come from users, so they enter the page only as text nodes and properties, never as markup.
import { plain } from "./page.words.js";

export const WRONG_TOKEN = "That is not this service's token.";
export const $ = (selector) => document.querySelector(selector);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// An error whose message is meant for the user. Its `field` is the part of the request that was refused.
export class Problem extends Error {}
// The service gave no answer, so it is unknown what became of the request.
export class Silence extends Problem {
  message = "The service does not answer.";
}

export function complain(error) {
  if (error && !(error instanceof Problem)) console.error(error);
  const message = error instanceof Problem ? error.message : error && "This page has met an error. Reload it.";
  $("#problem span").textContent = message ?? "";
  $("#problem").hidden = !message;
}

// What a person sets off clears the last complaint, and shows its own.
export const action = (work) => async (event) => {
  event?.preventDefault();
  complain();
  try {
    await work(event);
  } catch (error) {
    complain(error);
  }
};

// Makes a handler that says what failed, before the reason.
export const because = (what) => (error) => {
  if (error instanceof Problem && error.message) error.message = `${what} ${error.message}`;
  throw error;
};

export const sentence = (text) => plain(text).replace(/[^.?!]$/, "$&.");

function credentials() {
  const token = sessionStorage.getItem("token");
  return token ? { Authorization: `Bearer ${token}` } : {};
}

async function accepted(reply) {
  if (reply.ok) return reply;
  if (reply.status === 401) {
    $("main").hidden = true;
    $("#sign-in").hidden = false;
    throw new Problem(sessionStorage.getItem("token") ? WRONG_TOKEN : "");
  }
  const { field, message } = await reply.json().catch(() => ({}));
  if (!message) throw new Silence(); // a proxy spoke for it
  throw Object.assign(new Problem(`The service says: ${sentence(message)}`), { field });
}

const silence = () => Promise.reject(new Silence());

// Gives the reply's body in the `form` of json, text or blob.
export async function ask(path, { form = "json", json, ...options } = {}) {
  const headers = { ...credentials(), ...(json && { "Content-Type": "application/json" }) };
  if (json) Object.assign(options, { method: "POST", body: JSON.stringify(json) });
  const reply = await accepted(await fetch(`v1/${path}`, { ...options, headers }).catch(silence));
  return reply[form]().catch(silence);
}

// `fetch` tells nothing of an upload's progress.
export async function upload(file, onProgress, signal) {
  const request = new XMLHttpRequest();
  const body = new FormData();
  body.append("file", file);
  request.open("POST", "v1/uploads");
  Object.entries(credentials()).forEach((header) => request.setRequestHeader(...header));
  request.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
  signal.onabort = () => request.abort();
  await new Promise((resolve) => {
    request.onloadend = resolve;
    request.send(body);
  });
  if (!request.status) throw new Silence();
  return (await accepted(new Response(request.responseText, { status: request.status }))).json();
}
