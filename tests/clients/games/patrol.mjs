// Serves the example room, and joins it as a player would.
import { Server } from "@colyseus/core";
import { Client as Player } from "@colyseus/sdk";
import { WebSocketTransport } from "@colyseus/ws-transport";
import { Client } from "squadsense";
import { PatrolRoom } from "./node_modules/squadsense/dist/examples/patrol-room.js";

setTimeout(() => process.exit(1), 100_000);
console.warn = (problem) => console.log(`problem ${problem}`);
const transport = new WebSocketTransport();
const server = new Server({ transport, greet: false });
server.define("patrol", PatrolRoom);
await server.listen(0, "127.0.0.1");

const room = await new Player(`ws://127.0.0.1:${transport.server.address().port}`).joinOrCreate("patrol");
let label;
room.onMessage("*", (type) => console.log(`problem a player was sent ${type}`));
room.onMessage("formation", (event) => {
  if (event.team !== "blue") console.log("problem a player was sent the enemy's formation");
  label = event.label;
  console.log(`label ${label} ${Math.round(event.heading?.z ?? 0)}`);
});
room.onMessage("contact", () => {
  console.log("fight");
  process.exit(0);
});

const key = await new Promise((resolve) => room.onMessage("token", resolve));
const game = new Client({ url: process.env.SQUADSENSE_URL, key: process.env.SQUADSENSE_KEY });
if (await game.token(room.roomId, undefined).catch(() => null)) console.log("problem a player with no team sees both");
const overlay = new Client({ url: process.env.SQUADSENSE_URL, key });
for (let widestGap = 0, gap = 9; !(label === "wedge" && widestGap > 3 && gap < 1); ) {
  await new Promise((resolve) => setTimeout(resolve, 100));
  const [squad, ...others] = await overlay.squads(room.roomId);
  if (others.length > 0) console.log("problem the token shows the enemy");
  gap = Math.max(0, ...(squad?.slots ?? []).map((slot) => slot.off_m));
  widestGap = Math.max(widestGap, gap);
}
console.log("steered");
room.send("kill", { attacker: "blue0", victim: "red0" });
