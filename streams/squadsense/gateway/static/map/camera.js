// Which part of the ground the map shows. x runs to the right, and z up unless the game's axes are mirrored.

import { lerp } from "./geometry.js";

const NARROWEST_M = 45;
const MARGIN_PX = 56;
const EASE_MS = 350;

export class Camera {
  #centre;
  #zoom; // the logarithm of `scale`, so that zooming in and out feel the same
  #at;

  /** Pixels to a metre. */
  get scale() {
    return Math.exp(this.#zoom);
  }

  /** Move towards a view of all these points. */
  frame(points, width, height, mirrored, now) {
    const [x, z] = ["x", "z"].map((axis) => extent(points.map((point) => point[axis])));
    const room = (size) => Math.max(size - 2 * MARGIN_PX, size / 2, 1);
    const zoom = Math.log(Math.min(room(width) / x.length, room(height) / z.length));
    const centre = { x: x.middle, z: z.middle };
    const share = 1 - Math.exp(((this.#at ?? -Infinity) - now) / EASE_MS);
    this.#centre = lerp(this.#centre ?? centre, centre, share);
    this.#zoom = (this.#zoom ?? zoom) * (1 - share) + zoom * share;
    this.#at = now;
    Object.assign(this, { width, height, up: mirrored ? -1 : 1 });
  }

  toScreen({ x, z }) {
    const { scale } = this;
    return [this.width / 2 + (x - this.#centre.x) * scale, this.height / 2 - (z - this.#centre.z) * scale * this.up];
  }
}

function extent(values) {
  const low = values.reduce((a, b) => Math.min(a, b));
  const high = values.reduce((a, b) => Math.max(a, b));
  return { middle: (low + high) / 2, length: Math.max(high - low, NARROWEST_M) };
}
