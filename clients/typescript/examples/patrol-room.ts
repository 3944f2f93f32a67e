// A Colyseus room whose bots are steered into a wedge. Its players are blue, and learn nothing of red.
import { type Client as Player, Room } from "@colyseus/core";
import { Client, type Squad } from "squadsense";

interface Bot {
  id: string;
  team: string;
  x: number;
  z: number;
}

const MARCH_M_S = 2;
const CLOSE_GAP_IN_S = 2;

export class PatrolRoom extends Room {
  squadsense = new Client({ url: process.env.SQUADSENSE_URL, key: process.env.SQUADSENSE_KEY });
  bots: Bot[] = [
    ...[0, -4, 4, -8, 20].map((x, n) => ({ id: `blue${n}`, team: "blue", x, z: -4 * Math.ceil(n / 2) })),
    ...[0, 1, 2].map((n) => ({ id: `red${n}`, team: "red", x: 4 * n, z: 60 })),
  ];
  squads: Squad[] = [];
  ts = 0;

  onCreate() {
    this.setSimulationInterval((ms) => this.step(ms / 1000), 100);
    this.clock.setInterval(async () => {
      this.squads = await this.squadsense.squads(this.roomId).catch(() => []);
    }, 250);
    this.squadsense.follow(this.roomId, (event) => {
      if (event.type === "formation" && event.team === "blue") this.broadcast("formation", event);
      if (event.type === "fight" && event.phase === "began") this.broadcast("contact"); // the event names the enemy
    });
    this.onMessage("kill", (_, { attacker, victim }: { attacker: string; victim: string }) => {
      this.squadsense.send({ type: "combat", kind: "kill", match_id: this.roomId, ts: this.ts, attacker, victim });
      this.bots = this.bots.filter((bot) => bot.id !== victim);
    });
  }

  async onJoin(player: Player) {
    player.send("token", await this.squadsense.token(this.roomId, "blue")); // it reads only the player's own team
  }

  step(seconds: number) {
    this.ts += seconds;
    for (const team of ["blue", "red"]) {
      const bots = this.bots.filter((bot) => bot.team === team);
      for (const bot of team === "blue" ? bots : []) {
        const gap = this.gapToSlot(bot);
        bot.x += (gap.x / CLOSE_GAP_IN_S) * seconds;
        bot.z += (gap.z / CLOSE_GAP_IN_S + MARCH_M_S) * seconds;
      }
      const units = bots.map(({ id, x, z }) => ({ id, x, z, yaw: team === "blue" ? 0 : 180 }));
      const order = team === "blue" ? "wedge" : null;
      this.squadsense.send({ match_id: this.roomId, team, squad_id: "alpha", ts: this.ts, order, units });
    }
  }

  /** The view is a little old, so this is the gap within it, and not the way to the slot's old place. */
  gapToSlot(bot: Bot) {
    const squad = this.squads.find(({ team }) => team === bot.team);
    const [unit, slot] = [squad?.units, squad?.slots].map((places) => places?.find(({ id }) => id === bot.id));
    return unit && slot ? { x: slot.x - unit.x, z: slot.z - unit.z } : { x: 0, z: 0 };
  }

  async onDispose() {
    this.squadsense.send({ type: "end", match_id: this.roomId });
    await this.squadsense.flush();
    this.squadsense.close();
  }
}
