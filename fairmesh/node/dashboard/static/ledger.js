import { get } from "./api.js";
import { byId, el, figures, fill, place, table } from "./dom.js";

const PAGE = 40;
const ROUNDS = 50;
const BRIEF = 6; // events in a closed transaction
const opened = new Set(); // so that a refresh doesn't close them
let formed = "";

export async function showLedger(_, wording, { member, round, transaction, before }) {
  const filter = { member, round, transaction };
  const [members, rounds, transactions] = await Promise.all([
    get("/peers"),
    get("/rounds", { round, last: ROUNDS }),
    get("/transactions", { ...filter, before, limit: PAGE }),
  ]);
  showForm(members.map(({ name }) => name), filter);
  byId("rounds-title").textContent = round ? `Round ${round}` : member ? `Rounds of ${member}` : "Rounds";
  fill("rounds", [rounds, filter], () => {
    if (!rounds.length) return el("p.empty", round ? "It has not ended." : "None has ended yet.");
    const columns = { ...wording.trade_columns, earned: "Earned", spent: "Spent" };
    if (round) return trades(rounds[0], member, columns);
    return history(rounds.toReversed(), member, member ? columns : { ...wording.round_columns, members: "Members", paid: "Paid" });
  });
  fill("transactions", [transactions, transaction], () =>
    transactions.length ? transactions.map((found) => entry(found, transaction)) : el("p.empty", "None matches."));
  const last = transactions.length === PAGE && transactions.at(-1).number;
  fill("pages", [filter, before, last], () => [
    before && el("a.chip", { href: place("ledger", filter) }, "← Newest"),
    last > 1 && el("a.chip", { href: place("ledger", { ...filter, before: last }) }, "Older →"),
  ]);
}

/** Touched only when the address or the membership changes, as someone may be typing in it. */
function showForm(names, filter) {
  const key = JSON.stringify([names, filter]);
  if (key === formed) return;
  formed = key;
  const fields = byId("filter").elements;
  fields.member.replaceChildren(new Option("anyone", ""), ...names.map((name) => new Option(name)));
  for (const [name, value] of Object.entries(filter)) fields[name].value = value ?? "";
}

function history(rounds, member, columns) {
  const rows = rounds.map(({ round, outcome, trades, ...rest }) => {
    const paid = trades.reduce((total, { spent }) => total + spent, 0);
    const source = member ? trades.find(({ name }) => name === member) : { ...rest, members: trades.length, paid };
    return [
      el("a", { href: place("ledger", { member, round }) }, `Round ${round}`),
      outcome === "settled" ? el("span.good", "✓ settled") : el("span.bad", `✕ ${outcome}`),
      ...figures(source, columns),
    ];
  });
  return table(["Round", "Outcome", ...Object.values(columns)], rows, { texts: 2 });
}

function trades({ outcome, attempts, notes, trades }, member, columns) {
  const rows = trades.map((trade) => [trade.name, ...figures(trade, columns)]);
  return [
    el("p", outcome === "settled" ? "Settled" : `Void (${outcome})`, ` at attempt ${attempts}.`),
    ...notes.map((note) => el("p.muted", `${note}.`)),
    table(["Member", ...Object.values(columns)], rows, { chosen: trades.findIndex(({ name }) => name === member) }),
  ];
}

function entry({ number, round, sender, call, events, arguments: given, ...facts }, alone) {
  const texts = events.map(({ text }) => text);
  const brief = texts.length > BRIEF ? [...texts.slice(0, 2), `… ${texts.length - 4} more events`, ...texts.slice(-2)] : texts;
  const code = (value) => el("code", typeof value === "string" ? value : JSON.stringify(value));
  const node = el("details.transaction", { open: Boolean(alone) || opened.has(number) },
    el("summary",
      el("b", sender), ` ${call}`, el("span.muted", `#${number} · round ${round}`),
      el("ul.muted", brief.map((text) => el("li", text)))),
    el("dl",
      Object.entries({ ...facts, ...given }).flatMap(([name, value]) => [el("dt", name), el("dd", code(value))]),
      events.flatMap(({ name, text, fields }) => [el("dt", name), el("dd", text, code(fields))])));
  node.addEventListener("toggle", () => (node.open ? opened.add(number) : opened.delete(number)));
  return node;
}
