// The review as one file. The page holds its data: the review as JSON, and the playback gzipped, in base64.

import { byId } from "../dom.js";
import { PastMatch } from "../matches/match.js";
import { unpack } from "../matches/recording.js";

const { review, pictures, playback: packed } = JSON.parse(byId("data").textContent);
let unpacked;

/** Unpacking takes a moment, so it waits until someone wants the playback. */
function playback() {
  const gzipped = () => new Blob([Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0))]);
  return (unpacked ??= new Response(gzipped().stream().pipeThrough(new DecompressionStream("gzip")))
    .json()
    .then(({ units, ...rest }) => ({ ...rest, units: units.map(unpack) })));
}

async function window(round, start, end) {
  const { units, fire } = await playback();
  const within = (ts) => start <= ts && ts < end;
  const shorten = (unit) => ({ ...unit, track: unit.track.filter(([ts]) => within(ts)) });
  return {
    units: units.filter((unit) => unit.round === round).map(shorten),
    fire: fire.filter((shot) => within(shot.ts)),
  };
}

const match = new PastMatch({ review, pictures, spells: playback, window }, new AbortController().signal);
let visit = new AbortController();

function navigate() {
  visit.abort();
  visit = new AbortController();
  match.open(byId("page"), new URLSearchParams(location.hash.split("?")[1]), visit.signal);
}

addEventListener("hashchange", navigate);
navigate();
