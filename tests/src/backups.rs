//! Backups, and restoring them over whatever is there.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::Stdio;

use serde_json::json;
use tonic::Code;

use crate::durability::batch;
use crate::harness::{Kindred, eventually, marketplace, parse_csv};

fn import_shop(kindred: &Kindred) {
    let rows: String = (0..5_000).map(|n| format!("u{},i{}\n", n % 99, n % 47)).collect();
    kindred.import("events", format!("user,item\n{rows}"));
}

fn read(kindred: &Kindred, name: &str) -> Vec<u8> {
    std::fs::read(kindred.folder().join(name)).unwrap()
}

#[test]
fn a_restore_brings_back_the_data_and_the_models_of_a_running_server() {
    let (kindred, _) = marketplace(30, 200);
    let server = kindred.serve();
    let state = || (server.recommended(json!({"model": "m", "user": "client-1"})), kindred.run(&["export", "events"]));
    server.train("m", json!({"algorithm": "als"}));
    let before = state();
    kindred.run(&["backup", "shop.gz"]);
    server.call("DeleteItems", json!({"ids": [before.0[0]]}));
    server.call("RecordEvents", batch("late"));
    server.train("m", json!({"algorithm": "random"}));
    assert!(kindred.refusal(&["restore", "shop.gz"]).contains("it has data"));
    kindred.run(&["backup", "cut"]);
    let whole = std::fs::read(kindred.folder().join("cut")).unwrap();
    kindred.write("cut", &whole[..whole.len() / 2]);
    assert!(kindred.refusal(&["restore", "cut", "--replace"]).contains("damaged"));

    kindred.run(&["restore", "shop.gz", "--replace"]);
    eventually(|| state() == before);
    server.call("RecordEvents", batch("later"));
    server.train("m", json!({"algorithm": "popular"}));
    assert_eq!(server.call("Recommend", json!({"model": "m", "k": 100}))["items"].as_array().unwrap().len(), 50);
    let ids: BTreeSet<_> = parse_csv(&state().1).into_iter().map(|row| row["user"].clone()).collect();
    assert!(ids.contains("later") && !ids.contains("late"));
}

#[test]
fn a_backup_with_any_byte_changed_is_refused_and_a_whole_one_is_a_dataset() {
    let kindred = Kindred::on_sqlite();
    import_shop(&kindred);
    kindred.run(&["backup", "whole"]);
    let whole = read(&kindred, "whole");
    for position in (0..whole.len()).step_by(whole.len() / 12).chain([18, whole.len() - 1]) {
        let mut changed = whole.clone();
        changed[position] ^= 1;
        kindred.write("changed", changed);
        assert!(kindred.refusal(&["restore", "changed", "--replace"]).contains("checksum"), "byte {position}");
    }
    kindred.write("data/copy.sqlite", whole);
    kindred.write("more.csv", "user,item\nann,tea\n");
    kindred.run(&["import", "events", "more.csv", "--dataset", "copy"]);
    assert_eq!(kindred.json(&["restore", "data/copy.sqlite", "--replace"])["events"], 5_001);
}

#[test]
fn a_damaged_dataset_is_refused_and_a_backup_replaces_it_under_a_running_server() {
    let kindred = Kindred::on_sqlite();
    import_shop(&kindred);
    kindred.run(&["backup", "good.gz"]);
    let damages: [fn(&mut Vec<u8>); 4] = [
        |file| file.truncate(file.len() / 2),
        |file| file.clear(),
        |file| file[..100].fill(7),
        |file| file[16_384..].fill(0),
    ];
    for (n, damage) in damages.into_iter().enumerate() {
        kindred.run(&["erase", "--user", "nobody"]);
        let mut file = read(&kindred, "data/default.sqlite");
        damage(&mut file);
        kindred.write("data/default.sqlite", file);
        assert!(kindred.refusal(&["stats"]).contains("damaged"), "damage {n}");
        assert!(kindred.refusal(&["restore", "good.gz"]).contains("say to replace it"), "damage {n}");
        let server = kindred.serve();
        server.refuses("Recommend", json!({}), Code::DataLoss, "damaged");
        let through = ["--server", &server.address];
        let words = [&["restore", "good.gz", "--replace"], &through[..n % 2 * 2]].concat();
        assert_eq!(kindred.json(&words)["events"], 5_000);
        server.call("RecordEvents", batch("late"));
        assert_eq!((server.recommended(json!({"k": 100})).len(), kindred.events()), (47, 5_020), "damage {n}");
    }
}

#[cfg(unix)]
#[test]
fn a_backup_keeps_its_targets_permissions_and_goes_through_links_and_pipes() {
    use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
    let kindred = Kindred::new();
    import_shop(&kindred);
    let path = |name: &str| kindred.folder().join(name);
    kindred.write("private", "");
    std::fs::set_permissions(path("private"), PermissionsExt::from_mode(0o600)).unwrap();
    symlink("private", path("link")).unwrap();
    symlink("not-yet", path("dangling")).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(path("pipe")).status().unwrap().success());
    std::thread::scope(|scope| {
        scope.spawn(|| kindred.write("piped", read(&kindred, "pipe")));
        ["link", "dangling", "pipe"].iter().for_each(|target| _ = kindred.run(&["backup", target]));
    });
    assert_eq!(path("private").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(path("link").is_symlink() && path("dangling").is_symlink());
    assert!(path("pipe").metadata().unwrap().file_type().is_fifo());
    for file in ["private", "not-yet", "piped"] {
        assert_eq!(kindred.json(&["restore", file, "--replace"])["events"], 5_000);
    }
}

#[test]
fn a_backup_or_a_restore_that_is_killed_leaves_no_copy() {
    let kindred = Kindred::new();
    import_shop(&kindred);
    let temporary = tempfile::tempdir().unwrap();
    let start = |words: &[&str]| {
        let mut command = kindred.command(words);
        command.env("TMPDIR", temporary.path()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
    };
    let (mut backup, mut restore) = (start(&["backup", "-"]), start(&["restore", "-", "--dataset", "copy"]));
    // Each is then part of the way through, and waits for its pipe.
    std::io::Read::read_exact(backup.stdout.as_mut().unwrap(), &mut [0; 100]).unwrap();
    restore.stdin.as_mut().unwrap().write_all(&vec![0; 16 << 20]).unwrap();
    for process in [&mut backup, &mut restore] {
        process.kill().unwrap();
        process.wait().unwrap();
    }
    assert_eq!(temporary.path().read_dir().unwrap().count(), 0);
}
