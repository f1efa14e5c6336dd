// @ts-check
// A small chart of time against size, with a line for each device. Both axes are logarithmic.
//
// Coordinates are percentages, so the chart fits any width and its text keeps its size.

import { h } from "./dom.js";
import { time } from "./words.js";

/** @typedef {[size: number, milliseconds: number]} Point */
/** @typedef {{ look: string, points: Point[] }} Series */

/** @param {number} units */
const amount = (units) => units.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 2 });

/**
 * Round values to label, and a function from a value to its place, from 0 to 1.
 * @param {number[]} values
 * @returns {{ ticks: number[], place: (value: number) => number }}
 */
function axis(values) {
  const positive = values.filter((value) => value > 0);
  const low = Math.floor(Math.log10(Math.min(...positive) / 1.2));
  const high = Math.ceil(Math.log10(Math.max(...positive) * 1.2));
  const step = Math.ceil((high - low) / 4);
  const ticks = [];
  for (let power = low; power <= high; power += step) ticks.push(10 ** power);
  return { ticks, place: (value) => Math.max(0, (Math.log10(value) - low) / (high - low)) };
}

/**
 * @param {Series[]} series
 * @param {number} next The size to mark.
 * @param {string} sizeLabel
 */
export function chart(series, next, sizeLabel) {
  const points = series.flatMap((one) => one.points);
  if (!points.some(([size, ms]) => size > 0 && ms > 0)) return null;
  const sizes = axis([next, ...points.map(([size]) => size)]);
  const times = axis(points.map(([, ms]) => ms));
  const x = (size) => `${100 * sizes.place(size)}%`;
  const y = (ms) => `${100 - 100 * times.place(ms)}%`;

  const timeTick = (ms) => [
    h("line", { class: "rule", x1: 0, x2: "100%", y1: y(ms), y2: y(ms) }),
    h("text", { class: "left", x: -8, y: y(ms) }, time(ms)),
  ];
  const sizeTick = (size) => h("text", { x: x(size), y: "100%", dy: 16 }, amount(size));
  const segment = (look, [size1, ms1], [size2, ms2]) =>
    h("line", { class: `curve ${look}`, x1: x(size1), y1: y(ms1), x2: x(size2), y2: y(ms2) });
  const curve = ({ look, points }) => [
    points.slice(1).map((point, index) => segment(look, points[index], point)),
    points.map(([size, ms]) => h("circle", { class: `curve ${look}`, cx: x(size), cy: y(ms), r: 3.5 })),
  ];
  return h("figure", { class: "plot", "aria-hidden": true },
    h("svg", null,
      times.ticks.map(timeTick),
      sizes.ticks.map(sizeTick),
      h("line", { class: "next", x1: x(next), x2: x(next), y1: 0, y2: "100%" }),
      h("text", { class: "marker", x: x(next), y: -7 }, "last job"),
      series.map(curve)),
    h("figcaption", null, sizeLabel));
}
