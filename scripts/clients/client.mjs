// Record purchases, train and recommend, from Node.
//
//   npm install @grpc/grpc-js @grpc/proto-loader
//   node scripts/clients/client.mjs 127.0.0.1:50051

import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import loader from "@grpc/proto-loader";

const protos = ["data", "model", "recommendation"].map((name) => `kindred/v1/${name}.proto`);
const options = { includeDirs: [fileURLToPath(new URL("../../proto", import.meta.url))], enums: String };
const { v1 } = grpc.loadPackageDefinition(await loader.load(protos, options)).kindred;
const [data, models, recommender] = [v1.DataService, v1.ModelService, v1.RecommendationService].map(
  (Service) => new Service(process.argv[2], grpc.credentials.createInsecure()),
);
const dataset = "node-example";
const call = (service, method, request) => promisify(service[method]).call(service, { dataset, ...request });

const baskets = { ann: ["tea", "scones"], bob: ["tea", "scones"], cy: ["beer", "crisps"], dee: ["tea"] };
const events = Object.entries(baskets).flatMap(([user, items]) => items.map((item) => ({ id: `${user}-${item}`, user, item })));
await call(data, "recordEvents", { events });

const { job } = await call(models, "train", { model: "shop", recipe: { algorithm: "knn" } });
for await (const update of models.watchJob({ dataset, id: job.id })) {
  if (update.job.error) throw new Error(update.job.error);
}

const { items } = await call(recommender, "recommend", { model: "shop", user: "dee", k: 1 });
console.log(`For dee: ${items[0].id}`);
