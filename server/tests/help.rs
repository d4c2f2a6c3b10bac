//! Having a test here also makes `cargo test` build the binary that the `tests` package drives.

#[test]
fn train_help_lists_every_algorithm() {
    let help = std::process::Command::new(env!("CARGO_BIN_EXE_kindred")).args(["train", "--help"]).output().unwrap();
    let help = String::from_utf8(help.stdout).unwrap();
    for entry in kindred_models::registry::all() {
        assert!(help.contains(&format!("  {} ", entry.name)), "{help}");
    }
}
