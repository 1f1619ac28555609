// The lists. The server filters, sorts and pages them; the address holds which part is shown.

import { byId, bytes, duration, element, exact, load, update } from "./shared.js";

/**
 * @typedef {[key: string, title: string, format?: import("./shared.js").Format]} Column
 * @typedef {{ title: string, scope: string, sort: string, columns: Column[] }} Table
 * @typedef {{ total: number, rows: Record<string, string | number | null>[] }} Page
 */

const ROWS = 50;
const ALARMING = /^(down|paused|damaged|catching up|no leader|at max_ack_pending|push, no subscriber)$/;

/** @type {Map<string, Table>} */
const TABLES = new Map();
TABLES.set("streams", {
  title: "Streams",
  scope: "The streams with a replica on this server.",
  sort: "-bytes",
  columns: [
    ["name", "Name"],
    ["account", "Account"],
    ["storage", "Storage"],
    ["messages", "Messages", exact],
    ["bytes", "Size", bytes],
    ["max_bytes", "Limit", bytes],
    ["consumers", "Consumers", exact],
    ["state", "State"],
  ],
});
TABLES.set("consumers", {
  title: "Consumers",
  scope: "The consumers of the streams that this server leads. The lag is what they have yet to deliver.",
  sort: "-backlog",
  columns: [
    ["name", "Name"],
    ["stream", "Stream"],
    ["account", "Account"],
    ["backlog", "Lag", exact],
    ["unacked", "Unacknowledged", exact],
    ["redelivered", "Redelivered", exact],
    ["idle", "Idle", duration],
    ["state", "State"],
  ],
});
TABLES.set("connections", {
  title: "Connections",
  scope: "This server's clients. Pending is what a client has yet to read.",
  sort: "id",
  columns: [
    ["id", "Id", String],
    ["name", "Name"],
    ["address", "Address"],
    ["protocol", "Protocol"],
    ["account", "Account"],
    ["subscriptions", "Subscriptions", exact],
    ["received", "Messages in", exact],
    ["sent", "Messages out", exact],
    ["pending", "Pending", bytes],
  ],
});
TABLES.set("links", {
  title: "Links",
  scope: "This server's routes, leaf nodes and gateways, and the remotes and gateways that it dials in vain.",
  sort: "state",
  columns: [
    ["name", "Server"],
    ["kind", "Kind"],
    ["state", "State"],
    ["scope", "Account or cluster"],
    ["address", "Address"],
    ["round_trip", "Round trip", (microseconds) => duration(microseconds / 1e6)],
    ["subscriptions", "Subs", exact],
    ["received", "Messages in", exact],
    ["sent", "Messages out", exact],
    ["pending", "Pending", bytes],
  ],
});
TABLES.set("sessions", {
  title: "MQTT sessions",
  scope: "The stored sessions. Their queues show on the server that leads $MQTT_msgs.",
  sort: "-backlog",
  columns: [
    ["name", "Client id"],
    ["account", "Account"],
    ["subscriptions", "Subscriptions", exact],
    ["backlog", "Queued", exact],
    ["unacked", "Unacknowledged", exact],
    ["expires", "Expires in", duration],
    ["state", "State"],
  ],
});

const filter = /** @type {HTMLInputElement} */ (byId("filter"));
let total = 0;

/** What the address asks for, as in #streams?filter=orders&sort=-bytes. */
export function wanted() {
  const [name = "", search = ""] = location.hash.slice(1).split("?");
  const table = TABLES.get(name);
  const query = new URLSearchParams(search);
  if (table && !query.has("sort")) query.set("sort", table.sort);
  return { name: table ? name : "overview", table, query, offset: Number(query.get("offset")) || 0 };
}

/** @param {Record<string, string>} changes */
function change(changes) {
  const { name, query } = wanted();
  for (const [key, value] of Object.entries({ offset: "0", ...changes })) query.set(key, value);
  location.replace(`#${name}?${query}`);
}

/** @param {number} step */
function turnPage(step) {
  const offset = wanted().offset + step * ROWS;
  if (offset > -ROWS && offset < total) change({ offset: String(Math.max(0, offset)) });
}

filter.addEventListener("input", () => change({ filter: filter.value }));
byId("previous").addEventListener("click", () => turnPage(-1));
byId("next").addEventListener("click", () => turnPage(1));

/** Shows the frame of the table that the address names. Its buttons stay while it does, and so keep the focus. */
export function frameTable() {
  const { name, table, query } = wanted();
  if (!table) return;
  const columns = byId("columns");
  if (columns.dataset.table !== name) {
    columns.dataset.table = name;
    columns.replaceChildren(...table.columns.map(heading));
    byId("rows").replaceChildren();
    byId("range").textContent = "";
    byId("list-title").textContent = table.title;
    byId("scope").textContent = table.scope;
  }
  if (document.activeElement !== filter) filter.value = query.get("filter") ?? "";
  const sort = query.get("sort");
  for (const [index, [key]] of table.columns.entries()) {
    const order = { [key]: "ascending", [`-${key}`]: "descending" }[sort ?? ""];
    if (order) columns.children[index]?.setAttribute("aria-sort", order);
    else columns.children[index]?.removeAttribute("aria-sort");
  }
}

/** @param {Column} column */
function heading([key, title, format]) {
  const button = element("button", "", title);
  const [first, second] = format ? [`-${key}`, key] : [key, `-${key}`];
  button.addEventListener("click", () => change({ sort: wanted().query.get("sort") === first ? second : first }));
  return element("th", format ? "number" : "", button);
}

export async function refreshTable() {
  const [{ name, table, query, offset }, address] = [wanted(), location.hash];
  if (!table) return;
  query.set("limit", String(ROWS));
  const page = /** @type {Page} */ (await load(`${name}?${query}`));
  if (location.hash !== address) return;
  total = page.total;
  if (offset > 0 && offset >= total) return change({});
  const rows = page.rows.map((row) => element("tr", "", ...table.columns.map((column) => cell(row, column))));
  update(byId("rows"), rows);
  const range = total ? `${exact(offset + 1)}–${exact(offset + rows.length)} of ${exact(total)}` : "None";
  if (byId("range").textContent !== range) byId("range").textContent = range;
  byId("previous").ariaDisabled = String(offset === 0);
  byId("next").ariaDisabled = String(offset + ROWS >= total);
}

/**
 * @param {Page["rows"][number]} row
 * @param {Column} column
 */
function cell(row, [key, , format]) {
  const value = row[key];
  if (format) return element("td", "number", typeof value === "number" ? format(value) : "–");
  const text = String(value || "–");
  const made = element("td", key === "state" && ALARMING.test(text) ? "warning" : "", text);
  made.title = text;
  return made;
}
