import { get } from "./api.js";
import { DISTINCT, draw, faintLine, line, roundAxis } from "./charts.js";
import { byId, count, el, figures, fill, place, table } from "./dom.js";

const header = (columns) =>
  ["Member", "Status", "Reputation", "Rows", "Sharing", ...Object.values(columns), "Rounds", "Credits", "Earned", "Spent"];
const MARKS = { trusted: ["span.good", "✓"], expelled: ["span.bad", "✕"], dismissed: ["span.bad", "✕"] };

export async function showMembers(status, wording, { member }) {
  const [members, timeline] = await Promise.all([get("/peers"), get("/timeline")]);
  const own = status.member?.name;
  const chosen = member ?? own ?? members[0].name;
  byId("members-title").textContent = `${members.length} members`;
  byId("reputation-note").textContent = `${wording.reputation} Only a benchmark changes it.`;
  byId("credits-note").textContent = wording.credits ?? "This task uses none.";
  const columns = wording.member_columns;
  fill("member-table", [members, chosen], () =>
    table(header(columns), members.map((entry) => row(entry, own, columns)), { texts: 2, chosen: members.findIndex(({ name }) => name === chosen) }));
  for (const figure of ["reputation", "credits", "earned", "spent"]) drawFigure(timeline, figure, own, chosen);

  const sections = await get(`/peers/${encodeURIComponent(chosen)}/explanation`);
  const title = `How ${chosen}'s figures came about`;
  const switched = member && byId("why-title").textContent !== title;
  byId("why-title").textContent = title;
  byId("why-link").href = place("ledger", { member: chosen });
  const paragraph = (text) => (text.startsWith("- ") ? el("p.item", text.slice(2)) : el("p", text));
  fill("explanation", sections, () => sections.map(({ title, lines }) => el("div", el("h3", title), lines.map(paragraph))));
  if (switched) byId("why").scrollIntoView({ block: "nearest" });
}

function row(member, own, columns) {
  const [kind, mark] = MARKS[member.status] ?? ["span", "○"];
  return [
    [el("a", { href: place("members", { member: member.name }) }, member.name), member.name === own && " (you)"],
    el(kind, `${mark} ${member.status}`, member.away && member.trusted && ", away"),
    [count(member.reputation), el("progress", { max: 10000, value: member.reputation, "aria-hidden": true })],
    count(member.samples),
    `${Math.round(100 * member.sharing)}%`,
    ...figures(member, columns),
    ...[member.attended, member.credits, member.earned, member.spent].map(count),
  ];
}

/** In a crowd, only you and the chosen member stand out. Where lines coincide, the chosen one is on top. */
function drawFigure(timeline, figure, own, chosen) {
  const series = Object.entries(timeline[figure]);
  const named = series.length > DISTINCT ? [own, chosen] : series.map(([name]) => name);
  draw(`${figure}-chart`, () => ({
    datasets: series.map(([name, values]) => {
      const data = values.map((y, index) => ({ x: timeline.rounds[index], y }));
      if (!named.includes(name)) return faintLine(name, data);
      return { ...line(name === own ? `${name} (you)` : name, data, named.indexOf(name)), order: name === chosen ? 0 : 1 };
    }),
    x: roundAxis(timeline.rounds.at(-1) ?? 0),
    y: figure === "reputation" ? { min: 0, max: 10000 } : { min: 0, grace: "5%", ticks: { precision: 0 } },
  }));
}
