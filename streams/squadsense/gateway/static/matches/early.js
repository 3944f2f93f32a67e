// Asks for the review that the address names, so that the gateway works it out while the rest of the page loads.

import { get } from "../gateway.js";

const ask = (id) => get("dashboard/review", { match_id: id }, new AbortController().signal);

const [view, query] = location.hash.split("?");
const named = view === "#matches" ? new URLSearchParams(query).get("match") : null;
let asked = named === null ? null : ask(named);
asked?.catch(() => {}); // whoever takes it meets the failure

export async function fetchReview(id, signal) {
  const answer = (id === named && asked) || ask(id);
  asked = null;
  return answer.finally(() => signal.throwIfAborted());
}
