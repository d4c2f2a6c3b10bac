//! Files as people save them read like a clean one, or are refused with the way out.

use crate::harness::Kindred;

const CLEAN: &str =
    "user,item,time,value,note\nann,café,2026-01-25 14:30:00,1250.5,x\nbob,tea,2026-02-03 09:00:00,3,\n";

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
    ];
    for text in texts {
        assert_eq!(stored(text.as_bytes(), &[]), expected, "{text}");
    }
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(stored(&utf16, &[]), expected);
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
