//! Numbers as people write them: `$1,250.00`, `1 250,5`, `(12)`.

use kindred_feature_store::parse_number;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decimal {
    Point,
    Comma,
}

/// In bytes, of a number with marks.
const LONGEST: usize = 100;
const CURRENCIES: [char; 7] = ['$', '€', '£', '¥', '₹', '₩', '%'];
const SPACES: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// `None` if the cell is not a number under this decimal mark. Thousands must be marked in threes.
pub fn parse(cell: &str, decimal: Decimal) -> Option<f64> {
    if let Some(number) = parse_number(cell).filter(|_| decimal == Decimal::Point || !cell.contains('.')) {
        return Some(number);
    }
    if cell.len() > LONGEST {
        return None;
    }
    let bare = |text| str::trim_matches(text, |c: char| CURRENCIES.contains(&c) || c.is_whitespace());
    let cell = bare(cell);
    let negated = cell.strip_prefix(['-', '−']).or_else(|| cell.strip_prefix('(')?.strip_suffix(')'));
    let digits = bare(negated.unwrap_or(cell));
    let (mark, thousands) = if decimal == Decimal::Point { ('.', ',') } else { (',', '.') };
    let (whole, fraction) = digits.split_once(mark).unwrap_or((digits, "0"));
    let groups: Vec<&str> = whole.split(|c| c == thousands || SPACES.contains(&c)).collect();
    let is_grouped =
        (1..=3).contains(&groups[0].len()) && !groups[0].starts_with('0') && groups[1..].iter().all(|g| g.len() == 3);
    let whole = groups.concat();
    if (groups.len() > 1 && !is_grouped) || !whole.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    parse_number(&whole)?;
    let number = parse_number(&format!("{whole}.{fraction}"))?;
    Some(if negated.is_some() { -number } else { number })
}

/// Whether the cell spells NaN, infinity or a spreadsheet's error, which a column of numbers refuses.
pub fn is_not_finite(cell: &str) -> bool {
    matches!(cell, "#DIV/0!" | "#VALUE!" | "#REF!" | "#NUM!" | "#NAME?")
        || cell.parse::<f64>().is_ok_and(|number| !number.is_finite())
}
