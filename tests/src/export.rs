//! An export reads back as it was, and is an ordinary file for other tools.

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::harness::{Kindred, Server, parse_csv};

/// A field draws on one of these, so that all its values may look like something that they are not.
const TEXTS: &[&[&str]] = &[
    &["a", " a", "a ", " a ", "\ta", "a\n", " ", "\u{a0}a", "' a'", "' a", "a '", "=a '", " \"a\"", "\"a\""],
    &["a|b", "|", "a | b", "c"],
    &["[1, 2]", "[\"a\"]", "['a']", "[]", "{a,b}", "{\"a\":1}"],
    &["NA", "NULL", "\\N", "'NA", "n/a", "NaN"],
    &["NA", "US", "DE"],
    &["007", "7", "1e3", "-5", "+1", "9007199254740993001", " 5"],
    &["1", "2", "1.50", "$5", "95%"],
    &["1,5", "2,25"],
    &["true", "false", "Y", "no"],
    &["2026-01-05", "03/04/2026", "2026-01-05T10:00:00Z"],
    &["=1+1", "'=1", "@x", "-x", "'", "''", "it's", "'tis"],
    &["id", "'id", "total", "Total", "'sum", "item", "time", "x|item|time|id", "x;id;time"],
    &["one, \"two\"\r\nthree", "a story in more than six words | of it", "é\u{feff}", "back\\slash", "two words"],
    &["0.11|0.22|0.33|0.44|0.55|0.66|0.77|0.88"],
];
const NUMBERS: &[&[f64]] = &[
    &[1.125, 2.375],
    &[0.0, 1.0, 20260105.0],
    &[0.1 + 0.2, -1e-300, 1234567.891, 9007199254740992.0, 1e15, 1e19, -9.5e18],
];
const TIMES: &[&str] = &["2026-01-05T10:00:00.000123Z", "2026-02-01T00:00:00Z", "1969-12-31T23:59:59.999999Z"];
const NAMES: &[&str] = &[
    "id",
    "Time",
    "user_id",
    "item",
    "rating",
    "value",
    "event",
    "productId",
    "context",
    "attributes.x",
    "a.b",
    " x",
    "x",
    "É",
    "é",
    "=f",
    "NA",
    "a,b;c",
    "title",
    "name",
    "zip",
    "store_id",
    "rejected_because",
    "kindred_kinds",
];
const KINDS: [&str; 8] = ["CATEGORY", "CATEGORY", "TEXT", "LIST", "NUMBER", "BOOLEAN", "TIME", "VECTOR"];

struct Generator(Xoshiro256PlusPlus);

struct Field {
    name: &'static str,
    kind: &'static str,
    values: Vec<Value>,
}

impl Generator {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.0).unwrap().clone()
    }

    fn id(&mut self) -> &'static str {
        let texts = self.pick(TEXTS);
        self.pick(texts)
    }

    fn field(&mut self, name: &'static str) -> Field {
        let kind = self.pick(&KINDS);
        let texts = self.pick(TEXTS);
        let numbers = self.pick(NUMBERS);
        let values = Vec::from_fn(self.0.random_range(0..5), |_| match kind {
            "NUMBER" => json!(self.pick(numbers)),
            "BOOLEAN" => json!(self.0.random_bool(0.5)),
            "TIME" => json!(self.pick(TIMES)),
            "LIST" => json!(Vec::from_fn(self.0.random_range(0..3), |_| self.pick(texts))),
            "VECTOR" => json!(Vec::from_fn(self.pick(&[1, 3, 9]), |_| self.pick(&[0.1, -0.37, 2.0, 1e-9]))),
            _ => json!(self.pick(texts)),
        });
        Field { name, kind, values }
    }

    fn record(&mut self, fields: &[Field]) -> Value {
        let value = |field: &Field| Some((field.name, field.values.get(self.0.random_range(0..5))?.clone()));
        fields.iter().filter_map(value).collect()
    }

    fn sometimes(&mut self, value: impl FnOnce(&mut Self) -> Value) -> Value {
        if self.0.random_bool(0.6) { value(self) } else { Value::Null }
    }

    fn fill(&mut self, server: &Server, dataset: &str) {
        for (scope, table, method) in
            [("EVENT", "events", "RecordEvents"), ("USER", "users", "UpsertUsers"), ("ITEM", "items", "UpsertItems")]
        {
            let count = self.pick(&[0, 2, 12, NAMES.len()]);
            let names: Vec<_> = NAMES.sample(&mut self.0, count).copied().collect();
            let fields: Vec<_> = names.into_iter().map(|name| self.field(name)).collect();
            let declare = |field: &Field| json!({"scope": format!("SCOPE_{scope}"), "name": field.name, "kind": format!("KIND_{}", field.kind)});
            let declared: Vec<_> = fields.iter().map(declare).collect();
            server.call("UpdateSchema", json!({"dataset": dataset, "schema": {"fields": declared}}));
            let numbers = self.pick(NUMBERS);
            let rows = Vec::from_fn(30, |_| {
                let time = self.sometimes(|this| json!(this.pick(TIMES)));
                if table != "events" {
                    return json!({"id": self.id(), "time": time, "attributes": self.record(&fields)});
                }
                let mut event = json!({"user": self.id(), "time": time, "context": self.record(&fields)});
                event["value"] = self.sometimes(|this| json!(this.pick(numbers)));
                for field in ["id", "type", "item", "group"] {
                    event[field] = self.sometimes(|this| json!(this.id()));
                }
                event
            });
            server.call(method, json!({"dataset": dataset, table: rows}));
        }
    }
}

