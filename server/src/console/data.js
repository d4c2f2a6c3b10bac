import { call } from "./api.js";
import { bars, histogram } from "./charts.js";
import { card, columns, day, h, moment, note, number, percent, quiet, table, tiles, word } from "./ui.js";

function spread(title, counts) {
  if (!counts?.histogram.length) return null;
  const bins = counts.histogram.map((count, n) => [n ? `${number(2 ** n)}+` : "1", Number(count)]);
  return card(title, histogram(bins), quiet(`Median ${number(counts.median)}, 99th percentile ${number(counts.p99)}, most ${number(counts.most)}.`));
}

export default async function data() {
  const stats = await call("Data/GetStats");
  const counts = ["Events", "Users", "Items", "Groups", "Models"].map((name) => [name, number(stats[name.toLowerCase()])]);
  if (stats.events === "0") {
    return [tiles(counts), card("No events yet", h("pre", {}, "kindred import events events.csv"), quiet("Then come back here."))];
  }
  const [health, { schema }] = await Promise.all([call("Evaluation/CheckData"), call("Data/GetSchema")]);
  const census = health.data.whole;
  const isShort = health.activity.length > 1 && new Date(health.activity[1].start) - new Date(health.activity[0].start) < 864e5;
  const activity = health.activity.map(({ start, events }) => [(isShort ? moment : day)(start), Number(events)]);
  const types = Object.entries(health.eventTypes).map(([name, count]) => {
    const weight = schema.eventTypes.find((type) => type.name === name)?.weight;
    return [name ? `${name} (weight ${number(weight)})` : "without a type", Number(count)];
  });
  const fields = schema.fields.map(({ scope, name, kind, role }) => {
    const key = `${word(scope)}.${name}`;
    return [key, word(kind), word(role), percent(health.coverage[key] ?? 0)];
  });
  return [
    tiles(census.interactions === "0" ? counts : [...counts, ["Pairs seen", percent(1 - census.sparsity)]]),
    health.diagnosis.map(note),
    activity.length > 0 && card("Events over time", histogram(activity, [1000, 190])),
    columns(spread("Users, by how many events they have", census.userEvents), spread("Items, by how many events they have", census.itemEvents)),
    columns(
      card("Event types", bars(types.sort((a, b) => b[1] - a[1]).slice(0, 20))),
      fields.length > 0 && card("Fields", table(["Name", "Kind", "Role", "Filled"], fields)),
    ),
  ];
}
