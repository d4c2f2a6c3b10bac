//! Stored formats: what earlier releases wrote opens, and what cannot be read is refused by name.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tonic::Code;

use crate::harness::{Kindred, checkout, eventually, parse_csv};

fn fixtures() -> PathBuf {
    checkout().join("tests/fixtures")
}

fn unpack(file: &Path, into: &Kindred) {
    std::fs::create_dir(into.folder().join("data")).unwrap();
    let mut unpacked = flate2::read::GzDecoder::new(std::fs::File::open(file).unwrap());
    std::io::copy(&mut unpacked, &mut std::fs::File::create(into.folder().join("data/default.sqlite")).unwrap())
        .unwrap();
}

/// Each fixture is a dataset with a model of every algorithm, and the commands that scripts/make_fixture.py ran on it.
#[test]
fn every_released_format_opens_whole_and_answers_as_it_did() {
    for folder in std::fs::read_dir(fixtures()).unwrap().map(|entry| entry.unwrap().path()) {
        let (file, opened, restored) = (folder.join("default.sqlite.gz"), Kindred::on_sqlite(), Kindred::new());
        unpack(&file, &opened);
        restored.run(&["restore", file.to_str().unwrap()]);
        let answers: Vec<(Vec<String>, String)> =
            serde_json::from_slice(&std::fs::read(folder.join("answers.json")).unwrap()).unwrap();
        assert!(answers.len() > 20);
        for (words, expected) in &answers {
            let words: Vec<_> = words.iter().map(String::as_str).collect();
            for printed in [opened.run(&words), restored.run(&words)] {
                let cells = |text: &str| text.split([',', '\n']).map(String::from).collect::<Vec<_>>();
                let is_close = |(a, b): (&String, &String)| {
                    a == b
                        || a.parse::<f64>()
                            .ok()
                            .zip(b.parse::<f64>().ok())
                            .is_some_and(|(a, b)| (a - b).abs() <= 1e-3 * b.abs().max(1.0))
                };
                let (found, wanted) = (cells(&printed), cells(expected));
                assert!(
                    found.len() == wanted.len() && found.iter().zip(&wanted).all(is_close),
                    "{words:?}:\n{printed}\n{expected}"
                );
            }
        }
    }
}

#[test]
fn a_damaged_model_and_a_newer_format_are_refused_by_name_and_the_rest_serves() {
    let kindred = Kindred::on_sqlite();
    kindred.import("events", "user,item\nann,a\n");
    kindred.run(&["import", "events", "input.csv", "--dataset", "newer"]);
    ["bad", "good"].iter().for_each(|name| _ = kindred.run(&["train", name, "--algorithm", "popular"]));
    kindred.database().execute("UPDATE model_chunks SET data = zeroblob(length(data)) WHERE name = 'bad'", []).unwrap();
    rusqlite::Connection::open(kindred.folder().join("data/newer.sqlite"))
        .unwrap()
        .pragma_update(None, "user_version", 99)
        .unwrap();
    kindred.write("data/scrambled.sqlite", "not a database, but long enough to be read as one's header. ".repeat(5));

    let server = kindred.serve();
    server.refuses("Recommend", json!({"model": "bad"}), Code::DataLoss, "model \"bad\" is damaged");
    server.refuses("GetStats", json!({"dataset": "newer"}), Code::FailedPrecondition, "newer.sqlite has format 99");
    server.refuses("GetStats", json!({"dataset": "scrambled"}), Code::DataLoss, "damaged");
    assert_eq!(server.call("Recommend", json!({"model": "good"}))["items"][0]["id"], Value::from("a"));
}

#[test]
fn a_damaged_only_model_is_named_and_its_schedule_replaces_it() {
    let kindred = Kindred::on_sqlite();
    kindred.import("events", "user,item\nann,a\n");
    kindred.run(&["train", "only", "--algorithm", "popular"]);
    kindred.database().execute("UPDATE model_chunks SET data = zeroblob(length(data))", []).unwrap();
    kindred.database().execute("UPDATE jobs SET created = 0", []).unwrap();
    let server = kindred.serve();
    server.refuses("Recommend", json!({}), Code::DataLoss, "model \"only\" is damaged");
    kindred.run(&["schedule", "only", "--every", "1h"]);
    eventually(|| server.try_call("Recommend", json!({})).is_ok_and(|reply| reply["info"]["version"] == 2));
}

#[test]
fn an_index_that_stands_for_nothing_is_refused() {
    let damages = [
        "DELETE FROM users WHERE idx = 0",
        "DELETE FROM users WHERE idx = 1",
        "UPDATE events SET type_idx = 4000000000",
        "UPDATE attribute_edits SET entity_idx = 9",
    ];
    for damage in damages {
        let kindred = Kindred::on_sqlite();
        kindred.import("events", "user,item\nann,a\nbob,b\n");
        kindred.import("items", "id,price\na,1\n");
        kindred.database().execute(damage, []).unwrap();
        assert!(kindred.refusal(&["recommend"]).contains("damaged"), "{damage}");
    }
}

/// A dataset with the tables of the fixture of format 1, after `sql`.
fn of_format_1(sql: &str) -> Kindred {
    let kindred = Kindred::on_sqlite();
    unpack(&fixtures().join("format-1/default.sqlite.gz"), &kindred);
    kindred.database().execute_batch(sql).unwrap();
    kindred
}

#[test]
fn migrating_keeps_each_event_with_its_own_user_where_a_failover_left_a_gap() {
    let (whole, gapped) = (of_format_1(""), of_format_1("DELETE FROM users WHERE idx = 1"));
    let lost: String = whole.database().query_row("SELECT id FROM users WHERE idx = 1", [], |row| row.get(0)).unwrap();
    let users = |kindred: &Kindred| {
        Vec::from_iter(parse_csv(&kindred.run(&["export", "events"])).into_iter().map(|row| row["user"].clone()))
    };
    let expected: Vec<_> =
        users(&whole).into_iter().map(|user| if user == lost { String::new() } else { user }).collect();
    assert!(expected.contains(&String::new()) && users(&gapped) == expected);
}

#[test]
fn migrated_tables_are_those_of_a_new_dataset() {
    let (migrated, new) = (of_format_1(""), Kindred::on_sqlite());
    let columns = |kindred: &Kindred| -> String {
        kindred.run(&["stats"]);
        let sql = "SELECT group_concat(t.name || ' ' || c.name || ' ' || c.type || c.\"notnull\" || c.pk, ',' ORDER BY t.name, c.cid)
                   FROM sqlite_schema t, pragma_table_info(t.name) c";
        kindred.database().query_row(sql, [], |row| row.get(0)).unwrap()
    };
    assert_eq!(columns(&migrated), columns(&new));
}
