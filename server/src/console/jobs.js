import { call } from "./api.js";
import { button, card, form, h, input, moment, number, quiet, select, slot, table, word } from "./ui.js";

export default async function jobs(signal) {
  const { algorithms } = await call("Model/ListAlgorithms");
  const [list, outcome] = [slot(), slot()];
  let shown;

  const act = (method, request) => outcome.show(() => call(method, request).then(refresh));
  const row = (job) => {
    const state = word(job.state);
    const detail = {
      running: [h("progress", { value: job.progress }), job.stage],
      succeeded: `version ${job.version}, in ${number((new Date(job.finished) - new Date(job.created)) / 1000)} s`,
    };
    const cancel = !job.finished && button("Cancel", () => act("Model/CancelJob", { id: job.id }));
    const colour = { succeeded: "good", failed: "bad" }[state];
    return [job.id, job.model, h("span", { class: colour }, state), moment(job.created), detail[state] ?? job.error, cancel];
  };
  async function refresh() {
    const { jobs } = await call("Model/ListJobs");
    if (shown === (shown = JSON.stringify(jobs))) return;
    await list.show(() => card("", jobs.length ? table(["Job", "Model", "State", "Started", "", ""], jobs.map(row)) : quiet("Nothing has been trained.")));
  }
  await refresh();
  const timer = setInterval(() => refresh().catch(() => (shown = undefined)), 500);
  signal.addEventListener("abort", () => clearInterval(timer));
  if (signal.aborted) clearInterval(timer);

  const fields = [
    input("Model", "model", { required: "", placeholder: "a name" }),
    select("Algorithm", "algorithm", algorithms.map((algorithm) => algorithm.name)),
    input("Events to learn from", "eventFilter", { placeholder: "all, or such as type = 'purchase'", wide: true }),
  ];
  return [card("", form(fields, "Train", ({ model, ...recipe }) => act("Model/Train", { model, recipe })), outcome), list];
}
