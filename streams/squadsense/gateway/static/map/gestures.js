// Panning and zooming by mouse, touch and keyboard.

import { distance, middle } from "./geometry.js";

export const ZOOM_STEP = 1.6;
const STEP_PX = 80;
const CLICK_PX = 5;
const KEYS = {
  ArrowLeft: [STEP_PX, 0],
  ArrowRight: [-STEP_PX, 0],
  ArrowUp: [0, STEP_PX],
  ArrowDown: [0, -STEP_PX],
  "+": [0, 0, ZOOM_STEP],
  "=": [0, 0, ZOOM_STEP],
  "-": [0, 0, 1 / ZOOM_STEP],
};

/** A pinch on a touchpad comes as a wheel with Ctrl, in much smaller steps. */
export const wheelZoom = ({ deltaY, ctrlKey }) =>
  Math.exp(-Math.sign(deltaY) * Math.min(Math.abs(deltaY) * (ctrlKey ? 0.01 : 0.003), 0.4));

/** `move` is as the camera's. `click` and `hover` take a point on the canvas. */
export function listenForGestures(canvas, { move, fit, click, hover }) {
  const pointers = new Map();
  const spot = (event) => [event.offsetX, event.offsetY];
  let travelledPx = 0;

  canvas.onpointerdown = (event) => {
    if (!pointers.size) travelledPx = 0;
    pointers.set(event.pointerId, spot(event));
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    if (!pointers.has(event.pointerId)) return hover(spot(event));
    const before = [...pointers.values()];
    const after = [...pointers.set(event.pointerId, spot(event)).values()];
    const [from, to] = [middle(before), middle(after)];
    const pinch = after.length > 1 ? distance(...after) / (distance(...before) || 1) : 1;
    travelledPx += distance(from, to);
    if (travelledPx > CLICK_PX) move(to[0] - from[0], to[1] - from[1], pinch, to);
  };
  canvas.onpointerup = canvas.onpointercancel = (event) => pointers.delete(event.pointerId);
  canvas.onclick = (event) => travelledPx <= CLICK_PX && click(spot(event));
  canvas.onwheel = (event) => {
    event.preventDefault();
    move(0, 0, wheelZoom(event), spot(event));
  };
  canvas.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !(event.key in KEYS || event.key === "0")) return;
    event.preventDefault();
    if (event.key === "0") fit();
    else move(...KEYS[event.key]);
  };
}
