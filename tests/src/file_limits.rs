//! A file of any format is refused at a row that is too long, and read in little memory otherwise.

use std::io::Write;
use std::sync::Arc;

use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType};
use parquet::file::properties::{WriterProperties, WriterVersion};
use parquet::file::writer::SerializedFileWriter;
use serde_json::json;

use crate::harness::{Kindred, Server, parse_csv};

const MIB: usize = 1 << 20;

/// Gzip's members may be joined, so a piece that repeats is packed once.
fn gzip(start: &str, piece: &str, mebibytes: usize, end: &str) -> Vec<u8> {
    let pack = |text: &str| {
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packed.write_all(text.as_bytes()).unwrap();
        packed.finish().unwrap()
    };
    [pack(start), pack(&piece.repeat(MIB / piece.len())).repeat(mebibytes), pack(end)].concat()
}

/// Two rows, of which the second has this user, and a list that repeats `entry`.
fn parquet(version: WriterVersion, user: &str, entry: &str, entries: usize) -> Vec<u8> {
    let schema = "message table { required binary user (STRING);
        required group tags (LIST) { repeated group list { required binary element (STRING); } } }";
    let schema = Arc::new(parquet::schema::parser::parse_message_type(schema).unwrap());
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).set_writer_version(version);
    let mut file = SerializedFileWriter::new(Vec::new(), schema, properties.build().into()).unwrap();
    let mut group = file.next_row_group().unwrap();
    let mut users = group.next_column().unwrap().unwrap();
    users.typed::<ByteArrayType>().write_batch(&["ann".into(), user.into()], None, None).unwrap();
    users.close().unwrap();
    let mut tags = group.next_column().unwrap().unwrap();
    let repeated = Vec::from_fn(1 + entries, |n| i16::from(n > 1));
    let values = vec![ByteArray::from(entry); repeated.len()];
    tags.typed::<ByteArrayType>().write_batch(&values, Some(&vec![1; values.len()]), Some(&repeated)).unwrap();
    tags.close().unwrap();
    group.close().unwrap();
    file.into_inner().unwrap()
}

/// Where the system tells it.
fn assert_peak_memory_below(server: &Server, mebibytes: usize) {
    let Ok(status) = std::fs::read_to_string(format!("/proc/{}/status", server.child.id())) else { return };
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak = peak.trim().trim_end_matches(" kB").parse::<usize>().unwrap() / 1024;
    assert!(peak < mebibytes, "{peak} MiB");
}

#[test]
fn every_format_refuses_a_long_row() {
    let kindred = Kindred::on_sqlite();
    let server = kindred.serve();
    let files = [
        gzip(r#"[{"user":"a"}, {"user":"a","l":["#, "1,", 300, "1]}]"),
        gzip(r#"[{"user":"a"}, {"user":""#, "a", 300, r#""}]"#),
        gzip("{\"user\":\"a\"}\n{\"user\":\"", "a", 300, "\"}\n"),
        gzip("user\n", "a", 300, "\n"),
        parquet(WriterVersion::PARQUET_1_0, &"a".repeat(17 * MIB), "x", 1),
        parquet(WriterVersion::PARQUET_1_0, "bob", &"x".repeat(MIB / 4), 1_000),
        parquet(WriterVersion::PARQUET_1_0, "bob", "x", 2_100_000),
        parquet(WriterVersion::PARQUET_2_0, "bob", "x", 2_100_000),
    ];
    for (n, file) in files.iter().enumerate() {
        kindred.write("file", file);
        let message = kindred.refusal(&["import", "events", "file", "--server", &server.address]);
        assert!(message.contains("file row 2: is over 16 MiB long"), "{n}: {message}");
    }
    assert_peak_memory_below(&server, 300);

    rusqlite::Connection::open(kindred.folder().join("shop.db")).unwrap().execute_batch("CREATE TABLE t (a)").unwrap();
    for query in ["SELECT zeroblob(9e8) AS user", "SELECT zeroblob(9e6) AS user, zeroblob(9e6) AS item"] {
        let message = kindred.refusal(&["import", "events", "shop.db", "--query", query]);
        assert!(message.contains("shop.db row 1: is over 16 MiB long"), "{message}");
    }
}

#[test]
fn the_limit_is_on_a_row_and_not_on_the_array() {
    let kindred = Kindred::new();
    let row = format!("{{\"user\":\"ann\",\"note\":\"{}\"}},", "x".repeat(1 << 16));
    kindred.write("file", gzip("[", &row, 20, r#"{"user":"bob"}]"#));
    assert_eq!(kindred.json(&["import", "events", "file", "--dry-run"])["rows"], 20 * (MIB / row.len()) + 1);
}

#[test]
fn rows_within_the_limit_take_little_memory() {
    let kindred = Kindred::on_sqlite();
    let server = kindred.serve();
    let deep = format!("{{\"user\":\"a\",{}", format!("\"{}\":{{", "k".repeat(100_000)).repeat(100));
    for (file, cause) in [
        (gzip(r#"{"user":"a","l":["#, "1,", 8, "1]}\n"), "has 4194305 entries; the limit is 10000"),
        (gzip("user,l\na,", "x|", 8, "x\n"), "has 4194305 entries; the limit is 10000"),
        (gzip("user,value\na,", "1 ", 8, "1\n"), "is not a number"),
        (deep.into_bytes(), "has a name of over"),
    ] {
        kindred.write("file", file);
        let message = kindred.refusal(&["import", "events", "file", "--server", &server.address]);
        assert!(message.contains(cause) && message.len() < 1_000, "{message:.1000}");
    }
    assert_peak_memory_below(&server, 250);
}

#[test]
fn columns_that_come_late_lose_no_rows() {
    let kindred = Kindred::new();
    let mut last: serde_json::Value = (0..100).map(|n| (format!("f{n}"), n)).collect();
    last["user"] = json!("last");
    let rows: String = (0..30_000).map(|n| format!("{{\"user\":\"u{n}\"}}\n")).collect();
    kindred.import("events", format!("{rows}{last}\n"));
    let exported = kindred.run(&["export", "events", "--format", "jsonl"]);
    assert!(exported.starts_with(&rows));
    assert_eq!(serde_json::from_str::<serde_json::Value>(&exported[rows.len()..]).unwrap(), last);
}

#[test]
fn bad_rows_of_json_are_set_aside_whole() {
    let kindred = Kindred::new();
    kindred.write(
        "file",
        r#"[{"user": "a"}, [1, {"x": 2}] , {"user": 1e30, "item": "i"}, {"user": "b", "l": [{"a": []}, 1.5]}]"#,
    );
    assert_eq!(kindred.json(&["import", "events", "file", "--rejects", "bad.csv"])["stored"], 2);
    let bad = parse_csv(&std::fs::read_to_string(kindred.folder().join("bad.csv")).unwrap());
    assert_eq!([&bad[0]["user"], &bad[1]["user"]], [r#"[1, {"x": 2}]"#, r#"{"user": 1e30, "item": "i"}"#]);
    assert_eq!(parse_csv(&kindred.run(&["export", "events"]))[1]["l"], r#"[{"a":[]},1.5]"#);
}
