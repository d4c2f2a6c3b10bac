//! Writing and reading events, users, items and the schema.

use serde_json::{Value, json};
use tonic::Code;

use crate::harness::{Kindred, ids};

#[test]
fn items_are_upserted_patched_listed_and_deleted() {
    let kindred = Kindred::new();
    let server = kindred.serve();
    let attributes =
        |as_of: Value| server.call("GetItem", json!({"id": "a", "asOf": as_of}))["item"]["attributes"].clone();
    let write = |attributes: Value, patch: bool| {
        server.call("UpsertItems", json!({"items": [{"id": "a", "attributes": attributes}], "patch": patch}))["changed"]
            .clone()
    };
    write(json!({"price": 5, "tags": ["x"], "colour": "red"}), false);
    write(json!({"price": 6, "colour": null}), true);
    assert_eq!(attributes(Value::Null), json!({"price": 6.0, "tags": ["x"]}));
    assert_eq!(write(json!({"price": 6}), true), 0);
    write(json!({"colour": "blue"}), false);
    assert_eq!(attributes(Value::Null), json!({"colour": "blue"}));
    assert_eq!(attributes(json!("2020-01-01T00:00:00Z")), json!({"price": 5.0, "tags": ["x"], "colour": "red"}));

    server.call("UpsertItems", json!({"items": [{"id": "b"}, {"id": "c"}, {"id": "d"}]}));
    assert_eq!(server.call("DeleteItems", json!({"ids": ["b", "nope"]}))["deleted"], 1);
    server.refuses("GetItem", json!({"id": "b"}), Code::NotFound, "\"b\"");
    let first = server.call("ListItems", json!({"pageSize": 2}));
    let second = server.call("ListItems", json!({"pageSize": 2, "pageToken": first["nextPageToken"]}));
    assert_eq!([ids(&first["items"]), ids(&second["items"])].concat(), ["a", "c", "d"]);
    assert_eq!(second["nextPageToken"], "");
    assert!(!server.recommended(json!({})).contains(&"b".into()));
}

#[test]
fn events_are_recorded_patched_listed_and_deleted_and_survive_a_kill() {
    let kindred = Kindred::new();
    let server = kindred.serve();
    let events = json!({"events": [
        {"id": "e1", "user": "ann", "item": "a", "value": 19.99, "context": {"store": "s1"}},
        {"id": "e2", "user": "bob", "item": "b", "time": "2026-01-05T10:00:00Z"},
        {"user": "bob", "item": "b"},
    ]});
    assert_eq!(server.call("RecordEvents", events.clone())["stored"], 3);
    assert_eq!(server.call("RecordEvents", events)["duplicates"], 2);
    assert_eq!(
        server.call("RecordEvents", json!({"events": [{"id": "e1", "user": "cy"}]}))["conflicts"],
        json!(["e1"])
    );
    server.call("UpsertEvents", json!({"events": [{"id": "e1", "item": "c"}], "patch": true}));
    server.refuses("UpsertEvents", json!({"events": [{"id": "e9", "item": "c"}], "patch": true}), Code::NotFound, "e9");
    assert_eq!(server.recommended(json!({"k": 1})), ["b"]);
    server.refuses("DeleteEvents", json!({"selectors": [{}]}), Code::InvalidArgument, "selectors[0]");
    assert_eq!(server.call("DeleteEvents", json!({"selectors": [{"user": "bob", "item": "b"}]}))["deleted"], 3);
    assert_eq!(server.recommended(json!({"k": 1})), ["c"]);

    drop(server);
    let server = kindred.serve();
    let event = &server.call("GetEvent", json!({"id": "e1"}))["event"];
    assert_eq!(
        [&event["item"], &event["value"], &event["context"]["store"]],
        [&json!("c"), &json!(19.99), &json!("s1")]
    );
    assert_eq!(ids(&server.call("ListEvents", json!({}))["events"]), ["e1"]);
}

#[test]
fn a_refused_batch_stores_nothing() {
    let kindred = Kindred::new();
    let server = kindred.serve();
    server.call("RecordEvents", json!({"events": [{"user": "ann", "item": "a", "context": {"budget": 5}}]}));
    let before = [server.call("GetStats", json!({})), server.call("GetSchema", json!({}))];
    for (bad, place) in [
        (json!({"user": "x", "value": "NaN"}), "events[1].value"),
        (json!({"user": "x", "value": "Infinity"}), "events[1].value"),
        (json!({"user": "x", "context": {"budget": "high"}}), "events[1].context.budget"),
        (json!({"user": "x", "context": {"nested": {"a": 1}}}), "events[1].context.nested"),
        (json!({"user": "x".repeat(600)}), "events[1].user"),
        (json!({"type": "view"}), "events[1]: an event needs"),
    ] {
        let good = json!({"user": "new", "item": "new", "context": {"fresh": 1}});
        server.refuses("RecordEvents", json!({"events": [good, bad]}), Code::InvalidArgument, place);
    }
    let users = json!({"users": [{"id": "u", "attributes": {"age": 30}}, {"id": "v", "attributes": {"age": "old"}}]});
    server.refuses("UpsertUsers", users, Code::InvalidArgument, "users[1].attributes.age");
    assert_eq!([server.call("GetStats", json!({})), server.call("GetSchema", json!({}))], before);
}

