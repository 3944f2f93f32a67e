// Which part of the ground the map shows. x runs to the right, and z up unless the game's axes are mirrored.

import { clamp, lerp } from "./geometry.js";

const NARROWEST_M = 45;
const MARGIN_PX = 56;
const EASE_MS = 350;
const PIXELS_A_METRE = { least: 0.002, most: 200 };

export class Camera {
  /** Whether the reader has panned or zoomed, after which the camera no longer moves by itself. */
  held = false;
  #centre;
  #zoom; // the logarithm of `scale`, so that zooming in and out feel the same
  #at;

  /** Pixels to a metre. */
  get scale() {
    return Math.exp(this.#zoom);
  }

  /** Move towards a view of all these points. Return whether there is further to go. */
  frame(points, width, height, mirrored, now) {
    const share = 1 - Math.exp(((this.#at ?? -Infinity) - now) / EASE_MS);
    Object.assign(this, { width, height, up: mirrored ? -1 : 1 });
    this.#at = now;
    if (this.held) return false;
    const [x, z] = ["x", "z"].map((axis) => extent(points.map((point) => point[axis])));
    const room = (size) => Math.max(size - 2 * MARGIN_PX, 0.7 * size, 1);
    const zoom = Math.log(Math.min(room(width) / x.length, room(height) / z.length));
    const centre = { x: x.middle, z: z.middle };
    this.#centre = lerp(this.#centre ?? centre, centre, share);
    this.#zoom = (this.#zoom ?? zoom) * (1 - share) + zoom * share;
    const offPx = Math.hypot(centre.x - this.#centre.x, centre.z - this.#centre.z) * this.scale;
    return offPx > 0.5 || Math.abs(zoom - this.#zoom) > 0.002;
  }

  /** Drag the ground by so many pixels, and magnify it about a point on the canvas. */
  move(dx, dy, factor = 1, [x, y] = [this.width / 2, this.height / 2]) {
    if (!this.#centre) return;
    const before = this.scale;
    this.#zoom = Math.log(clamp(before * factor, PIXELS_A_METRE.least, PIXELS_A_METRE.most));
    const shift = (offset, by) => (offset - by) / before - offset / this.scale;
    this.#centre = {
      x: this.#centre.x + shift(x - this.width / 2, dx),
      z: this.#centre.z - shift(y - this.height / 2, dy) * this.up,
    };
    this.held = true;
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
