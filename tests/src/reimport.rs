//! Importing a file again, after the dataset or the export has changed.

use serde_json::json;

use crate::harness::{Kindred, parse_csv, sorted};

/// How many rows were stored, were there already, and were updated.
fn import(kindred: &Kindred, name: &str, content: &str) -> [u64; 3] {
    kindred.write(name, content);
    let reply = kindred.json(&["import", "events", name]);
    let [stored, duplicates, conflicts, updated] =
        ["stored", "duplicates", "conflicts", "updated"].map(|count| reply[count].as_u64().unwrap());
    [stored, duplicates + conflicts, updated]
}

/// Some columns of each event, in order of arrival.
fn events(kindred: &Kindred, columns: &[&str]) -> Vec<String> {
    let rows = parse_csv(&kindred.run(&["export", "events"]));
    rows.iter().map(|row| Vec::from_iter(columns.iter().map(|column| row[*column].as_str())).join(" ")).collect()
}

#[test]
fn merged_guests_are_known_again() {
    let timed = "user,item,group,time\nguest,a,,2026-06-01T10:00:00Z\nguest,a,,2026-06-01T10:00:00Z\n,b,visit,2026-06-01T10:01:00Z\n";
    for file in [timed, "user,item,group\nguest,a,\nguest,a,\n,b,visit\n"] {
        let kindred = Kindred::new();
        let server = kindred.serve();
        import(&kindred, "a.csv", file);
        server.call("MergeGuest", json!({"guestUser": "guest", "user": "old-ann"}));
        server.call("MergeGuest", json!({"guestUser": "old-ann", "user": "ann"}));
        server.call("MergeGuest", json!({"guestGroup": "visit", "user": "bob"}));
        assert_eq!(import(&kindred, "a.csv", file), [0, 3, 0]);
        assert_eq!(events(&kindred, &["user", "item"]), ["ann a", "ann a", "bob b"]);
    }
}

#[test]
fn a_change_of_time_zone_moves_local_times_and_doubles_nothing() {
    let kindred = Kindred::new();
    let hourly = |hours: std::ops::Range<u8>| {
        format!(
            "user,item,time,due\n{}",
            String::from_iter(hours.map(|hour| format!("ann,a,2026-06-01 {hour:02}:00,2026-07-01 09:00\n")))
        )
    };
    let exact = "user,item,time\nbob,b,2026-06-01T10:00:00Z\nbob,b,2026-06-01T14:00:00Z\n";
    import(&kindred, "local.csv", &hourly(0..10));
    import(&kindred, "exact.csv", exact);
    kindred.run(&["schema", "--set", "time_zone=America/New_York"]);
    assert_eq!(import(&kindred, "local.csv", &hourly(0..12)), [2, 10, 10]);
    assert_eq!(import(&kindred, "local.csv", &hourly(6..16)), [4, 6, 0]);
    assert_eq!(import(&kindred, "exact.csv", exact), [0, 2, 0]);

    let fresh = Kindred::new();
    fresh.run(&["schema", "--set", "time_zone=America/New_York"]);
    import(&fresh, "local.csv", &hourly(0..16));
    import(&fresh, "exact.csv", exact);
    let [found, expected] = [kindred, fresh].map(|kindred| sorted(events(&kindred, &["user", "time", "due"])));
    assert_eq!(found, expected);
}

#[test]
fn deleted_untimed_rows_are_stored_again_from_each_of_their_files() {
    let kindred = Kindred::new();
    let files = [("monday.csv", "user,item\nann,a\nbob,b\n"), ("tuesday.csv", "user,item\nann,a\ncy,c\n")];
    let import_all = || files.map(|(name, content)| import(&kindred, name, content));
    assert_eq!(import_all(), [[2, 0, 0]; 2]);
    kindred.serve().call("DeleteEvents", json!({"selectors": [{"user": "ann"}]}));
    assert_eq!(import_all(), [[1, 1, 0]; 2]);
    assert_eq!(import_all(), [[0, 2, 0]; 2]);
    assert_eq!(import(&kindred, "monday.csv", "user,item\nann,a\nbob,b\nann,a\n"), [1, 2, 0]);
    assert_eq!(import(&kindred, "renamed.csv", "user,item\nann,a\nbob,b\nann,a\n"), [0, 3, 0]);
}

#[test]
fn an_export_that_gains_or_loses_a_column_adds_to_its_events() {
    for (time, first, second) in [(",time", ",2026-06-01T10:00:00Z", ",2026-06-02T11:00:00Z"), ("", "", "")] {
        for column in ["coupon", "value", "group", "type", "id"] {
            let kindred = Kindred::new();
            let narrow =
                format!("user,item,store{time}\nann,a,north{first}\nann,a,north{first}\nbob,b,south{second}\n");
            let wide =
                format!("user,item,{column}{time}\nann,a,7{first}\nann,a,{first}\nbob,b,8{second}\ncy,c,9{second}\n");
            import(&kindred, "export.csv", &narrow);
            assert_eq!(import(&kindred, "export.csv", &wide)[..2], [1, 3], "{wide}");
            assert_eq!(import(&kindred, "export.csv", &wide), [0, 4, 0], "{wide}");
            assert_eq!(import(&kindred, "export.csv", &narrow), [0, 3, 0], "{wide}");
            assert_eq!(
                sorted(events(&kindred, &["user", "store", column])),
                ["ann north ", "ann north 7", "bob south 8", "cy  9"]
            );
        }
    }
}

#[test]
fn rows_that_differ_in_a_shared_column_or_may_be_of_another_kind_are_new() {
    let kindred = Kindred::new();
    import(&kindred, "a.csv", "user,item,time,store\nann,a,2026-06-01,north\n");
    assert_eq!(import(&kindred, "b.csv", "user,item,time,store\nann,a,2026-06-01,south\n"), [1, 0, 0]);
    assert_eq!(import(&kindred, "c.csv", "user,item,time,type\nann,a,2026-06-01,view\n"), [1, 0, 0]);
    assert_eq!(import(&kindred, "d.csv", "user,item,time,tag\nann,a,2026-06-01,funny\n"), [1, 0, 0]);
}
