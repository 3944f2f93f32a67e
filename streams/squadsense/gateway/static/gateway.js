// Asking the gateway again and again, and saying so when it does not answer.

import { byId, withoutNulls } from "./dom.js";

const TIMEOUT_MS = 15_000;
const SILENCE_MS = 2500;
const RETRY_MS = 2000;

// Without the address's user and password, which fetch refuses; with its path, which a proxy may have added.
const ROOT = location.origin + location.pathname;

export class Refusal extends Error {
  constructor(reason, status) {
    super(reason);
    this.status = status;
  }
}

export const urlOf = (path, query = {}) => new URL(`${path}?${withoutNulls(query)}`, ROOT);

/** The JSON at a path. Once the signal has aborted this throws, so a late answer never reaches another view. */
export async function get(path, query, signal) {
  const answer = ask(urlOf(path, query), { cache: "no-store" });
  await Promise.allSettled([answer]);
  signal.throwIfAborted();
  return answer;
}

/** A key takes the place of the one that the reader signed in with. */
export function send(method, path, content, key) {
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  return ask(new URL(path, ROOT), { method, body: JSON.stringify(content), headers });
}

let pictures;

/** The maps' backgrounds. They are asked for once, unless that fails. */
export async function mapPictures(signal) {
  const withUrl = (picture) => ({ ...picture, url: urlOf("dashboard/map", { name: picture.name }) });
  return (pictures ??= (await get("dashboard/maps", {}, signal)).map(withUrl));
}

let answers = 0;
let isSilent = false;

/** One request may be slow for a reason of its own, so the gateway is silent only if no other is answered either. */
async function ask(url, options) {
  const answersBefore = answers;
  const watchdog = setTimeout(() => answers === answersBefore && ((isSilent = true), showConnection()), SILENCE_MS);
  let response, body;
  try {
    response = await fetch(url, { ...options, signal: AbortSignal.timeout(TIMEOUT_MS) });
    body = response.status === 204 ? null : await response.json();
    answers++;
  } catch {
    throw new Refusal("The gateway does not answer.");
  } finally {
    clearTimeout(watchdog);
    isSilent = false;
  }
  if (!response.ok) throw new Refusal(body.reason ?? `The gateway answered ${response.status}.`, response.status);
  return body;
}

/** Run a task now, and again `everyMs` after each run, until the signal aborts. A hidden tab asks for nothing. */
export async function poll(everyMs, signal, task) {
  while (await inSight(signal)) {
    try {
      await task();
      refusals.delete(task);
    } catch (error) {
      if (signal.aborted) break;
      if (error instanceof Refusal) refusals.set(task, error);
      else reportError(error);
    }
    showConnection();
    await new Promise((wake) => setTimeout(wake, refusals.has(task) ? RETRY_MS : everyMs));
  }
  refusals.delete(task);
}

async function inSight(signal) {
  while (document.hidden) {
    await new Promise((wake) => document.addEventListener("visibilitychange", wake, { once: true }));
  }
  return !signal.aborted;
}

const refusals = new Map();

function showConnection() {
  const [refusal] = refusals.values();
  const problem = refusal?.message ?? (isSilent && "No answer is coming from the gateway.");
  const state = !problem ? "Connected" : !refusal ? "Waiting" : refusal.status ? "Interrupted" : "Disconnected";
  const outage = problem ? `${problem} What you see may be out of date. Trying again…` : "";
  // A screen reader speaks each time these are written.
  if (byId("connection").textContent !== state) byId("connection").textContent = state;
  if (byId("outage").textContent !== outage) byId("outage").textContent = outage;
  byId("outage").hidden = !problem;
  document.body.dataset.connection = problem ? "disconnected" : "connected";
}
