// Signing in, and keeping the page up to date.
import { $, Problem, Silence, WRONG_TOKEN, action, complain } from "./page.common.js";
import { openForm } from "./page.form.js";
import { openRun, refresh } from "./page.runs.js";

const POLL_MILLISECONDS = 1000;
const LOST = "The service does not answer, so the list of runs may be out of date.";

async function open() {
  await Promise.all([openForm(), refresh(true)]);
  $("#sign-in").hidden = true;
  $("main").hidden = false;
  await openRun();
}

let ownComplaint;

// A poll never replaces what the user's own action has said, and takes back only its own words.
async function poll() {
  try {
    if (!$("main").hidden) await refresh();
    if ($("#problem span").textContent === ownComplaint) complain();
    ownComplaint = undefined;
  } catch (error) {
    if ($("#problem").hidden && !ownComplaint) {
      complain(error instanceof Silence ? new Problem(LOST) : error);
      ownComplaint = $("#problem span").textContent;
    }
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

$("#sign-in").onsubmit = action(() => {
  const token = $("#token").value.trim();
  if (/[^ -~]/.test(token)) throw new Problem(WRONG_TOKEN); // no header could carry it
  sessionStorage.setItem("token", token);
  return open();
});
$("#problem button").onclick = () => complain();
// A complaint about the form is out of date once the form is changed.
$("#request").oninput = () => complain();
await action(open)();
poll();
