import { call } from "./api.js";
import { card, chip, columns, form, h, input, number, quiet, select, slot } from "./ui.js";

// As an image, in which no script can run.
const picture = (source, alt) => source && card("", h("img", { alt, src: `data:image/svg+xml,${encodeURIComponent(source)}` }));

function portrait({ name, size, items, words, itemAttributes, userAttributes }) {
  const traits = (list) => list.length > 0 && h("p", {}, list.slice(0, 5).map((one) => chip(`${one.label || one.name} ×${number(one.lift)}`)));
  return card(`${name} · ${number(size)} members`, [words, itemAttributes, userAttributes, items].map(traits));
}

export default async function segments() {
  const results = slot();
  const methods = [["parts", "Segments of users"], ["clusters", "Clusters of users"], ["topics", "Topics of items"]];
  const find = ({ method, count }) =>
    results.show(async (signal) => {
      const settings = { [method === "clusters" ? "components" : "count"]: Number(count) };
      const found = await call("Segment/FindSegments", { [method]: settings, heatMaps: true }, signal);
      return [
        picture(found.itemMap, "Segments by their telling items"),
        columns(found.segments.map(portrait)),
        picture(found.memberMap, "Members by their scores"),
        quiet("×2 is twice as common there as overall. ", found.notes.join(" ")),
      ];
    }, "Looking for segments…");
  const fields = [select("Find", "method", methods), input("How many", "count", { type: "number", min: 2, max: 200, value: 6, required: "" })];
  return [card("", form(fields, "Find", find)), results];
}
