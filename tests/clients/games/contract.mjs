import { Client } from "squadsense";

const match_id = "m/1 é";
const onProblem = (problem) => console.log(`problem ${problem}`);
const { SQUADSENSE_URL: url, SQUADSENSE_KEY: key } = process.env;
const client = new Client({ url, key, onProblem, timeoutMs: 2000, batchSize: 50, mostQueued: 200 });

client.send({ match_id, type: "combat", kind: "kill", ts: 0 });
for (const score of [3000.5, -1]) client.send({ match_id, player_id: "p7", ts: 0, score });
for (let ts = -400; ts < 0; ts++) client.send({ match_id, ts, units: [] });
const frames = setInterval(() => client.send({ match_id, ts: performance.now() / 1000, units: [] }), 100);
setTimeout(() => process.exit(1), 60_000).unref();
client.follow(match_id, (event) => {
  console.log(`heard ${event.id}`);
  if (event.id !== "last") return;
  clearInterval(frames);
  client.close(); // and then nothing may keep the process alive
});
