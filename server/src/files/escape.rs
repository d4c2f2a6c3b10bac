//! Apostrophes keep a cell as text: from a spreadsheet that would run it, or a reader that would drop or trim it.
//!
//! Apostrophes that a text already has do not count in deciding whether it needs more, so each text has one spelling.

use std::borrow::Cow;

/// Whether a cell says that it has no value.
pub(super) fn is_missing(cell: &str) -> bool {
    matches!(cell, "" | "NA" | "N/A" | "n/a" | "#N/A" | "NULL" | "null" | "\\N" | "<NA>")
}

/// Whether a cell is how a spreadsheet labels its sums.
pub(super) fn is_totals_label(cell: &[u8]) -> bool {
    ["total", "totals", "total:", "grand total", "sum"].iter().any(|label| cell.eq_ignore_ascii_case(label.as_bytes()))
}

/// Whether a row that starts with this id could be taken for totals, or for a repeat of an export's header.
fn disguises_row(id: &str) -> bool {
    id == "id" || is_totals_label(id.as_bytes())
}

fn is_formula(text: &str) -> bool {
    let text = text.trim_start_matches('\'');
    text.starts_with(['=', '@', '\t', '\r']) || (text.starts_with(['+', '-']) && text.parse::<f64>().is_err())
}

fn is_padded(text: &str) -> bool {
    let bare = text.trim_matches('\'');
    bare.starts_with(char::is_whitespace) || bare.ends_with(char::is_whitespace)
}

fn needs_guard(text: &str) -> bool {
    let bare = text.trim_start_matches('\'');
    is_formula(bare) || (is_missing(bare) && !bare.is_empty()) || (bare != text && disguises_row(bare))
}

fn guarded(text: &str, is_needed: bool) -> Cow<'_, str> {
    if is_needed { format!("'{text}").into() } else { text.into() }
}

/// A cell that a spreadsheet will not run as a formula.
pub fn inert(text: &str) -> Cow<'_, str> {
    guarded(text, is_formula(text))
}

/// The same, and one that is read back as this very text, even if that is `NULL` or has spaces at its ends.
pub fn literal(text: &str) -> Cow<'_, str> {
    if is_padded(text) { format!("'{text}'").into() } else { guarded(text, needs_guard(text)) }
}

/// The same for the first cell of a row of CSV.
pub fn leading_literal(text: &str) -> Cow<'_, str> {
    if disguises_row(text) { guarded(text, true) } else { literal(text) }
}

/// Undoes [`literal`] and [`leading_literal`].
#[inline]
pub(super) fn unguarded(cell: &str) -> &str {
    let Some(rest) = cell.strip_prefix('\'') else { return cell };
    match rest.strip_suffix('\'') {
        Some(inside) if is_padded(inside) => inside,
        _ if needs_guard(rest) || disguises_row(rest) => rest,
        _ => cell,
    }
}
