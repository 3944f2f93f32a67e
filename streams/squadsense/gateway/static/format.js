// Numbers and times in words.

export const percent = (share) => `${Math.round(100 * share)}%`;

const [WHOLE, TENTHS] = [0, 1].map((digits) => new Intl.NumberFormat("en", { maximumFractionDigits: digits }));

export const figure = (value) => (value < 10 ? TENTHS : WHOLE).format(value);

export const counted = (count, one, many = `${one}s`) => `${figure(count)} ${count === 1 ? one : many}`;

/** A difference in log score, as the change in the score itself. */
export function gain(logDifference) {
  const change = Math.round(100 * Math.expm1(logDifference));
  return `${change < 0 ? "−" : "+"}${Math.abs(change)}%`;
}

export function duration(seconds) {
  const whole = Math.floor(Math.abs(seconds));
  return `${seconds < 0 ? "−" : ""}${Math.floor(whole / 60)}:${String(whole % 60).padStart(2, "0")}`;
}

/** The seconds in "1:23", "1:23.5" or "83", or else NaN. */
export function parseDuration(text) {
  const [, minutes = 0, seconds] = text.trim().match(/^(?:(\d+):(?=[0-5]\d))?(\d+(?:\.\d+)?)$/) ?? [];
  return 60 * minutes + Number(seconds);
}

/** A name without its middle, since long ones often differ only at the end. */
export function shortened(name, most = 22) {
  const letters = [...name];
  return letters.length > most ? `${letters.slice(0, most - 9).join("")}…${letters.slice(-8).join("")}` : name;
}

export const sum = (items, amount) => items.reduce((total, item) => total + amount(item), 0);

const DATE = { year: "numeric", month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };

/** A game's `ts` is match time or Unix time. No match lasts the three years that tell them apart. */
export const moment = (ts) => (ts < 1e8 ? duration(ts) : new Date(1000 * ts).toLocaleString("en", DATE));
