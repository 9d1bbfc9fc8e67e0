// Shows a work's pod logs, which arrive as lines of JSON. Their text only ever becomes text nodes.

const TAIL_LINES = 200;
const MOST_LINES = 5000;
/** Three missed heartbeats. */
const SILENCE = 45000;
/** Colours and cursor movements, which mean nothing outside a terminal. */
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;

let reading;
let occasion;

class View {
  constructor(section) {
    this.box = section.querySelector(".log");
    this.choices = section.querySelector("select");
    this.sources = [];
    this.lines = 0;
    this.box.replaceChildren();
    this.waiting = this.add("remark", "Asking the cluster…");
  }

  add(look, text) {
    this.waiting?.remove();
    const line = document.createElement("p");
    line.className = look;
    line.textContent = text;
    this.box.append(line);
    if (this.box.childElementCount > MOST_LINES) this.box.firstChild.remove();
    return line;
  }

  start(sources) {
    this.sources = sources.map(({ pod, container }) => `${pod}/${container}`);
    const known = [...this.choices.options].map((option) => option.value);
    const added = this.sources.filter((source) => !known.includes(source));
    this.choices.append(...added.map((source) => new Option(source, source)));
  }

  line({ source, text, partial }) {
    if (source !== this.source) this.add("source", this.sources[source] ?? "");
    else if (this.unfinished) text = `… ${text}`;
    this.add("", text.replace(TERMINAL_CODES, ""));
    [this.source, this.unfinished] = [source, partial];
    this.lines += 1;
  }

  take(record) {
    if (record.type === "start") this.start(record.sources);
    if (record.type === "line") this.line(record);
    if (record.type === "notice") this.add("remark", record.message);
    if (record.type === "failure") this.add("fault", record.message);
    if (record.type === "end") this.hasEnded = true;
  }

  /** Stays at the end, unless the reader has scrolled away from it. */
  following(change) {
    const { scrollHeight, scrollTop, clientHeight } = this.box;
    change();
    if (scrollHeight - scrollTop - clientHeight < 40) this.box.scrollTop = this.box.scrollHeight;
  }
}

async function stream(url, view, controller) {
  const giveUp = () => controller.abort(new Error("the hub is silent"));
  let watchdog = setTimeout(giveUp, SILENCE);
  try {
    const answer = await fetch(url, { signal: controller.signal });
    if (!answer.ok) {
      const status = await answer.json().catch(() => ({}));
      throw new Error(status.message ?? `the hub answered ${answer.status}`);
    }
    const reader = answer.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (let chunk; !(chunk = await reader.read()).done; ) {
      controller.signal.throwIfAborted();
      clearTimeout(watchdog);
      watchdog = setTimeout(giveUp, SILENCE);
      const records = (rest + chunk.value).split("\n");
      rest = records.pop();
      view.following(() => records.forEach((record) => view.take(JSON.parse(record))));
    }
  } finally {
    clearTimeout(watchdog);
  }
}

async function read(section) {
  reading?.abort();
  const controller = (reading = new AbortController());
  const { source, previous, follow } = section.querySelector("form").elements;
  const query = new URLSearchParams({ tailLines: TAIL_LINES });
  if (source.value) {
    const [pod, container] = source.value.split("/");
    query.set("pod", pod);
    query.set("container", container);
  }
  for (const box of [previous, follow]) if (box.checked) query.set(box.name, true);
  const view = new View(section);
  let [look, ending] = ["remark", `Read at ${new Date().toLocaleTimeString()}.`];
  try {
    await stream(`${section.dataset.source}?${query}`, view, controller);
    if (!view.hasEnded) throw new Error("it was cut off");
    if (follow.checked) ending = "Every container has ended.";
    if (view.lines === 0) ending = `No output. ${ending}`;
  } catch (error) {
    [look, ending] = ["fault", `Cannot read the log: ${error.message}`];
  }
  if (reading === controller) view.following(() => view.add(look, ending));
}

/** An unhealthy work's log is read unasked, and again when its trouble changes. */
function readIfDue() {
  const section = document.getElementById("logs");
  if (!section) reading?.abort();
  const isNew = occasion !== section?.dataset.occasion;
  occasion = section?.dataset.occasion;
  if (isNew && section && "eager" in section.dataset) read(section);
}

for (const type of ["change", "submit"]) {
  document.addEventListener(type, (event) => {
    const section = event.target.closest("#logs");
    if (!section) return;
    event.preventDefault();
    read(section);
  });
}
document.addEventListener("refreshed", readIfDue);
readIfDue();
