//! Stored formats: what earlier releases wrote opens, and what cannot be read is refused by name.

use std::path::PathBuf;

use serde_json::{Value, json};
use tonic::Code;

use crate::harness::{Kindred, checkout};

fn fixtures() -> PathBuf {
    checkout().join("tests/fixtures")
}

/// Each fixture is a dataset with a model of every algorithm, and the commands that scripts/make_fixture.py ran on it.
#[test]
fn every_released_format_opens_whole_and_answers_as_it_did() {
    for folder in std::fs::read_dir(fixtures()).unwrap().map(|entry| entry.unwrap().path()) {
        let (file, opened, restored) = (folder.join("default.sqlite.gz"), Kindred::on_sqlite(), Kindred::new());
        std::fs::create_dir(opened.folder().join("data")).unwrap();
        let mut unpacked = flate2::read::GzDecoder::new(std::fs::File::open(&file).unwrap());
        std::io::copy(&mut unpacked, &mut std::fs::File::create(opened.folder().join("data/default.sqlite")).unwrap())
            .unwrap();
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
