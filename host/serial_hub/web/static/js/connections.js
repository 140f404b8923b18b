// This tab's own connections. Looking at a port needs none.
//
// One that the user opened is kept, and opened again after a reload or a restart of the hub.
// Any other is borrowed to send, and closed when it is idle or left alone.

import { toast } from "./dom.js";
import { hub } from "./hub.js";
import { ports } from "./ports.js";
import { inTab } from "./stored.js";

const IDLE_MS = 10_000;
const SETTINGS = ["baud_rate", "data_bits", "stop_bits", "parity", "flow_control"];
export const HIDDEN = "The device asked for a password, so this line is hidden from the log.";
const KEYS = " keys";
/** What the label of a second connection adds to the name of its user. */
export const ROLE = new RegExp(`${KEYS}$`);

/** Each has `source`, `label`, `id`, `usedAt`, and if it is kept the arguments that `reopen` it. */
let held = inTab.get("connections") ?? [];
/** @type {Promise<unknown>} */
let queue = Promise.resolve();

const storeKept = () =>
  inTab.set(
    "connections",
    held.filter((own) => own.reopen),
  );

/**
 * Opening and closing happen one at a time, so that none is done twice.
 * @type {<T>(change: () => Promise<T>) => Promise<T>}
 */
function inTurn(change) {
  const done = queue.then(change).finally(storeKept);
  queue = done.catch(() => {});
  return done;
}

const find = (source, label) => held.find((own) => own.source === source && own.label === label);

/** As of the last look at the ports. */
const isOpen = ({ source, id }) =>
  ports.get(source)?.connections.some((each) => each.connection_id === id && each.yours);

async function open(args, label) {
  const opened = await hub.call("open", { ...args, label });
  for (const warning of opened.warnings ?? []) toast(warning);
  const own = {
    source: opened.source,
    label,
    id: opened.connection_id,
    calls: 0,
    usedAt: Date.now(),
  };
  const earlier = find(own.source, label);
  held.push(own);
  if (earlier) await close(earlier);
  await ports.refresh();
  return own;
}

async function close(own) {
  held = held.filter((other) => other !== own);
  await hub.call("close", { connection_id: own.id }).catch(() => {}); // It is gone either way.
}

export const isKept = (source) => Boolean(find(source, hub.name)?.reopen);

/** Open a port until `release`. Resolves to its source. */
export const keep = (args) =>
  inTurn(async () => {
    const own = await open(args, hub.name);
    own.reopen = args;
    ports.dispatchEvent(new Event("change"));
    return own.source;
  });

export const release = (source) =>
  inTurn(async () => {
    for (const own of held.filter((each) => each.source === source)) await close(own);
    await ports.refresh();
  });

async function borrow(source, label) {
  await ports.refresh();
  // Opening a port can reset a board, so only the user does that.
  if (!ports.get(source)?.status) throw new Error(`${source} is closed; open it first`);
  return open({ port: source }, label);
}

async function callAs(label, source, tool, args, signal) {
  const own = await inTurn(async () => {
    const found = find(source, label) ?? (await borrow(source, label));
    found.calls += 1;
    return found;
  });
  try {
    return await hub.call(tool, { connection_id: own.id, ...args }, signal);
  } catch (error) {
    if (error.code !== "not_found") throw error;
    await ports.refresh();
    if (isOpen(own)) throw error;
    // The hub's own words are about connection ids, which the user never sees.
    throw new Error(`${source} was closed just now, so nothing was sent; try again`);
  } finally {
    own.calls -= 1;
    own.usedAt = Date.now();
  }
}

export const callOn = (source, tool, args) => callAs(hub.name, source, tool, args);

/** On a connection of the terminal's own, because the hub keeps each writer's line apart. */
export async function typeKeys(source, data) {
  const sent = await callAs(hub.name + KEYS, source, "type_keys", { data, newline: "none" });
  // Only this connection may finish the line, so it stays however long the user pauses.
  const own = find(source, hub.name + KEYS);
  if (sent.secret && !own?.isMidLine && /[^\r\n]/.test(data)) toast(HIDDEN);
  if (own) own.isMidLine = !/[\r\n\x03\x04\x15]$/.test(data);
}

/** The name that the terminal's keys carry. */
export const keysName = () => hub.name + KEYS;

export const answerQuery = (source, offset, answer) =>
  callAs(keysName(), source, "answer_query", { offset, answer });

async function review(own) {
  if (hub.state !== "ready") return;
  const { connections = [], status } = ports.get(own.source) ?? {};
  if (own.reopen && isOpen(own)) {
    for (const name of SETTINGS) own.reopen[name] = status[name];
  } else if (own.reopen) {
    try {
      // Whoever is back first decides the settings.
      (await open(status ? { port: own.source } : own.reopen, own.label)).reopen = own.reopen;
    } catch (error) {
      if (error.message !== own.problem) toast(error.message, "problem");
      own.problem = error.message;
    }
  } else {
    const isWanted = (each) => each.connection_id !== own.id && !ROLE.test(each.opened_by);
    const isIdle = !own.calls && !own.isMidLine && Date.now() - own.usedAt > IDLE_MS;
    if (!isOpen(own) || isIdle || !(own.calls || connections.some(isWanted))) await close(own);
  }
}

export function manageConnections() {
  let isReviewing = false;
  ports.addEventListener("change", async () => {
    if (isReviewing) return;
    isReviewing = true;
    await inTurn(async () => {
      for (const own of [...held]) await review(own);
    });
    isReviewing = false;
  });
}
