// Inlined after the dashboard's charts.js, whose functions it uses.

const report = JSON.parse(document.getElementById("figures").textContent);
const peers = report.peers.map((peer, index) => ({ ...peer, curve: report.curves[index] }));
const honest = peers.filter((peer) => !peer.cheat);

function dots(label, members, index, point) {
  const data = members.map((peer) => ({ ...point(peer), name: peer.name }));
  const style = { showLine: false, pointRadius: peers.length > 20 ? 4 : 6, pointHoverRadius: 8, borderDash: [], borderWidth: 1 };
  return data.length ? [{ ...line(label, data, index), ...style }] : [];
}

draw("reward", () => {
  const point = (peer) => ({ x: peer.standalone, y: peer.final });
  const kept = peers.filter((peer) => peer.cheat && peer.trusted);
  const scores = [...honest, ...kept].map((peer) => peer.standalone);
  const span = [Math.min(...scores) - 0.01, Math.max(...scores) + 0.01];
  const level = ([name, y], index) => guide(`${name} ${y.toFixed(3)}`, span.map((x) => ({ x, y, name })), index + 2);
  return {
    datasets: [
      ...dots("Honest", honest, 0, point),
      ...dots("Cheating, and still trusted", kept, 1, point),
      guide("No gain", span.map((x) => ({ x, y: x, name: "No gain" }))),
      ...Object.entries(report.baselines).map(level),
    ],
    x: { title: `Contribution: ${report.metric} alone` },
    y: { title: `Reward: ${report.metric} of the general model` },
  };
});

draw("curves", () => {
  const learners = peers.filter((peer) => peer.curve.length).sort((one, other) => other.standalone - one.standalone);
  const ranked = learners.filter((peer) => !peer.cheat);
  const crowd = learners.length > DISTINCT;
  const named = crowd ? [ranked[0], ranked[ranked.length >> 1], ranked.at(-1)] : learners;
  const role = (peer) => (crowd ? ["best alone", "median alone", "worst alone"][named.indexOf(peer)] : peer.cheat);
  const label = (peer) => (role(peer) ? `${peer.name} (${role(peer)})` : peer.name);
  return {
    datasets: learners.map((peer) =>
      named.includes(peer) ? line(label(peer), peer.curve, named.indexOf(peer)) : faintLine(peer.name, peer.curve)),
    x: roundAxis(Math.max(...learners.map((peer) => peer.curve.at(-1).x))),
    y: { title: `${report.metric} on own hold-out` },
  };
});
