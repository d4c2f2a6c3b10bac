//! Each event counts once.

use std::io::Write;

use crate::harness::Kindred;

const HEADER: &str = "user,item,time,tags\n";

#[test]
fn repeats_and_overlaps_count_once_and_real_repeats_twice() {
    let kindred = Kindred::new();
    let monday = "ann,milk,2026-01-05 10:00,a\nann,milk,2026-01-05 10:00,a\nbob,tea,2026-01-05 11:00,b\n";
    assert_eq!(kindred.import("events", [HEADER, monday].concat())["stored"], 3);
    assert_eq!(kindred.import("events", [HEADER, monday].concat())["duplicates"], 3);
    // Re-sorted, with other column order, a third purchase, and a row that makes `tags` a list.
    let overlap = "tags,time,item,user\na|b,2026-01-06 09:00,tea,cy\nb,2026-01-05T11:00:00Z,tea,bob\n".to_owned()
        + &"a,2026-01-05 10:00,milk,ann\n".repeat(3);
    assert_eq!(kindred.import("events", overlap)["stored"], 2);
    assert_eq!(kindred.events(), 5);
}

#[test]
fn changing_a_kind_keeps_events_recognisable() {
    let (kindred, file) = (Kindred::new(), "user,item,time,store\nann,milk,2026-01-05,330\n");
    kindred.import("events", file);
    kindred.run(&["schema", "--set", "event.store=category"]);
    assert_eq!(kindred.import("events", file)["duplicates"], 1);
}

#[test]
fn untimed_rows_are_known_by_file_and_position() {
    let (kindred, first) = (Kindred::new(), "user,item\nann,milk\nann,milk\nbob,tea\n");
    kindred.import("events", first);
    kindred.write("copy.csv", first.replace('\n', "\r\n"));
    assert_eq!(kindred.json(&["import", "events", "copy.csv"])["stored"], 0);
    assert_eq!(kindred.import("events", [first, "cy,tea\n"].concat())["stored"], 1);
    assert_eq!(kindred.import("events", "user,item\nann,milk\ndee,jam\n")["stored"], 2);
    assert_eq!(kindred.events(), 6);
}

#[test]
fn an_id_counts_once_and_other_content_is_reported() {
    let kindred = Kindred::new();
    kindred.import("events", "id,user,item\ne1,ann,milk\ne2,bob,tea\ne1,ann,milk\n");
    let again = kindred.import("events", "id,user,item\ne1,ann,milk\ne2,bob,coffee\n");
    assert_eq!((&again["duplicates"], &again["conflicting_ids"][0]), (&1.into(), &"e2".into()));
    let stats = kindred.json(&["stats"]);
    assert_eq!((&stats["events"], &stats["items"]), (&2.into(), &2.into()));
}

#[test]
fn an_interrupted_import_resumes() {
    const ROWS: u64 = 400_000;
    for timed in [true, false] {
        let kindred = Kindred::new();
        let rows = (0..ROWS).map(|n| {
            format!(
                "u{},i{}{}\n",
                n % 7,
                n % 5,
                if timed { format!(",{}", 1_700_000_000 + n / 100) } else { String::new() }
            )
        });
        let mut file = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        write!(file, "user,item{}\n{}", if timed { ",time" } else { "" }, rows.collect::<String>()).unwrap();
        kindred.write("big.csv.gz", file.finish().unwrap());
        assert_eq!(kindred.events(), 0);
        let database = kindred.database();
        let mut import =
            kindred.command(&["import", "events", "big.csv.gz"]).stdout(std::process::Stdio::null()).spawn().unwrap();
        let has_begun =
            || database.query_row("SELECT next_event > 0 FROM state", [], |row| row.get(0)).unwrap_or(false);
        while !has_begun() && import.try_wait().unwrap().is_none() {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        import.kill().unwrap();
        import.wait().unwrap();
        let before = kindred.events();
        assert!(before > 0);
        assert_eq!(kindred.json(&["import", "events", "big.csv.gz"])["stored"], ROWS - before);
        assert_eq!(kindred.events(), ROWS);
    }
}

#[test]
fn ids_stay_distinct_through_import_restart_and_output() {
    let ids = ["007", "7", "1e3", "1000", "9007199254740993001", "9007199254740993002"];
    let kindred = Kindred::new();
    let rows: String = ids.iter().map(|id| format!("{id},{id},2026-01-05,{id}\n")).collect();
    kindred.import("events", format!("user,item,time,code\n{rows}"));
    kindred.run(&["train", "m", "--algorithm", "popular"]);
    let queries: String = ids.iter().map(|id| format!("{id},{id}\n")).collect();
    let listed = kindred.answer(&["recommend", "--exclude-seen"], &format!("query,user\n{queries}"));
    for id in ids {
        let mut items: Vec<_> = listed.iter().filter(|row| row["query"] == id).map(|row| &*row["item"]).collect();
        items.push(id);
        items.sort_by_key(|item| ids.iter().position(|id| id == item));
        assert_eq!(items, ids);
    }
    let server = kindred.serve();
    let events = server.call("ListEvents", serde_json::json!({}))["events"].clone();
    for (event, id) in events.as_array().unwrap().iter().zip(ids) {
        assert!(
            [&event["user"], &event["item"], &event["context"]["code"]].iter().all(|field| *field == id),
            "{event}"
        );
    }
    let only = server.recommended(serde_json::json!({"filter": "id = 9007199254740993002"}));
    assert_eq!(only, ["9007199254740993002"]);
}

#[test]
fn a_bad_row_is_named_and_nothing_is_stored() {
    let good = "ann,milk,2026-01-05,1\n".repeat(70_000);
    for (bad, place) in [
        ("bob,tea,2026-13-45,1", "row 70002, column \"time\""),
        ("bob,tea,2026-01-05,NaN", "row 70002, column \"value\": NaN is not a finite number"),
        ("bob,tea,2026-01-05,inf", "row 70002, column \"value\""),
        ("bob,tea,2026-01-05,lots", "row 70002, column \"value\": \"lots\" is not a number"),
        ("bob,tea", "row 70002: has 2 cells"),
        ("Total,,,70000", "row 70002: looks like a row of totals"),
        (",,2026-01-05,", "row 70002: an event needs"),
    ] {
        let kindred = Kindred::new();
        kindred.write("bad.csv", format!("user,item,time,value\n{good}{bad}\n"));
        let message = kindred.refusal(&["import", "events", "bad.csv"]);
        assert!(message.contains(&format!("bad.csv {place}")), "{message}");
        assert_eq!(kindred.events(), 0);
    }
}

#[test]
fn flags_name_columns() {
    let kindred = Kindred::new();
    kindred.write("orders.csv", "customer_no,sku,user\n1,a,staff\n");
    kindred.write("items.csv", "sku,time\nb,30\n");
    assert!(kindred.refusal(&["import", "items", "items.csv"]).contains("--id COLUMN"));
    assert!(kindred.refusal(&["import", "events", "orders.csv", "--item", "code"]).contains("no column \"code\""));
    kindred.run(&["import", "events", "orders.csv", "--user", "customer_no", "--item", "sku"]);
    kindred.run(&["import", "items", "items.csv", "--id", "sku"]);
    let server = kindred.serve();
    let event = &server.call("ListEvents", serde_json::json!({}))["events"][0];
    assert_eq!((&event["user"], &event["context"]["user"]), (&"1".into(), &"staff".into()));
    assert_eq!(server.call("GetItem", serde_json::json!({"id": "b"}))["item"]["attributes"]["time"], 30.0);
}
