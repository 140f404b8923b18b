// Others' writes, notes and gaps. The screen is the device's, so they are listed below it, and
// marked beside the row at which they happened.

import { element, span } from "./dom.js";
import { spell } from "./markup.js";
import { breaksStream } from "./pieces.js";

const MAX_MARKS = 200;
const MAX_CHARACTERS = 200;

function describe(piece) {
  const isWrite = piece.dir === "tx";
  const by = piece.by ? `${piece.by}${isWrite ? " →" : ":"} ` : "";
  const text = `${by}${isWrite ? piece.typed : piece.text}`;
  const shown = text.length > MAX_CHARACTERS ? `${text.slice(0, MAX_CHARACTERS)}…` : text;
  const kind = breaksStream(piece) ? "problem" : piece.kind === "note" ? "note" : "";
  return {
    text: shown.replace(/[\p{Cc}\p{Cf}]/gu, spell),
    style: isWrite ? "tx" : `event ${kind}`,
  };
}

export class Marks {
  #xterm;
  #list;
  /** Each has its `piece`, its `item` in the list, and on the normal screen a `decoration`. */
  #marks = [];
  #isScrollDue = false;

  constructor(xterm, list) {
    this.#xterm = xterm;
    this.#list = list;
    new ResizeObserver(() => this.#scrollToNewest()).observe(list);
  }

  /** At the cursor. */
  add(piece) {
    // Keys come one by one, each with the line so far.
    const last = this.#marks.at(-1)?.piece;
    if (piece.joins && last?.dir === "tx" && last.by === piece.by) remove(this.#marks.pop());
    const { text, style } = describe(piece);
    const item = element("li", style, text);
    this.#list.append(item);
    this.#marks.push({ piece, item, decoration: this.#decorate(text, style) });
    if (this.#marks.length > MAX_MARKS) this.#removeOne();
    this.#scrollToNewest();
  }

  clear() {
    this.#marks.splice(0).forEach(remove);
  }

  /** The oldest goes, but a flood of writes must not hide a gap that is still on the screen. */
  #removeOne() {
    const older = this.#marks.slice(0, MAX_MARKS / 2);
    const index = older.findIndex((mark) => !breaksStream(mark.piece));
    this.#marks.splice(Math.max(index, 0), 1).forEach(remove);
  }

  #scrollToNewest() {
    if (this.#isScrollDue) return;
    this.#isScrollDue = true;
    requestAnimationFrame(() => {
      this.#isScrollDue = false;
      this.#list.scrollTop = this.#list.scrollHeight;
    });
  }

  #decorate(text, style) {
    const xterm = this.#xterm;
    if (xterm.buffer.active.type !== "normal") return null;
    const marker = xterm.registerMarker();
    // A row has room for one label, and a gap's is the one to keep.
    const rival = this.#marks.findLast((mark) => mark.decoration?.marker.line === marker.line);
    if (rival && breaksStream(rival.piece)) return marker.dispose();
    rival?.decoration.marker.dispose();
    const decoration = xterm.registerDecoration({ marker });
    const label = span("", text);
    decoration?.onRender((box) => {
      if (!box.firstChild) box.append(label);
      box.className = `xterm-decoration beside ${style}`;
      // The label has only the part of the row that the device has left empty.
      const line = xterm.buffer.normal.getLine(marker.line);
      let used = xterm.cols;
      while (used > 0 && !line?.getCell(used - 1)?.getChars()) used -= 1;
      label.style.maxWidth = `${(100 * Math.max(xterm.cols - used - 3, 0)) / xterm.cols}%`;
    });
    return decoration;
  }
}

function remove({ item, decoration }) {
  item.remove();
  decoration?.marker.dispose();
}
