import { call } from "./api.js";
import { bars } from "./charts.js";
import { button, card, chip, columns, h, moment, note, number, percent, quiet, slot, table } from "./ui.js";

const label = (model) => `${model.name}@${model.version}`;

function evaluation({ protocol, queries, results, diagnosis }) {
  const name = (result) => result.name + (result.isBaseline ? " (baseline)" : "");
  const figures = (metric) => results.map((result) => [name(result), result.intervals[metric]]).filter(([, interval]) => interval);
  const main = ["ndcg", "mae"].find((metric) => metric in results[0].intervals);
  const rows = Object.keys(results[0].metrics).sort().map((metric) => [metric, ...results.map((result) => number(result.metrics[metric]))]);
  return [
    diagnosis.map(note),
    main && card(`${main.toUpperCase()}, with 95% intervals`, bars(figures(main)), quiet(`${protocol} ${number(queries)} queries.`)),
    card("Every figure", table(["", ...results.map(name)], rows)),
  ];
}

function description(model) {
  const figures = Object.entries(model.figures).sort().map(([name, value]) => [name.replaceAll("_", " "), number(value)]);
  const importance = model.importance.slice(0, 8).map(({ feature, share }) => [feature, share]);
  return card(label(model), importance.length > 0 && [bars(importance, percent), quiet("Each feature's share of the trees' gain.")], table(["", ""], figures), model.notes.map((text) => quiet(text)));
}

export default async function models() {
  const [list, judged, described] = [slot(), slot(), slot()];
  const chosen = new Set();

  async function draw() {
    const { models } = await call("Model/ListModels");
    if (!models.length) return card("No models yet", quiet("Train one under Jobs."));
    if (!chosen.size) chosen.add(label(models.find((model) => model.serving)));
    const picked = () => models.filter((model) => chosen.has(label(model)));
    const describe = () => described.show(() => columns(picked().map(description)));
    const row = (model) => {
      const onchange = () => describe(chosen.delete(label(model)) || chosen.add(label(model)));
      const promote = () => list.show(() => call("Model/PromoteModel", { model: model.name, version: model.version }).then(draw));
      const box = h("input", { type: "checkbox", checked: chosen.has(label(model)), "aria-label": label(model), onchange });
      return [box, model.name, model.version, model.recipe.algorithm, moment(model.created), model.serving ? chip("serving") : button("Promote", promote)];
    };
    const evaluate = async (signal) => {
      const [first, ...others] = picked();
      if (!first) return note("Choose at least one version.");
      const reply = await call("Evaluation/Evaluate", { model: first.name, version: first.version, against: others.map(label) }, signal);
      reply.results[0].name = label(first);
      return evaluation(reply);
    };
    describe();
    return card(
      "",
      table(["", "Model", "Version", "Algorithm", "Trained", ""], models.map(row)),
      h("p", {}, button("Evaluate side by side", () => judged.show(evaluate, "Training each again without the latest events, and judging it on those…"))),
    );
  }
  await list.show(draw);
  return [list, judged, described];
}
