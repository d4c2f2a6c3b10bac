// Calls to the services, as JSON.

export const session = {
  dataset: "",
  get key() {
    return sessionStorage.getItem("key");
  },
  set key(key) {
    sessionStorage.setItem("key", key);
  },
};

export class Refusal extends Error {
  constructor({ code, message }) {
    super(message);
    this.needsKey = code === 16;
  }
}

// Every message of the reply. `method` is such as "Model/Train".
export async function stream(method, request = {}, signal) {
  const response = await fetch(`/kindred.v1.${method.replace("/", "Service/")}`, {
    method: "POST",
    headers: { "content-type": "application/json", ...(session.key && { authorization: `Bearer ${session.key}` }) },
    body: JSON.stringify(method === "Data/ListDatasets" ? {} : { dataset: session.dataset, ...request }),
    signal,
  });
  const messages = (await response.text()).trim().split("\n").map(JSON.parse);
  const error = response.ok ? messages.at(-1).error : messages[0];
  if (error) throw new Refusal(error);
  return messages;
}

export const call = async (...parts) => (await stream(...parts))[0];

export async function servingModels(task) {
  const { models } = await call("Model/ListModels");
  return models.filter((model) => model.serving && model.task === task).map((model) => model.name);
}

// The fields of events that a request may give, each with some values that it has had.
export async function contextFields() {
  const [{ schema }, { events }] = await Promise.all([call("Data/GetSchema"), call("Data/ListEvents", { pageSize: 1000 })]);
  const fields = schema.fields.filter((field) => field.scope === "SCOPE_EVENT" && field.role === "ROLE_CONTEXT");
  const values = (name) => [...new Set(events.flatMap((event) => event.context[name] ?? []))].slice(0, 50);
  return fields.map(({ name }) => ({ name, values: values(name) }));
}

export async function someIds(table) {
  const page = await call(`Data/List${table}`, { pageSize: 50 });
  return page[table.toLowerCase()].map((entity) => entity.id);
}

export function grpcurl(method, request) {
  const body = JSON.stringify({ dataset: session.dataset, ...request }).replaceAll("'", "'\\''");
  const secure = location.protocol === "https:";
  const flags = [!secure && "-plaintext", session.key && '-H "authorization: Bearer $KINDRED_KEY"'].filter(Boolean);
  const address = `${location.hostname}:${location.port || (secure ? 443 : 80)}`;
  return ["grpcurl", ...flags, `-d '${body}'`, address, `kindred.v1.${method.replace("/", "Service/")}`].join(" ");
}
