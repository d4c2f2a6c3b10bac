// The frame: the dataset, the key, and which page is open.

import { call, session } from "./api.js";
import data from "./data.js";
import experiments from "./experiments.js";
import jobs from "./jobs.js";
import models from "./models.js";
import playground from "./playground.js";
import prices from "./prices.js";
import segments from "./segments.js";
import { card, form, h, input, note, slot } from "./ui.js";

const PAGES = { Data: data, Jobs: jobs, Models: models, Playground: playground, Prices: prices, Segments: segments, Experiments: experiments };
const [main, nav, chooser] = ["main", "nav", "#dataset"].map((selector) => document.querySelector(selector));
const body = slot();
const link = (dataset, page) => `#/${dataset}/${page.toLowerCase()}`;

function askForKey(error) {
  const signIn = ({ key }) => {
    session.key = key.trim();
    open();
  };
  const field = input("API key", "key", { type: "password", required: "", wide: true });
  return card("This server needs a key", session.key && note(error.message), form(field, "Sign in", signIn));
}

function open() {
  const [, wanted, name] = location.hash.split("/");
  const page = Object.keys(PAGES).find((page) => page.toLowerCase() === name) ?? "Data";
  document.title = `${page} · Kindred`;
  main.replaceChildren(h("h1", {}, page), body);
  body.show(async (signal) => {
    try {
      const { datasets } = await call("Data/ListDatasets", {}, signal);
      session.dataset = datasets.includes(wanted) ? wanted : (datasets[0] ?? "default");
      chooser.replaceChildren(...datasets.map((name) => h("option", { selected: name === session.dataset }, name)));
      chooser.onchange = () => (location.hash = link(chooser.value, page));
      const entry = (name) => h("a", { href: link(session.dataset, name), "aria-current": name === page && "page" }, name);
      nav.replaceChildren(...Object.keys(PAGES).map(entry));
      return await PAGES[page](signal);
    } catch (error) {
      if (error.needsKey) return askForKey(error);
      throw error;
    }
  }, "Loading…");
}

addEventListener("hashchange", open);
open();
