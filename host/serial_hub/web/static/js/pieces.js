// A piece is what the terminal follows, whether it came live or from the log; see web/pieces.py.
// It has `dir`, `ts`, `offset`, `data` and `text`; `by` and `kind` as they apply; and `seq` if
// it is from the log. It `joins` the last line of its direction or starts one, and a write has all
// that is `typed` of that line. Pieces never change.

import { fromHex, joined } from "./format.js";

const MAX_LINE_BYTES = 4096;
// As in the log, bytes that come this much later in a line keep their own time.
const SAME_MOMENT_MS = 200;

export const fromHub = ({ hex, event, ...rest }) => ({ ...rest, kind: event, data: fromHex(hex) });

/** Stands for bytes that the page did not fetch, though the log has them. */
export function skipped(offset, missing, ts) {
  const text = `skipped ${missing.toLocaleString("en")} bytes to keep up`;
  return { dir: "event", kind: "skipped", offset, ts, text, data: new Uint8Array() };
}

export const breaksStream = (piece) => piece.kind === "gap" || piece.kind === "skipped";

/** A slow port gives many pieces for a line, and the terminal replays only so many. */
export function append(pieces, piece) {
  const last = pieces.at(-1);
  const isSame = piece.joins && piece.dir === "rx" && last?.dir === "rx" && !last.seq;
  if (!isSame || piece.ts - last.ts >= SAME_MOMENT_MS) return void pieces.push(piece);
  const { ts, offset, joins } = last;
  const data = joined([last.data, piece.data]);
  pieces[pieces.length - 1] = { ...piece, ts, offset, joins, data, text: last.text + piece.text };
}

/** As many of the first pieces as fit a limit of `count` and `bytes`. */
function oldest(pieces, { count, bytes }) {
  const end = pieces.findIndex((piece, index) => {
    const isFull = index === count || bytes <= 0;
    bytes -= Math.min(piece.data.length, MAX_LINE_BYTES);
    return isFull;
  });
  return end < 0 ? [...pieces] : pieces.slice(0, end);
}

export const newest = (pieces, limit) =>
  oldest(pieces.slice(-limit.count).reverse(), limit).reverse();
