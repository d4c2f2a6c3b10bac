//! What the README and the manual promise.

use std::path::Path;
use std::process::Command;

use clap::Parser;

use crate::harness::{Kindred, binary, checkout};

#[test]
fn the_demo_runs_and_its_advice_works() {
    let kindred = Kindred::new();
    let tour = kindred.run(&["demo"]);
    for part in ["synthetic", "medium-scope, medium-budget photography", "kept for this job", "Saturday", "ndcg", "mae"]
    {
        assert!(tour.contains(part), "{part} is not in\n{tour}");
    }
    let advice = tour.lines().find_map(|line| line.trim().strip_prefix("kindred recommend ")).unwrap();
    assert_eq!(kindred.run(&[vec!["recommend"], advice.split(' ').collect()].concat()).lines().count(), 11);
}

#[test]
fn the_readme_lists_every_algorithm_as_the_registry_does() {
    let readme = std::fs::read_to_string(checkout().join("README.md")).unwrap();
    for algorithm in Kindred::new().json(&["algorithms"])["algorithms"].as_array().unwrap() {
        let row = format!("| `{}` | {} |", algorithm["name"].as_str().unwrap(), algorithm["summary"].as_str().unwrap());
        assert!(readme.contains(&row), "the README lacks {row}");
    }
}

#[test]
fn train_help_lists_every_algorithm() {
    let help = Kindred::new().run(&["train", "--help"]);
    for entry in kindred_models::registry::all() {
        assert!(help.contains(&format!("  {} ", entry.name)), "{help}");
    }
}

/// The commands of a page's `sh` blocks.
fn commands(page: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(checkout().join(page)).unwrap().replace("\\\n", "");
    let blocks = text.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap());
    blocks.flat_map(str::lines).map(String::from).collect()
}

/// Runs commands in a shell in an empty folder, and returns what they print. A server gets a free port.
fn follow(commands: impl IntoIterator<Item = String>) -> String {
    let (kindred, mut server, mut printed) = (Kindred::new(), None, String::new());
    for command in commands {
        if command.starts_with("kindred serve") {
            server = Some(kindred.serve());
            continue;
        }
        let command = command.replace("localhost:50051", server.as_ref().map_or("", |server| &server.address));
        let command = command.replace("scripts/", &format!("{}/scripts/", checkout().display()));
        let path = format!("{}:{}", binary().parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut shell = Command::new("sh");
        let output = shell
            .args(["-c", &command])
            .current_dir(kindred.folder())
            .envs([("PATH", &*path), ("KINDRED_DATA", "data")])
            .output()
            .unwrap();
        assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
        printed += &String::from_utf8_lossy(&output.stdout);
    }
    printed
}

#[test]
fn the_readme_works_in_an_empty_folder() {
    let own = commands(Path::new("README.md")).into_iter().skip_while(|command| !command.starts_with("kindred import"));
    assert!(follow(["kindred sample marketplace".into()].into_iter().chain(own)).contains("client-7,10,freelancer-"));
}

#[test]
fn the_marketplace_and_rentals_walk_throughs_work() {
    assert!(follow(commands(Path::new("docs/marketplace.md"))).contains(r#""placement":"search""#));
    assert!(follow(commands(Path::new("docs/rentals.md"))).contains(r#""known":false"#));
}

#[test]
#[ignore = "downloads its data from PyPI"]
fn the_shop_walk_through_works() {
    assert!(follow(commands(Path::new("docs/shop.md"))).contains("1469307 events stored"));
}

#[test]
fn every_command_in_the_manual_is_one_that_kindred_takes() {
    let pages = std::fs::read_dir(checkout().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let all: Vec<_> = pages.filter(|page| page.extension().unwrap() == "md").flat_map(|page| commands(&page)).collect();
    let folder = tempfile::tempdir().unwrap();
    assert!(all.len() > 50);
    for command in all.iter().filter(|command| command.starts_with("kindred ")) {
        let script = format!("kindred() {{ printf '%s\\0' kindred \"$@\" >&3; }}; exec 3>&1; {command}");
        let words = Command::new("sh").args(["-c", &script]).current_dir(&folder).output().unwrap().stdout;
        let parsed = kindred::cli::Arguments::try_parse_from(String::from_utf8(words).unwrap().split_terminator('\0'));
        parsed.unwrap_or_else(|error| panic!("{command}: {error}"));
    }
    assert!(Kindred::new().run(&["completions", "bash"]).contains("--dry-run"));
}
