//! A leading apostrophe keeps a cell as text: from a spreadsheet that would run it, or a reader that would drop it.

use std::borrow::Cow;

/// Whether a cell says that it has no value.
pub(super) fn is_missing(cell: &str) -> bool {
    matches!(cell, "" | "NA" | "N/A" | "n/a" | "#N/A" | "NULL" | "null" | "\\N" | "<NA>")
}

/// Apostrophes that are already there do not count, so that every text has one spelling.
fn is_formula(text: &str) -> bool {
    let text = text.trim_start_matches('\'');
    text.starts_with(['=', '@', '\t', '\r']) || (text.starts_with(['+', '-']) && text.parse::<f64>().is_err())
}

fn needs_guard(text: &str) -> bool {
    let bare = text.trim_start_matches('\'');
    is_formula(bare) || (is_missing(bare) && !bare.is_empty())
}

fn guarded(text: &str, is_needed: bool) -> Cow<'_, str> {
    if is_needed { format!("'{text}").into() } else { text.into() }
}

/// A cell that a spreadsheet will not run as a formula.
pub fn inert(text: &str) -> Cow<'_, str> {
    guarded(text, is_formula(text))
}

/// The same, and one that is read back as this very text, even if that is `NULL`.
pub fn literal(text: &str) -> Cow<'_, str> {
    guarded(text, needs_guard(text))
}

/// Undoes [`literal`].
pub(super) fn unguarded(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|rest| needs_guard(rest)).unwrap_or(cell)
}
