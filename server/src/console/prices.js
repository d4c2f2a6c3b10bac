import { call, contextFields, servingModels, someIds } from "./api.js";
import { band, reasons } from "./charts.js";
import { command } from "./playground.js";
import { card, choices, columns, contextInputs, contextOf, form, h, input, note, number, quiet, select, slot } from "./ui.js";

const [DAY, NIGHTS] = [864e5, 42];
const short = (date) => date.toLocaleDateString("en", { month: "short", day: "numeric", timeZone: "UTC" });

// The instant at which a date begins in the dataset's time zone.
function midnight(date, timeZone) {
  const offset = (instant) => new Date(`${instant.toLocaleString("sv", { timeZone }).replace(" ", "T")}Z`) - instant;
  return new Date(date - offset(new Date(date - offset(date)))).toISOString();
}

async function calendar(base, from, zone, signal) {
  const dates = Array.from({ length: NIGHTS }, (_, n) => new Date(Date.parse(from) + n * DAY));
  const requests = dates.map((date) => ({ ...base, time: midnight(date, zone) }));
  const prices = await Promise.all(requests.map((request) => call("Recommendation/Predict", request, signal)));
  const [least, most] = [Math.min, Math.max].map((extreme) => extreme(...prices.map((price) => price.value)));
  const why = slot();
  const explain = (_, n) =>
    why.show(async (signal) => {
      const { explanations } = await call("Recommendation/Explain", { predict: requests[n] }, signal);
      return columns(card(`Why ${number(prices[n].value)} on ${short(dates[n])}`, reasons(explanations[0])), command("Recommendation/Predict", requests[n]));
    });
  const night = ({ value, low, high }, n) => [h("small", {}, short(dates[n])), h("strong", {}, number(value)), h("small", {}, `${number(low)}–${number(high)}`)];
  const nights = choices("night", prices, night, explain);
  // Differences under a fifth of the price stay pale.
  nights.forEach((node, n) => node.style.setProperty("--heat", `${(55 * (prices[n].value - least)) / Math.max(most - least, Math.abs(most) / 5, 1e-9)}%`));
  nights[0].style.gridColumnStart = dates[0].getUTCDay() || 7;
  const weekdays = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"].map((name) => h("small", {}, name));
  return [prices[0].info.notices.map(note), card("The going rate, with its 80% interval", band(dates.map(short), prices), h("div", { class: "calendar" }, weekdays, nights)), why];
}

export default async function prices() {
  const models = await servingModels("TASK_VALUE");
  if (!models.length) return card("No model of values in this dataset", quiet("Train one under Jobs with the algorithm value, or choose another dataset."));
  const [users, items, context, { lastEvent }, { schema }] = await Promise.all([someIds("Users"), someIds("Items"), contextFields(), call("Data/GetStats"), call("Data/GetSchema", { declaredOnly: true })]);
  const start = new Date(Math.min(Date.now(), lastEvent ? Date.parse(lastEvent) + DAY : Infinity)).toISOString().slice(0, 10);
  const results = slot();
  const fields = [
    select("Model", "model", models),
    users.length > 0 && input("User or listing", "user", { suggestions: users, value: users[0] }),
    items.length > 0 && input("Item", "item", { suggestions: items, value: items[0] }),
    contextInputs(context),
    input("From", "from", { type: "date", value: start, required: "" }),
  ];
  const ask = ({ model, user, item, from, ...filled }) => results.show((signal) => calendar({ model, user, item, context: contextOf(filled) }, from, schema.timeZone, signal));
  ask({ model: models[0], user: users[0], item: items[0], from: start });
  return [card("", form(fields, "Predict", ask)), results];
}
