import type { Alert, Combat, End, Fight, Formation, Position, Result, Squad, Style, Tactic, Tick } from "./schema.js";

export type * from "./schema.js";

/** What a game sends. */
export type Sent = Tick | Position | Result | Combat | End;
/** What it hears back. */
export type Heard = Formation | Tactic | Fight | Style | Alert;

export interface Options {
  url?: string;
  /** An API key on a server. In a browser, a token from `token()`. */
  key?: string;
  /** How events are read, such as `{ profile: "godot" }` or `{ axes: "x,-y", units_per_metre: "32" }`. */
  reading?: Record<string, string>;
  /** The coordinates of slots, headings and places in answers, in the same terms. */
  answersIn?: Record<string, string>;
  /** Given each rejection, warning, failure and drop. The default is `console.warn`. */
  onProblem?: (problem: string) => void;
  batchSize?: number;
  lingerMs?: number;
  timeoutMs?: number;
  /** Past this many unsent events, the oldest tick is dropped. */
  mostQueued?: number;
}

/** The gateway refused a request, or could not be reached, in which case `status` is 0. */
export class GatewayError extends Error {
  constructor(
    reason: string,
    readonly status = 0,
    readonly retryAfterS = 0,
  ) {
    super(reason);
  }
}

interface Queued {
  json: string;
  isTick: boolean;
  at: number;
}

interface Receipt {
  rejected: { index: number; reason: string }[];
  warnings?: string[];
}

const TYPES = new Set(["formation", "tactic", "fight", "style", "alert"]);
const REFUSED_FOR_GOOD = [400, 413, 422]; // sending these again would only hold up all that follows
const BATCH_BYTES = 2 ** 20;
const IDS_KEPT = 4000;
const POLL_S = 25;
const TICK_LIFETIME_MS = 10_000;

/** Sends a game's events in the background, and follows what comes of them. */
export class Client {
  readonly #options: Required<Options>;
  readonly #closing = new AbortController();
  readonly #warnings = new Set<string>();
  readonly #session = Math.random().toString(36).slice(2);
  #queue: Queued[] = [];
  #sending: Promise<void> | undefined;
  #blows = 0;
  #dropped = 0;

