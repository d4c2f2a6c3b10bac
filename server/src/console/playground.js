import { call, contextFields, grpcurl, servingModels, someIds } from "./api.js";
import { reasons } from "./charts.js";
import { button, card, chip, choices, columns, contextInputs, contextOf, form, h, input, note, number, quiet, select, slot, stack, word } from "./ui.js";

function result({ id, score, attributes, origin }, n) {
  const entries = Object.entries(attributes).sort();
  const title = entries.find(([name]) => /^(product_?|item_?)?(title|name)$/i.test(name));
  const rest = entries.filter((entry) => entry !== title).map(([name, value]) => `${name}: ${value}`);
  return [
    h("span", { class: "quiet" }, n + 1),
    h("span", {}, h("strong", {}, String(title?.[1] ?? id)), " ", word(origin) && chip(word(origin))),
    h("span", { class: "quiet" }, number(score)),
    h("small", {}, [...(title ? [id] : []), ...rest].join(" · ")),
  ];
}

export function command(method, request) {
  const text = grpcurl(method, request);
  const block = h("pre", {}, text);
  const copy = button("Copy", async () => {
    getSelection().selectAllChildren(block);
    // A page that is neither local nor secure has no clipboard, and leaves the text selected.
    await navigator.clipboard?.writeText(text).then(() => (copy.textContent = "Copied"));
  });
  return card("The same request from a terminal", block, copy);
}

async function answer(request, signal) {
  // One id seeds the same exploration in both calls.
  const asked = { ...request, returnAttributes: ["*"], dryRun: true, requestId: String(Math.random()) };
  const [{ items, info }, { explanations }] = await Promise.all([
    call("Recommendation/Recommend", asked, signal),
    call("Recommendation/Explain", { recommend: asked }, signal),
  ]);
  const why = slot();
  const explain = ({ id }) => {
    const explanation = explanations.find((one) => one.item === id);
    why.show(() => explanation && card(`Why ${id}`, reasons(explanation)));
  };
  const list = card(info.model ? `${info.model}, version ${info.version}` : "Popular items", items.length ? choices("result", items, result, explain) : quiet("No item is eligible."));
  return [info.notices.map(note), columns(list, stack(why, command("Recommendation/Recommend", request)))];
}

export default async function playground() {
  const [models, { placements }, context, users] = await Promise.all([servingModels("TASK_RANKING"), call("Placement/ListPlacements"), contextFields(), someIds("Users")]);
  const sources = [...models.map((name) => [`model ${name}`, name]), ...placements.map(({ name }) => [`placement ${name}`, `${name} (placement)`])];
  const results = slot();
  const fields = [
    sources.length > 0 && select("Model", "source", sources),
    input("User", "user", { suggestions: users, placeholder: "anyone" }),
    contextInputs(context),
    input("Recent items", "history", { placeholder: "a|b" }),
    input("Filter", "filter", { placeholder: "price < 50", wide: true }),
    input("How many", "k", { type: "number", min: 1, max: 100, value: 10 }),
  ];
  const ask = ({ source, user, history, filter, k, ...filled }) => {
    const request = { ...(source && Object.fromEntries([source.split(" ")])), user, context: contextOf(filled), history: history?.split("|"), filter, k: Number(k ?? 10) };
    results.show((signal) => answer(request, signal));
  };
  ask({ source: sources[0]?.[0] });
  return [card("", form(fields, "Recommend", ask)), results];
}
