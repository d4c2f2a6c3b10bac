import { call } from "./api.js";
import { bars } from "./charts.js";
import { button, card, chip, columns, form, h, input, moment, number, percent, quiet, select, signed, slot, table } from "./ui.js";

const METRICS = [
  ["click_through_rate", "Click-through rate", percent],
  ["conversion_rate", "Conversion rate", percent],
  ["revenue_per_session", "Revenue per session", number],
];

function lift(interval, format) {
  if (!interval) return "";
  const colour = interval.low > 0 ? "good" : interval.high < 0 ? "bad" : "quiet";
  return h("span", { class: colour }, `${interval.value > 0 ? "+" : ""}${format(interval.value)} (${format(interval.low)} to ${format(interval.high)})`);
}

function results({ experiment, arms, preference, verdict, conversionSource, revenueSource }, stop) {
  const metrics = METRICS.filter(([key]) => arms.some((arm) => arm.metrics[key]?.value));
  const chart = ([key, title, format]) => h("div", {}, h("h2", {}, title), bars(arms.filter((arm) => arm.metrics[key]).map((arm) => [arm.placement, arm.metrics[key]]), format));
  const rows = arms.map((arm, n) => [arm.placement, number(arm.users), number(arm.replies), ...metrics.map(([key, , format]) => (n ? lift(arm.lifts[key], format) : "baseline"))]);
  return card(
    [experiment.name, " ", chip(experiment.stopped ? "stopped" : "running"), experiment.interleave && chip("interleaved")],
    h("div", { class: "stack" },
      h("strong", {}, verdict.replaceAll("`", "")),
      columns(metrics.map(chart)),
      preference && quiet(`The challenger's wins less its losses: ${signed(preference.value)} (${number(preference.low)} to ${number(preference.high)}).`),
      table(["Placement", "Users", "Replies", ...metrics.map(([, title]) => `${title}, less the baseline's`)], rows),
      quiet(`${conversionSource} ${revenueSource}`.replaceAll("`", "")),
      quiet(`Since ${moment(experiment.started)}. Intervals are at 95%, however often you look. `, !experiment.stopped && button("Stop", () => stop(experiment.name))),
    ),
  );
}

export default async function experiments() {
  const [list, outcome] = [slot(), slot()];
  const act = (method, request) => outcome.show(() => call(method, request).then(() => list.show(draw)));
  async function draw() {
    const { experiments } = await call("Placement/ListExperiments");
    const latest = experiments.sort((a, b) => Date.parse(b.started) - Date.parse(a.started)).slice(0, 20);
    const all = await Promise.all(latest.map(({ name }) => call("Placement/GetExperiment", { name })));
    return all.map((one) => results(one, (name) => act("Placement/StopExperiment", { name })));
  }
  const names = (await call("Placement/ListPlacements")).placements.map((placement) => placement.name);
  await list.show(draw);
  const fields = [
    input("Name", "name", { required: "" }),
    select("Baseline", "placement", names),
    select("Challenger", "challenger", names.toReversed()),
    select("Method", "interleave", [["", "A/B"], ["yes", "Interleaving"]]),
  ];
  const start = ({ name, placement, challenger, interleave }) =>
    act("Placement/StartExperiment", { experiment: { name, placement, challengers: [challenger], interleave: Boolean(interleave) } });
  const hint = [quiet("An experiment compares two placements. Store them first:"), h("pre", {}, "kindred placement set home --model my-model")];
  return [list, card("Start an experiment", names.length > 1 ? form(fields, "Start", start) : hint, outcome)];
}
