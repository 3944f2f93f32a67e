// Points on the ground, as `{ x, z }`, and on the canvas, as `[x, y]`.

export const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

export const lerp = (from, to, share) => ({ x: from.x + (to.x - from.x) * share, z: from.z + (to.z - from.z) * share });

export const metresApart = (a, b) => Math.hypot(a.x - b.x, a.z - b.z);

export const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

export const middle = (spots) => [0, 1].map((axis) => spots.reduce((sum, spot) => sum + spot[axis], 0) / spots.length);

/** The item for which `measure` is least, if there are any. */
export const least = (items, measure) => items.reduce((a, b) => (measure(b) < measure(a) ? b : a), items[0]);
