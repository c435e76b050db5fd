// The service's messages and a run's settings, in the terms of this page.
// Messages are written for the command line. These of its options are fields here.
const FIELDS = {
  labels: "Labels from",
  "labels-from": "Labels from",
  "label-column": "Label column",
  split: "Split",
  task: "Task",
  metric: "Metric",
  licence: "Licence",
  "max-latency": "Most ms an image",
  "max-params": "Most parameters",
  "max-size": "Largest export",
};
const OPTION = /(?<![\w-])--([a-z][a-z-]*)/g;
const COMMAND = /`kiteray |kiteray (audit|inspect|verify|runs) /;

const isOfUseHere = (clause) =>
  !COMMAND.test(clause) && [...clause.matchAll(OPTION)].every(([, name]) => name in FIELDS || name === "budget");

// Advice that this page cannot follow is left out, clause by clause. A message is never left empty.
export function plain(text) {
  const useful = (whole) => {
    const [, body, end] = whole.match(/^(.*?)([.?!]?\s*)$/s);
    const clauses = body.split("; ").filter(isOfUseHere);
    return clauses.length ? clauses.join("; ") + end : "";
  };
  const kept = text.split(/(?<=[.?!]\s)|(?<=\n)/).map(useful).join("").trim() || text;
  return kept
    .replace(/\b([Pp])ass (?=--)/g, (_, letter) => (letter === "P" ? "Choose " : "choose "))
    .replace(OPTION, (_, name) => (name in FIELDS ? `“${FIELDS[name]}”` : name.replaceAll("-", " ")))
    .replaceAll("`", "");
}

const SHOWN = {
  budget: (value) => (typeof value === "number" ? `${+(value / 60).toFixed(2)} minutes` : `a budget of ${value}`),
  max_latency: (value) => `at most ${value}${typeof value === "number" ? " ms" : ""}`,
  max_params: (value) => `at most ${typeof value === "number" ? `${value / 1e6}M` : value} parameters`,
  max_size: (value) => `at most ${typeof value === "number" ? `${value / 1e6} MB` : value}`,
  race: (value) => value && "dropping clear losers",
  thumbnails: (value) => !value && "no pictures",
};

// The models come last, since their names are long and a row has one line.
export function settingsInWords({ models = [], ...settings }) {
  const each = ([name, value]) => (SHOWN[name] ? SHOWN[name](value) : `${name.replaceAll("_", " ")} ${value}`);
  const count = models.length && `${models.length} model${models.length > 1 ? "s" : ""}: ${models.join(", ")}`;
  return [...Object.entries(settings).map(each), count].filter(Boolean).join("; ");
}
