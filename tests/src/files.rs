//! Files as people save them read like a clean one, or are refused with the way out.

use serde_json::json;

use crate::harness::{Kindred, parse_csv};

const CLEAN: &str =
    "user,item,time,value,note\nann,café,2026-01-25 14:30:00,1250.5,x\nbob,tea,2026-02-03 09:00:00,3,\n";

const FIRST: &str = r#"{"user": {"id": "ann"}, "item": "caf\u00e9", "time": "2026-01-25 14:30", "value": 1250.5, "context": {"note": "x"}}"#;
const SECOND: &str = r#"{"value": 3, "user_id": "bob", "item": "tea", "time": "2026-02-03T09:00:00Z", "other": null}"#;

fn stored(content: &[u8], flags: &[&str]) -> Vec<String> {
    let kindred = Kindred::new();
    kindred.write("events.csv", content);
    kindred.run(&[&["import", "events", "events.csv"], flags].concat());
    let database = kindred.database();
    let sql = "SELECT concat_ws(' ', user, item, datetime(time / 1000000, 'unixepoch'), value, lower(context)) FROM event_log";
    database.prepare(sql).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

fn with_times(first: &str, second: &str) -> String {
    CLEAN.replace("2026-01-25 14:30:00", first).replace("2026-02-03 09:00:00", second)
}

#[test]
fn other_spellings_give_the_same_events() {
    let expected = ["ann café 2026-01-25 14:30:00 1250.5 {\"note\":\"x\"}", "bob tea 2026-02-03 09:00:00 3.0"];
    let texts = [
        CLEAN.into(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " , ").replace("café", "\"café\""),
        CLEAN.replace(',', ";").replace("1250.5", "1.250,50 €"),
        CLEAN.replace("1250.5", "\"$1,250.50\""),
        CLEAN.replace("user,item,time,value,note", "User ID,itemId,TIMESTAMP, Value ,Note"),
        format!("Orders, all shops\n\n,,,,\n{}\n,,,,\n", CLEAN.replace("\nbob", "\n\nbob")),
        CLEAN.replace("3,\n", "3,NULL\n"),
        with_times("25/01/2026 14:30", "03/02/2026 9:00"),
        with_times("1/25/26 2:30 PM", "2/3/26 9:00 AM"),
        with_times("25.01.2026 14:30:00", "03.02.2026 09:00:00"),
        with_times("25 Jan 2026 14:30", "\"February 3, 2026 09:00\""),
        with_times("2026-01-25T15:30:00+01:00", "2026-02-03 09:00:00 UTC"),
        with_times("1769351400", "1770109200"),
        with_times("1769351400000", "1770109200000"),
        format!("{FIRST}\r\n\n{SECOND}\n"),
        format!(" [\n{FIRST},\n{SECOND}]"),
    ];
    for text in texts {
        assert_eq!(stored(text.as_bytes(), &[]), expected, "{text}");
    }
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(stored(&utf16, &[]), expected);
    let headless = CLEAN.split_once('\n').unwrap().1.replace(',', "\t");
    assert_eq!(stored(headless.as_bytes(), &["--columns", "user,item,time,value,note"]), expected);

    let database = tempfile::NamedTempFile::new().unwrap();
    let rows = "CREATE TABLE orders (who, item, time, value, note);
        INSERT INTO orders VALUES ('ann', 'café', 1769351400, 1250.5, 'x'), ('bob', 'tea', 1770109200, 3, NULL)";
    rusqlite::Connection::open(&database).unwrap().execute_batch(rows).unwrap();
    assert_eq!(
        stored(&std::fs::read(&database).unwrap(), &["--query", "SELECT * FROM orders", "--user", "who"]),
        expected
    );
    assert!(Kindred::new().refusal(&["import", "events", database.path().to_str().unwrap()]).contains("--query"));
}

#[test]
fn what_is_ambiguous_names_the_flag_that_settles_it() {
    let latin: Vec<u8> = CLEAN.chars().map(|c| c as u8).collect();
    let cases = [
        (with_times("03/04/2026", "05/04/2026").into_bytes(), ["--time-format", "month-first"], "2026-03-04"),
        (with_times("46047.5", "46056").into_bytes(), ["--time-format", "spreadsheet"], "2026-01-25 12:00:00"),
        (CLEAN.replace(',', ";").replace("1250.5", "1,250").into_bytes(), ["--decimal", "comma"], " 1.25 "),
        (latin, ["--encoding", "windows-1252"], "café"),
    ];
    for (content, flag, expected) in cases {
        let kindred = Kindred::new();
        kindred.write("events.csv", &content);
        let message = kindred.refusal(&["import", "events", "events.csv"]);
        assert!(message.contains(&flag.join(" ")), "{message}");
        assert!(stored(&content, &flag)[0].contains(expected));
    }
}

#[test]
fn kinds_come_from_all_of_a_column() {
    let kindred = Kindred::new();
    let file = "id,price,zip,tags,about,stock,added,country\n\
                a,$5,98101,x,A long story | of a thing that we sell here,t,2026-01-05,NA\n\
                b,NA,02134,x|y,Another long story of a thing that we sell,f,,DE\n";
    let read = kindred.import("items", file);
    let kinds: Vec<_> =
        read["columns"].as_array().unwrap()[1..].iter().map(|column| &column["kind"].as_str().unwrap()[5..]).collect();
    assert_eq!(kinds, ["NUMBER", "CATEGORY", "LIST", "TEXT", "BOOLEAN", "TIME", "CATEGORY"]);
    assert_eq!(
        kindred.answer(&["recommend", "--filter", "country = 'NA' AND price = 5"], "query\nq\n")[0]["item"],
        "a"
    );
}

#[test]
fn formulas_stay_text_in_output() {
    let kindred = Kindred::new();
    kindred.import("events", "user,item\nann,=1+1\nann,-5\n");
    let mut items: Vec<_> =
        kindred.answer(&["recommend"], "query\nq\n").into_iter().map(|row| row["item"].clone()).collect();
    items.sort();
    assert_eq!(items, ["'=1+1", "-5"]);
}

#[test]
fn a_dry_run_stores_nothing_and_rejects_can_be_mended() {
    let kindred = Kindred::on_sqlite();
    kindred.write(
        "events.csv",
        "user,item,time,value\nann,a,2026-01-01,1\nbob,=b,soon,2\ncy,c\ndee,d,2026-01-04,4\n,,2026-01-05,\n",
    );
    let import = ["import", "events", "events.csv", "--rejects", "bad.csv"];
    assert!(kindred.refusal(&import[..3]).contains("row 4"));
    let stats = std::fs::read_dir(kindred.folder().join("data")).unwrap().count();
    let dry = kindred.json(&[&import[..], &["--dry-run", "--dataset", "new"]].concat());
    assert_eq!([&dry["rows"], &dry["rejected"], &dry["stored"]], [5, 3, 0]);
    assert_eq!(std::fs::read_dir(kindred.folder().join("data")).unwrap().count(), stats);

    assert_eq!(kindred.json(&import)["stored"], 2);
    let bad = std::fs::read_to_string(kindred.folder().join("bad.csv")).unwrap();
    let causes: Vec<_> = parse_csv(&bad).into_iter().map(|row| row["rejected_because"].clone()).collect();
    assert!(
        causes[0].contains(r#"row 3, column "time": "soon""#)
            && causes[1].contains("row 4: has 2 cells")
            && causes[2].contains("row 6"),
        "{causes:?}"
    );
    kindred.write("events.csv", bad.replacen("soon", "2026-01-02", 1));
    assert_eq!(kindred.json(&import)["stored"], 2);
    assert!(kindred.run(&["export", "events"]).contains("\n,,bob,'=b,2026-01-02T00:00:00Z,2,\n"));
}

#[test]
fn every_format_of_export_is_read_back_unchanged() {
    let kindred = Kindred::new();
    let server = kindred.serve();
    let vector: Vec<f64> = (1..=8).map(|n| f64::from(n) / 10.0 + 0.01).collect();
    let attributes = json!({
        "formula": "=1+1", "quoted": "'=1", "word": "NULL", "story": "one, \"two\"\nthree", "price": 1.234, "new": true,
        "zip": "02134", "code": "1234567890123456789", "tags": ["a|b", "c"], "time": "2026-01-05T10:00:00.000123Z", "vector": vector,
    });
    let dated = |time: &str, price: f64| json!({"id": "007", "time": time, "attributes": {"price": price}});
    server.call("UpsertItems", json!({"items": [{"id": "NA", "attributes": attributes}, dated("2026-01-01T00:00:00Z", 5.0), dated("2026-02-01T00:00:00Z", -6.5)]}));
    let events = [
        json!({"id": "e1", "type": "view", "user": "@ann", "item": "NA", "group": "g", "value": -0.1, "context": attributes}),
        json!({"item": "007"}),
    ];
    server.call("RecordEvents", json!({"events": events}));
    let listed = |dataset: &str| {
        let past = json!({"dataset": dataset, "id": "007", "asOf": "2026-01-15T00:00:00Z"});
        [
            server.call("ListItems", json!({"dataset": dataset})),
            server.call("ListEvents", json!({"dataset": dataset})),
            server.call("GetItem", past),
        ]
    };
    for (dataset, file) in [("a", "t.csv"), ("b", "t.jsonl.gz"), ("c", "t.parquet")] {
        for table in ["items", "events"] {
            kindred.run(&["export", table, file, "--history", "--server", &server.address]);
            kindred.run(&["import", table, file, "--dataset", dataset, "--server", &server.address]);
        }
        assert_eq!(listed(dataset), listed("default"), "{file}");
        assert_eq!(kindred.json(&["import", "events", file])["stored"], 0);
    }
    assert!(kindred.run(&["export", "items"]).contains(",'=1+1,"));
}

#[test]
fn a_word_among_many_prices_is_a_bad_cell() {
    let kindred = Kindred::new();
    kindred.write(
        "items.csv",
        format!("id,price\n{}last,about 12\n", (0..30).map(|n| format!("i{n},{n}.5\n")).collect::<String>()),
    );
    assert!(
        kindred
            .refusal(&["import", "items", "items.csv"])
            .contains(r#"row 32, column "price": "about 12" is not a number"#)
    );
}