#[test]
fn concurrent_writers_and_another_process_are_all_seen() {
    let kindred = Kindred::new();
    let server = kindred.serve();
    server.recommended(json!({}));
    std::thread::scope(|scope| {
        for writer in 0..8 {
            let server = &server;
            scope.spawn(move || {
                for n in 0..20 {
                    let item = format!("item-{writer}-{n}");
                    server.call("RecordEvents", json!({"events": [{"user": "shared", "item": item}]}));
                    assert!(server.try_call("RecordEvents", json!({"events": [{"item": "refused"}, {}]})).is_err());
                    assert_eq!(server.recommended(json!({"filter": format!("id = '{item}'")})), [item]);
                }
            });
        }
        kindred.import("events", "user,item\nshared,from-the-cli\n");
    });
    server.call("RecordEvents", json!({"events": [{"user": "last", "item": "from-the-cli"}]}));
    assert_eq!(server.recommended(json!({"k": 1000})).len(), 161);
    assert_eq!(kindred.events(), 162);
}

#[test]
fn the_schema_is_inferred_and_can_be_set() {
    let (kindred, _) = crate::harness::marketplace(30, 50);
    kindred.import("events", "group,item,type,time,work,discount\njob-1,freelancer-1,hired,2025-06-01,,5\njob-1,freelancer-2,hired,2025-06-01,,7\n");
    let find =
        |list: &Value, name: &str| list.as_array().unwrap().iter().find(|entry| entry["name"] == name).unwrap().clone();
    let schema = kindred.json(&["schema"]);
    assert_eq!((&schema["value"], &schema["group"]), (&json!("VALUE_MEANING_RATING"), &json!("GROUP_KIND_REQUEST")));
    assert_eq!(find(&schema["event_types"], "shown"), json!({"name": "shown", "weight": 0.0, "consumes": false}));
    assert_eq!(find(&schema["fields"], "work")["role"], "ROLE_CONTEXT");
    assert_eq!(find(&schema["fields"], "discount")["role"], "ROLE_OUTCOME");

    kindred.run(&[
        "schema",
        "--set",
        "event.work=ignored",
        "--set",
        "type.messaged=0.5,keeps",
        "--set",
        "time_zone=Europe/Paris",
        "--set",
        "value=amount",
    ]);
    let schema = kindred.json(&["schema", "--reset", "value"]);
    assert_eq!(find(&schema["fields"], "work")["role"], "ROLE_IGNORED");
    assert_eq!(find(&schema["event_types"], "messaged"), json!({"name": "messaged", "weight": 0.5, "consumes": false}));
    assert_eq!((&schema["value"], &schema["time_zone"]), (&json!("VALUE_MEANING_RATING"), &json!("Europe/Paris")));
    assert!(kindred.refusal(&["schema", "--set", "event.scope=number"]).contains("cannot be a number"));
    assert!(kindred.refusal(&["schema", "--set", "aggregate=item.count:colour"]).contains("no field \"colour\""));
}

#[test]
fn datasets_are_apart_and_stay_in_their_folder() {
    let kindred = Kindred::new();
    let server = kindred.serve();
    server.call("RecordEvents", json!({"dataset": "shop", "events": [{"item": "a"}]}));
    assert_eq!(server.call("GetStats", json!({}))["events"], "0");
    assert_eq!(kindred.json(&["stats", "--dataset", "shop", "--server", &server.address])["events"], 1);
    server.refuses("GetStats", json!({"dataset": "other"}), Code::NotFound, "other");
    server.refuses("RecordEvents", json!({"dataset": "../out"}), Code::InvalidArgument, "dataset");
}

#[test]
fn lists_that_print_alike_stay_apart() {
    let kindred = Kindred::new();
    let server = kindred.serve();
    let lists = [json!(["a|b"]), json!(["a", "b"])];
    let events = lists.each_ref().map(|tags| json!({"user": "ann", "context": {"tags": tags}}));
    server.call("RecordEvents", json!({"events": events}));
    let stored = server.call("ListEvents", json!({}));
    assert_eq!([0, 1].map(|n| stored["events"][n]["context"]["tags"].clone()), lists);
}
