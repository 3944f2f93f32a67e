// Made by scripts/types.mjs from the gateway's schemas.

/** Where a squad's units stand. `order` is the formation that it was told to take. */
export interface Tick {
  type?: "tick";
  match_id: string | number;
  squad_id?: string | number | null;
  team?: string | number | null;
  round?: string | number | null;
  ts: number;
  order?: string | Order | null;
  mirrored?: boolean;
  expect_combat?: boolean;
  label?: string | null;
  tactic?: string | null;
  phase?: string | null;
  units: Array<Unit>;
}

/** A formation to take, and how to stand in it. The squad decides whatever is left out. */
export interface Order {
  formation: string;
  spacing?: number | null;
  ranks?: number | null;
  facing?: number | null;
  leader?: string | null;
}

/** One member of a squad. `x` and `z` are on the ground, and `y` is height. */
export interface Unit {
  id: string | number;
  x: number;
  z: number;
  y?: number | null;
  yaw?: number | null;
  vehicle?: string | number | boolean | null;
  alive?: boolean;
  name?: string | null;
  ai?: boolean;
}

/** Where one player stands. A squad's positions are assembled into ticks. */
export interface Position {
  type?: "position";
  match_id: string | number;
  squad_id?: string | number | null;
  team?: string | number | null;
  round?: string | number | null;
  ts: number;
  order?: string | Order | null;
  mirrored?: boolean;
  expect_combat?: boolean;
  label?: string | null;
  tactic?: string | null;
  phase?: string | null;
  player_id: string | number;
  x: number;
  z: number;
  y?: number | null;
  yaw?: number | null;
  vehicle?: string | number | boolean | null;
  alive?: boolean;
  name?: string | null;
  ai?: boolean;
}

/** How one player did in one match. `rank` is a progression level, not a finishing place. */
export interface Result {
  type?: "result";
  match_id: string | number;
  player_id: string | number;
  ts: number;
  score: number;
  rank?: number | null;
  roles?: Array<string>;
  mode?: string | null;
  map?: string | null;
  duration_s?: number | null;
  name?: string | null;
  [extra: string]: unknown;
}

/** A shot, a hit or a kill. `impact` is where a shot landed, as x and z. Events with one `event_id` count once. */
export interface Combat {
  type: "combat";
  kind: "hit" | "kill" | "shot";
  match_id: string | number;
  round?: string | number | null;
  ts: number;
  attacker?: string | number | null;
  victim?: string | number | null;
  impact?: [number, number] | null;
  event_id?: string | number | null;
  weapon?: string | null;
}

/** The end of a round if it names one, and otherwise of the match. `winner` is a team. */
export interface End {
  type: "end";
  match_id: string | number;
  round?: string | number | null;
  winner?: string | number | null;
}

/** A squad's label changed, or it got its first. The label describes its `members` who are not `detached`. */
export interface Formation {
  type: "formation";
  id: string;
  match_id: string;
  round: string | null;
  team: string | null;
  squad_id: string;
  ts: number;
  label: string;
  confidence: number;
  previous: string | null;
  model_version: string;
  members: Array<string>;
  detached: Array<string>;
  heading: Heading | null;
  fit: number | null;
  slots: Array<Slot>;
  ranks: number | null;
  files: number | null;
  moving: boolean;
  gone: "wiped_out" | "merged" | "scattered" | null;
  from: Array<string>;
  into: string | null;
}

/** A unit vector on the ground. */
export interface Heading {
  x: number;
  z: number;
}

/** Where one member of a squad should stand. */
export interface Slot {
  id: string;
  x: number;
  z: number;
  off_m: number;
  out: boolean;
}

/** A squad's tactic, or its phase, changed. This gives the enemy away, so keep it from players' clients. */
export interface Tactic {
  type: "tactic";
  id: string;
  match_id: string;
  round: string | null;
  team: string | null;
  squad_id: string;
  ts: number;
  label: string;
  phase: string | null;
  confidence: number;
  previous: string;
  against: Target | null;
  evidence: Record<string, number>;
  model_version: string;
  members: Array<string>;
  at: Place | null;
}

export interface Target {
  team: string | null;
  squad_id: string;
}

/** A point on the ground, in metres. */
export interface Place {
  x: number;
  z: number;
}

/** Two enemy squads will probably fight, have begun to, or have stopped. Keep it from players' clients. */
export interface Fight {
  type: "fight";
  id: string;
  fight_id: string;
  match_id: string;
  round: string | null;
  ts: number;
  phase: "likely" | "began" | "ended";
  probability: number | null;
  within_s: number | null;
  start_ts: number | null;
  end_ts: number | null;
  at: Place | null;
  range_m: number | null;
  first_blood: number | null;
  winner: number | null;
  sides: Array<Side>;
  model_version: string;
}

/** One of the two squads in a fight. `lost` counts only those whom the other side killed. */
export interface Side {
  team: string | null;
  squad_id: string;
  members: Array<string>;
  lost: number;
}

/** A player's style after a match, and how the match compared with what the model expected. */
export interface Style {
  id: string;
  match_id: string;
  player_id: string;
  ts: number;
  style_id: string | null;
  style_name: string | null;
  probability: number;
  memberships: Record<string, number>;
  sticky: boolean;
  hybrid: boolean;
  expected_log_score: number;
  surprise: number;
  model_version: string;
  archetype_id: string | null;
  archetype_name: string | null;
  archetype_probability: number;
  type: "style";
}

/** A rule fired or cleared. `ts` and `expires_at` are in the subject's time base. */
export interface Alert {
  type: "alert";
  id: string;
  rule: string;
  state: "firing" | "cleared";
  severity: "info" | "warning" | "critical";
  ts: number;
  expires_at: number;
  subject: Record<string, string>;
  message: string;
}

/** A squad at its latest tick. It has held `label` from `since`, and `alerts` are those now firing. */
export interface Squad {
  team: string | null;
  squad_id: string;
  round: string | null;
  ts: number;
  label: string;
  confidence: number;
  since: number;
  units: Array<UnitView>;
  alerts: Array<Alert>;
  order: string | null;
  mirrored: boolean;
  moving: boolean;
  members: Array<string>;
  detached: Array<string>;
  heading: Heading | null;
  fit: number | null;
  slots: Array<Slot>;
  tactic: TacticView | null;
}

export interface UnitView {
  id: string;
  x: number;
  z: number;
}

/** As in the `tactic` event that began it at `since`, but for `confidence`, which is the present one. */
export interface TacticView {
  label: string;
  phase: string | null;
  confidence: number;
  since: number;
  against: Target | null;
  evidence: Record<string, number>;
}
