// Asking the gateway again and again, and saying so when it does not answer.

import { byId, withoutNulls } from "./dom.js";

const TIMEOUT_MS = 15_000;
const RETRY_MS = 2000;

// Without the address's user and password, which fetch refuses; with its path, which a proxy may have added.
const ROOT = location.origin + location.pathname;

export class Refusal extends Error {
  constructor(reason, status) {
    super(reason);
    this.status = status;
  }
}

/** The JSON at a path. Once the signal has aborted this throws, so a late answer never reaches another view. */
export async function get(path, query, signal) {
  const answer = ask(`${path}?${withoutNulls(query)}`, { cache: "no-store" });
  await Promise.allSettled([answer]);
  signal.throwIfAborted();
  return answer;
}

/** A key takes the place of the one that the reader signed in with. */
export function post(path, content, key) {
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  return ask(path, { method: "POST", body: JSON.stringify(content), headers });
}

async function ask(path, options) {
  let response, body;
  try {
    response = await fetch(new URL(path, ROOT), { ...options, signal: AbortSignal.timeout(TIMEOUT_MS) });
    body = await response.json();
  } catch {
    throw new Refusal("The gateway does not answer.");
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
  const state = refusal ? "Disconnected" : "Connected";
  const outage = refusal ? `${refusal.message} What you see may be out of date. Trying again…` : "";
  // A screen reader speaks each time these are written.
  if (byId("connection").textContent !== state) byId("connection").textContent = state;
  if (byId("outage").textContent !== outage) byId("outage").textContent = outage;
  byId("outage").hidden = !refusal;
  document.body.dataset.connection = state.toLowerCase();
}
