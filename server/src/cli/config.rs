//! The file of settings that `--config` names.

use std::path::Path;

use anyhow::{Context, ensure};

/// A line's name and value. Nothing in the value is expanded or unescaped, since it may be a password.
fn setting(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
    let name = Some(name.trim()).filter(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))?;
    let is_comment = |rest: &str| rest.starts_with([' ', '\t']) && rest.trim_start().starts_with('#');
    if let Some(quote) = value.trim_start().chars().next().filter(|first| matches!(first, '\'' | '"')) {
        let quoted = &value.trim_start()[1..];
        let mut ends = quoted.match_indices(quote).map(|(at, _)| at);
        let end = ends.find(|at| at + 1 == quoted.len() || is_comment(&quoted[at + 1..]))?;
        return Some((name, &quoted[..end]));
    }
    let end = value.char_indices().map(|(at, _)| at).find(|&at| is_comment(&value[at..]));
    Some((name, value[..end.unwrap_or(value.len())].trim()))
}

/// Sets the variables that the file names and the environment does not. `command` knows which there are.
pub fn load(path: &Path, command: &clap::Command) -> anyhow::Result<()> {
    let file = path.display();
    let flags = command.get_arguments().chain(command.get_subcommands().flat_map(clap::Command::get_arguments));
    let known: Vec<_> = flags.filter_map(clap::Arg::get_env).collect();
    let text = std::fs::read_to_string(path).with_context(|| file.to_string())?;
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    for (number, line) in lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
        // The message does not repeat the line, which may hold a secret.
        let (name, value) =
            setting(line).with_context(|| format!("{file}: line {number} is not KINDRED_NAME=value"))?;
        ensure!(known.iter().any(|known| *known == name), "{file}: there is no setting {name}");
        // dotenvy sets the variable, and would expand whatever is not escaped.
        let escaped = value.replace('\\', r"\\").replace('"', "\\\"").replace('$', r"\$");
        dotenvy::from_read(format!("{name}=\"{escaped}\"").as_bytes())?;
    }
    Ok(())
}
