// The server filters and counts, so the page holds only the rows that it shows, however many calls there are.
const CALL_ROWS = 100, ALERT_ROWS = 30, SPEAKER_ROWS = 50;
const MOST_RECORDED_SECONDS = 120;
const CHART = { width: 132, height: 32, seconds: 30, llr: 15 };

const $ = (id) => document.getElementById(id);
const signed = (llr) => (llr === null ? "" : `${llr < 0 ? "−" : "+"}${Math.abs(llr).toFixed(1)}`);
const percent = (rate) => `${(100 * rate).toFixed(2)} %`;
const clock = (time) => new Date(1000 * time).toLocaleTimeString();
const verdict = (result) => (result.reason ? `${result.decision}: ${result.reason}` : result.decision);
const listed = (match) => `on ${match.watchlist} as ${match.name}`;
const speakerPath = (name) => `v1/speakers/${encodeURIComponent(name)}`;

// Strings become text nodes, so names and ids are never read as markup.
function make(tag, attributes, ...children) {
  const drawn = ["svg", "line", "polyline", "circle"].includes(tag);
  const element = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// Rebuilds only the rows that changed, which keeps the focus and any selected text.
function fill(list, items, draw) {
  const old = new Map([...list.children].map((row) => [row.state, row]));
  const rows = items.map((item) => {
    const state = JSON.stringify(item);
    const row = old.get(state) ?? Object.assign(draw(item), { state });
    old.delete(state);
    return row;
  });
  const kept = new Set(rows);
  for (const row of [...list.children]) if (!kept.has(row)) row.remove();
  rows.forEach((row, place) => list.children[place] === row || list.insertBefore(row, list.children[place] ?? null));
}

async function api(path, options) {
  const response = await fetch(new URL(path, location.origin + location.pathname), options);
  if (response.status === 204) return null;
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

// The browser asks for the token as a password, and sends it. The page shows only what its roles allow.
let may = new Set();
async function showToken() {
  const token = await api("v1/token");
  may = new Set(token.may);
  $("token").textContent = token.name ? `${token.name}: ${token.roles.join(", ")}` : "";
  for (const part of document.querySelectorAll("[data-needs]")) {
    part.hidden = !part.dataset.needs.split(",").some((request) => may.has(request));
  }
}

function chart(call) {
  const { width, height } = CHART;
  const point = ([seconds, llr]) => [
    3 + (width - 6) * Math.sqrt(Math.min(seconds / CHART.seconds, 1)),
    height / 2 - (height / 2 - 3) * Math.tanh(llr / CHART.llr),
  ];
  const points = [[0, 0], ...call.trail].map(point);
  const [cx, cy] = points.at(-1);
  const label = call.trail.map(([seconds, llr]) => `${signed(llr)} at ${seconds} s`).join(", ") || "no evidence yet";
  return make("svg", { width, height, class: call.decision, role: "img", "aria-label": label },
    make("line", { x1: 0, x2: width, y1: height / 2, y2: height / 2 }),
    ...(call.trail.length ? [make("polyline", { points: points.join(" ") }), make("circle", { cx, cy, r: 3 })] : []));
}

function callRow(call) {
  const warnings = [...call.matches.map(listed), ...(call.claim_error ? [call.claim_error] : [])].join("; ");
  const alerted = call.matches.length || call.reason === "voice changed";
  return make("tr", { class: `${call.state} ${alerted ? "alerted" : ""}` },
    make("td", { title: call.id }, call.id, make("small", {}, `${call.state}, ${call.source}, ${clock(call.started)}`)),
    make("td", { title: call.speaker ?? "" }, call.speaker ?? "", make("small", {}, call.text)),
    make("td", { class: "number" }, `${call.speech_seconds.toFixed(0)} s`),
    make("td", {}, chart(call)),
    make("td", { class: "number" }, signed(call.llr)),
    make("td", { class: call.decision, title: warnings }, call.decision,
      make("small", {}, call.reason ?? ""), make("small", { class: "warning" }, warnings)));
}

let callsAsked = 0;
async function showCalls(evenIfFrozen = false) {
  const query = new URLSearchParams($("filter").value), asked = ++callsAsked;
  query.set("search", $("search").value.trim());
  query.set("limit", CALL_ROWS);
  const { calls, more, live } = await api(`v1/calls?${query}`);
  if (asked !== callsAsked) return;
  const counts = { ...live, live: live.accept + live.reject + live.undecided };
  for (const [name, count] of Object.entries(counts)) $(`count-${name}`).textContent = count.toLocaleString();
  if ($("freeze").checked && !evenIfFrozen) return;
  fill($("calls"), calls, callRow);
  $("calls-note").textContent = more ? `The newest ${CALL_ROWS}. Search or filter for the others.`
    : calls.length ? "" : "No calls. Try: spkstream call NAME AUDIO";
}

async function showAlerts() {
  const { alerts } = await api(`v1/alerts?limit=${ALERT_ROWS}`);
  fill($("alerts"), alerts, (alert) => make("li", {},
    make("div", {}, alert.kind === "watchlist"
      ? `Caller matches ${alert.speaker} on ${alert.watchlist} (${signed(alert.llr)})`
      : alert.kind === "attempts" ? `Too many failed attempts on ${alert.speaker}`
      : `Accept of ${alert.speaker} withdrawn: ${alert.reason}`),
    make("div", { class: "note", title: alert.id }, `${clock(alert.time)}, call ${alert.id}`)));
}

let lastCpu = new Map();
async function showWorkers() {
  const { workers } = await api("v1/workers"), now = performance.now() / 1000;
  const loads = workers.map(({ host, pid, ready, refusal, calls, cpu_seconds }) => {
    const [then, used] = lastCpu.get(`${host} ${pid}`) ?? [-Infinity, 0];
    return { host, pid, ready, refusal, calls, load: Math.min(Math.round(100 * (cpu_seconds - used) / (now - then)), 100) };
  });
  lastCpu = new Map(workers.filter((w) => w.ready).map((w) => [`${w.host} ${w.pid}`, [now, w.cpu_seconds]]));
  fill($("workers"), loads, ({ host, pid, ready, refusal, calls, load }) => make("li", {},
    make("span", { title: host }, `pid ${pid}`),
    make("meter", { max: 100, low: 70, high: 90, optimum: 0, value: load, "aria-label": "CPU" }),
    make("span", { class: "note" }, ready ? `${load} % CPU, ${calls.toLocaleString()} calls` : refusal ?? "starting")));
}

async function showSelfCheck() {
  const { rate, trials, target } = await api("v1/self-check");
  $("self-check").textContent = rate === null ? `False accepts: not measured yet; target ${percent(target)}.`
    : `False accepts: ${percent(rate)} of ${trials.toLocaleString()} trials; target ${percent(target)}.`;
}

const pages = []; // The last name of each page of speakers before this one.
async function showSpeakers() {
  const query = new URLSearchParams({ limit: SPEAKER_ROWS, ...(pages.length ? { after: pages.at(-1) } : {}) });
  const { speakers, more } = await api(`v1/speakers?${query}`);
  $("previous").disabled = !pages.length;
  $("next").disabled = !more;
  $("next").onclick = () => pages.push(speakers.at(-1).name) && showSpeakers();
  fill($("speakers"), speakers, ({ name, watchlists, speech_seconds }) => {
    const erase = make("button", { "aria-label": `Erase ${name}` }, "Erase");
    erase.hidden = !may.has("DELETE /v1/speakers/{name}");
    erase.onclick = () => confirm(`Erase ${name} for good?`) && act(async () => {
      await api(speakerPath(name), { method: "DELETE" });
      return [`Erased ${name}.`];
    });
    return make("li", {},
      make("span", { class: "grow", title: name }, name),
      ...watchlists.map((list) => make("span", { class: "tag" }, list)),
      make("span", { class: "note" }, `${speech_seconds.toFixed(0)} s`), erase);
  });
}

function say(text, kind = "") {
  Object.assign($("outcome"), { textContent: text, className: kind });
}

async function act(job) {
  const buttons = [$("enroll"), $("verify")];
  for (const button of buttons) button.disabled = true;
  say("Working…");
  try {
    say(...(await job()));
    if (may.has("GET /v1/speakers")) await showSpeakers();
  } catch (error) {
    say(error.message, "reject");
  }
  for (const button of buttons) button.disabled = false;
}

let recording = null, stopRecording = null;
async function record() {
  if (!navigator.mediaDevices) throw new Error("A browser offers its microphone only to localhost or over HTTPS.");
  // The browser's clean-up would change the voice.
  const audio = { channelCount: 1, echoCancellation: false, noiseSuppression: false, autoGainControl: false };
  const microphone = await navigator.mediaDevices.getUserMedia({ audio });
  const context = new AudioContext(), mono = new MediaStreamAudioDestinationNode(context, { channelCount: 1 });
  context.createMediaStreamSource(microphone).connect(mono);
  const recorder = new MediaRecorder(mono.stream), started = performance.now();
  const seconds = () => Math.floor((performance.now() - started) / 1000);
  const timer = setInterval(() => {
    $("recorded").textContent = `Recording, ${seconds()} s`;
    if (seconds() >= MOST_RECORDED_SECONDS) stopRecording();
  }, 200);
  const done = new Promise((resolve) => {
    recorder.ondataavailable = ({ data }) => {
      clearInterval(timer);
      for (const track of microphone.getTracks()) track.stop();
      context.close();
      [recording, stopRecording, $("file").value] = [data, null, ""];
      [$("record").textContent, $("recorded").textContent] = ["Record", `${seconds()} s recorded`];
      resolve();
    };
  });
  stopRecording = () => (recorder.state === "recording" && recorder.stop(), done);
  recorder.start();
  $("record").textContent = "Stop";
}

async function upload(action, options = {}) {
  await stopRecording?.();
  const name = $("name").value.trim(), audio = recording ?? $("file").files[0], body = new FormData();
  if (!name) throw new Error("Give the speaker's name.");
  if (!audio) throw new Error("Choose a file, or record.");
  body.append("audio", audio, audio.name ?? "microphone");
  const given = Object.entries({ channel: recording ? "" : $("channel").value, ...options }).filter(([, value]) => value);
  return api(`${speakerPath(name)}${action}?${new URLSearchParams(given)}`, { method: "POST", body });
}

$("enroll").onclick = () => act(async () => {
  const options = { watchlist: $("watchlist").value.trim(), [$("basis").value]: $("consent").value.trim() };
  const { name, speech_seconds, warnings } = await upload("", options);
  $("consent").value = ""; // It must not pass to the next person.
  return [[`Enrolled ${name}: ${speech_seconds.toFixed(1)} s of speech in all`, ...warnings].join("; ") + "."];
});
$("verify").onclick = () => act(async () => {
  const result = await upload("/verify"), llr = result.llr === null ? "" : `llr ${signed(result.llr)}, `;
  const summary = `${verdict(result)} (${llr}${result.speech_seconds.toFixed(1)} s of speech)`;
  return [[summary, ...result.matches.map(listed)].join("; "), result.decision];
});
$("record").onclick = async () => {
  $("record").disabled = true;
  await (stopRecording ?? record)().catch((error) => say(error.message, "reject"));
  $("record").disabled = false;
};
$("file").onchange = () => ([recording, $("recorded").textContent] = [null, ""]);
$("previous").onclick = () => pages.pop() && showSpeakers();
$("search").oninput = $("filter").onchange = () => showCalls(true);

const troubles = new Map();
async function repeat(show, seconds, request) {
  for (;;) {
    try {
      if (!document.hidden && (!request || may.has(request))) await show();
      troubles.delete(show);
    } catch (error) {
      troubles.set(show, error instanceof TypeError ? "The server does not answer. This view is out of date." : error.message);
    }
    $("trouble").textContent = [...new Set(troubles.values())].join(" ");
    await new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
  }
}

await showToken().catch(() => {}); // The next try tells of a failure.
repeat(showToken, 5);
repeat(showCalls, 0.5, "GET /v1/calls");
repeat(showAlerts, 1, "GET /v1/alerts");
repeat(showWorkers, 2, "GET /v1/workers");
repeat(showSpeakers, 5, "GET /v1/speakers");
repeat(showSelfCheck, 10, "GET /v1/self-check");