/// The fields' kinds, the events, and each user and item as it is now and, with `history`, as it was.
fn contents(server: &Server, dataset: &str, history: bool) -> Vec<Value> {
    let list = |method, table: &str| {
        let mut reply = server.call(method, json!({"dataset": dataset, "pageSize": 1000}));
        serde_json::from_value::<Vec<Value>>(reply[table].take()).unwrap()
    };
    let schema = server.call("GetSchema", json!({"dataset": dataset, "declaredOnly": true}));
    let mut contents = vec![schema["schema"]["fields"].clone()];
    contents.extend(list("ListEvents", "events"));
    for (method, table, getter) in [("ListUsers", "users", "GetUser"), ("ListItems", "items", "GetItem")] {
        for entity in list(method, table) {
            for time in ["1960-01-01T00:00:00Z", "2026-01-05T10:00:00.000124Z"].iter().filter(|_| history) {
                let past = server.try_call(getter, json!({"dataset": dataset, "id": entity["id"], "asOf": time}));
                contents.push(past.unwrap_or_default());
            }
            contents.push(entity);
        }
    }
    contents
}

#[test]
fn any_export_reads_back_as_it_was() {
    let seeds = std::env::var("KINDRED_EXPORT_SEEDS").map_or(4, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let kindred = Kindred::new();
        let server = kindred.serve();
        let run = |words: &[&str]| kindred.run(&[words, &["--server", &server.address]].concat());
        Generator(Xoshiro256PlusPlus::seed_from_u64(seed)).fill(&server, "default");
        for history in [false, true] {
            let expected = contents(&server, "default", history);
            for format in ["csv", "jsonl", "parquet"] {
                let copy = format!("{format}-{history}");
                for table in ["users", "items", "events"] {
                    run(&[
                        &["export", table, "file", "--format", format][..],
                        history.then_some("--history").as_slice(),
                    ]
                    .concat());
                    run(&["import", table, "file", "--dataset", &copy]);
                }
                let copied = contents(&server, &copy, history);
                for (copied, expected) in copied.iter().zip(&expected) {
                    assert_eq!(copied, expected, "seed {seed}, {copy}");
                }
                assert_eq!(copied.len(), expected.len(), "seed {seed}, {copy}");
            }
        }
    }
}

#[test]
fn ids_that_look_like_a_header_or_totals_are_kept() {
    let kindred = Kindred::new();
    let rows = "{\"id\": \"id\", \"kind\": \"kind\"}\n{\"id\": \"item\", \"kind\": \"time\"}\n{\"id\": \"Total\"}\n";
    kindred.import("items", rows);
    let copy = Kindred::new();
    assert_eq!(copy.import("items", kindred.run(&["export", "items"]))["stored"], 3);
    assert_eq!(copy.run(&["export", "items"]), "id,kind\n'id,kind\nitem,time\n'Total,\n");
}

#[test]
fn kinds_are_declared_only_where_the_cells_would_mislead() {
    let kindred = Kindred::new();
    let server = kindred.serve();
    let add = |id, attributes| server.call("UpsertItems", json!({"items": [{"id": id, "attributes": attributes}]}));
    add("a", json!({"colour": "red", "price": 1.5, "tags": ["x"]}));
    assert_eq!(kindred.run(&["export", "items"]), "id,colour,price,tags\na,red,1.5,\"[\"\"x\"\"]\"\n");

    add("b", json!({"colour": "red|blue"}));
    let exported = kindred.run(&["export", "items"]);
    let rows = parse_csv(&exported);
    assert_eq!([&rows[0]["kindred_kinds"], &rows[1]["kindred_kinds"]], [r#"{"colour":"category"}"#, ""]);
    assert_eq!(rows[1]["colour"], "red|blue");
    assert_eq!(kindred.import("items", &exported)["stored"], 0);
    assert_eq!(kindred.run(&["export", "items"]), exported);
}

#[test]
fn the_widest_table_reads_back() {
    let kindred = Kindred::new();
    let context: Value = (0..1_000).map(|n| (format!("f{n}"), "a|b")).collect();
    kindred.serve().call("RecordEvents", json!({"events": [{"user": "ann", "context": context}]}));
    let exported = kindred.run(&["export", "events"]);
    let copy = Kindred::new();
    copy.import("events", &exported);
    assert_eq!(copy.run(&["export", "events"]), exported);
}
