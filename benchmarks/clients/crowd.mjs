import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "squadsense";

const client = new Client({ url: process.env.SQUADSENSE_URL });
client.follow("node", () => {});
for (let step = 0; step < 10 * process.env.SECONDS; step++) {
  for (let squad = 0; squad < process.env.PLAYERS / 8; squad++) {
    const unit = (_, n) => ({ id: `${squad}-${n}`, x: 50.1 * squad, z: 0.31 * step - 4 * n, yaw: 0 });
    client.send({ match_id: "node", squad_id: squad, ts: step / 10, units: Array.from({ length: 8 }, unit) });
  }
  await sleep(100);
}
client.close();