  constructor(options: Options = {}) {
    this.#options = {
      url: (options.url ?? "http://127.0.0.1:8080").replace(/\/$/, ""),
      key: options.key ?? "",
      reading: options.reading ?? {},
      answersIn: options.answersIn ?? {},
      onProblem: options.onProblem ?? ((problem) => console.warn(`squadsense: ${problem}`)),
      batchSize: options.batchSize ?? 500,
      lingerMs: options.lingerMs ?? 50,
      timeoutMs: options.timeoutMs ?? 10_000,
      mostQueued: options.mostQueued ?? 20_000,
    };
  }

  /** Queues a copy of the event, and returns at once. */
  send(event: Sent): void {
    const needsId = event.type === "combat" && event.event_id == null;
    const json = JSON.stringify(needsId ? { ...event, event_id: `${this.#session}-${++this.#blows}` } : event);
    const isTick = "units" in event || ("x" in event && !("score" in event));
    if (this.#queue.push({ json, isTick, at: performance.now() }) > this.#options.mostQueued) {
      const oldestTick = this.#queue.findIndex((queued) => queued.isTick);
      this.#queue.splice(oldestTick, 1); // with no tick, that is the last event
      this.#dropped++;
    }
    this.#sending ??= this.#sendQueued();
  }

  /** Waits until the queue has left. Gives false if the time ran out. */
  async flush(patienceMs = 10_000): Promise<boolean> {
    const until = performance.now() + patienceMs;
    while (this.#sending && performance.now() < until) await sleep(10);
    return !this.#sending && this.#queue.length === 0;
  }

  /** Gives the listener each of a match's events once, from the oldest kept. Returns a function that stops it. */
  follow(matchId: string, listener: (event: Heard) => void): () => void {
    const stopping = new AbortController();
    this.#follow(matchId, listener, AbortSignal.any([stopping.signal, this.#closing.signal]));
    return () => stopping.abort();
  }

  /** A match's live squads, with their slots. It is not retried, and throws `GatewayError`. */
  async squads(matchId: string): Promise<Squad[]> {
    return (await this.#request<{ squads: Squad[] }>(`${matchPath(matchId)}/squads`, this.#options.answersIn)).squads;
  }

  /** A token that reads one match. With a team it shows only that team, and is safe on a player's machine. */
  async token(matchId: string, team: string | null): Promise<string> {
    if (team === undefined) throw new TypeError("Name a team, or pass null for a token that shows every team.");
    const body = JSON.stringify({ match_id: matchId, team });
    return (await this.#request<{ token: string }>("/v1/tokens", {}, { body })).token;
  }

  /** Stops at once, so flush first. */
  close(): void {
    this.#closing.abort();
  }

  async #sendQueued(): Promise<void> {
    const { signal } = this.#closing;
    await sleep(this.#options.lingerMs, signal);
    for (let failures = 0; this.#queue.length > 0 && !signal.aborted; ) {
      const batch = this.#takeBatch();
      try {
        if (batch.length > 0) await this.#post(batch);
        failures = 0;
        if (this.#queue.length < this.#options.batchSize) await sleep(this.#options.lingerMs, signal);
      } catch (error) {
        if (!REFUSED_FOR_GOOD.includes((error as GatewayError).status)) this.#queue.unshift(...batch);
        await this.#backOff(error as GatewayError, ++failures, signal);
      }
    }
    this.#sending = undefined;
  }

  #takeBatch(): Queued[] {
    const staleAt = performance.now() - TICK_LIFETIME_MS;
    const fresh = this.#queue.filter((queued) => !queued.isTick || queued.at > staleAt);
    const dropped = this.#dropped + this.#queue.length - fresh.length;
    let count = 0;
    for (let bytes = 0; count < this.#options.batchSize && bytes < BATCH_BYTES; count++) {
      bytes += fresh[count]?.json.length ?? BATCH_BYTES;
    }
    [this.#queue, this.#dropped] = [fresh.slice(count), 0];
    if (dropped) this.#report(`${dropped} events were dropped, as stale ticks or from a full queue.`);
    return fresh.slice(0, count);
  }

  async #post(batch: Queued[]): Promise<void> {
    const body = `[${batch.map((queued) => queued.json)}]`;
    const receipt = await this.#request<Receipt>("/v1/events", this.#options.reading, { body });
    for (const { index, reason } of receipt.rejected) this.#report(`Rejected: ${reason} ${batch[index]?.json}`);
    for (const warning of receipt.warnings ?? []) {
      const kind = warning.replace(/[\d.]+/g, ""); // its figures differ from one request to the next
      if (!this.#warnings.has(kind)) this.#report(warning);
      this.#warnings.add(kind);
    }
  }

  async #follow(matchId: string, listener: (event: Heard) => void, signal: AbortSignal): Promise<void> {
    const seen = new Set<string>();
    for (let cursor = "", failures = 0; !signal.aborted; ) {
      try {
        const query = { ...this.#options.answersIn, cursor, wait: `${POLL_S}` };
        const path = `${matchPath(matchId)}/events`;
        const page = await this.#request<{ events: Heard[]; cursor: string }>(path, query, { signal, waitS: POLL_S });
        for (const event of page.events) {
          if (TYPES.has(event.type) && !seen.has(event.id)) queueMicrotask(() => listener(event));
          if (seen.add(event.id).size > IDS_KEPT) seen.delete(seen.values().next().value ?? "");
        }
        [cursor, failures] = [page.cursor, 0];
      } catch (error) {
        if ((error as GatewayError).status === 410) cursor = ""; // some events were trimmed away unread
        await this.#backOff(error as GatewayError, ++failures, signal);
      }
    }
  }

  async #request<T>(
    path: string,
    query: Record<string, string>,
    { body, signal = this.#closing.signal, waitS = 0 }: { body?: string; signal?: AbortSignal; waitS?: number } = {},
  ): Promise<T> {
    const { url, key, timeoutMs } = this.#options;
    const isToken = key.startsWith("sst."); // in the query, it needs no preflight from another site's page
    const headers: Record<string, string> = key && !isToken ? { Authorization: `Bearer ${key}` } : {};
    const search = new URLSearchParams(isToken ? { ...query, token: key } : query);
    const aborting = new AbortController();
    const abort = () => aborting.abort(new Error("no answer in time"));
    const timer = setTimeout(abort, timeoutMs + 1000 * waitS);
    signal.addEventListener("abort", abort);
    try {
      const post = body ? { method: "POST", body, headers: { ...headers, "Content-Type": "application/json" } } : {};
      const response = await fetch(`${url}${path}?${search}`, { headers, signal: aborting.signal, ...post });
      const answer = await response.json().catch(() => undefined); // it may be a proxy's page
      if (response.ok && answer) return answer;
      const reason = answer?.reason ?? `The answer, ${response.status}, is not the gateway's.`;
      throw new GatewayError(reason, response.status, Number(response.headers.get("Retry-After")) || 0);
    } catch (error) {
      throw error instanceof GatewayError ? error : new GatewayError(`Cannot reach the gateway (${error}).`);
    } finally {
      clearTimeout(timer);
      signal.removeEventListener("abort", abort);
    }
  }

  /** Doubles up to 5 s, with jitter so that a fleet of servers does not come back all at once. */
  async #backOff(error: GatewayError, failures: number, signal: AbortSignal): Promise<void> {
    if (signal.aborted) return;
    this.#report(error.message);
    const seconds = (0.5 + Math.random() / 2) * Math.min(5, 0.1 * 2 ** failures);
    await sleep(1000 * Math.max(seconds, error.retryAfterS ?? 0), signal);
  }

  /** The game's code runs apart, so that an error in it does not stop the client. */
  #report(problem: string): void {
    queueMicrotask(() => this.#options.onProblem(problem));
  }
}

function matchPath(matchId: string): string {
  return `/v1/matches/${encodeURIComponent(matchId)}`;
}

function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, ms);
    signal?.addEventListener("abort", wake);
  });
}
