//! Filters for comparing with PostgreSQL, over the columns of `super::ITEMS`.

use itertools::Itertools;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

/// For each symbol: what ends it, and what goes deeper. Numbers are sums of powers of two, so decimals are exact.
const GRAMMAR: &[(&str, &[&str], &[&str])] = &[
    (
        "condition",
        &["new", "<test>", "<test>", "<test>"],
        &[
            "<test>",
            "<test>",
            "<test>",
            "NOT <condition>",
            "<condition> AND <condition>",
            "<condition> OR <condition>",
            "(<condition>)",
            "NOT (<condition>)",
            "<condition> IS <not> TRUE",
            "(<condition>) IS <not> FALSE",
            "(<condition>) IS <not> NULL",
            "(<condition>) <compares> (<condition>)",
            "coalesce(<condition>, <flag>)",
        ],
    ),
    (
        "test",
        &[
            "<number> <compares> <number>",
            "<number> <not> BETWEEN <number> AND <number>",
            "<number> IS <not> NULL",
            "<number> <not> IN (<number>, <number>, NULL)",
            "<number> <not> IN (<number>, '4', 007)",
            "<number> <compares> <quantifier>(sizes)",
            "<number> <compares> <quantifier>(ARRAY[<number>, <number>])",
            "price <compares> <quantifier>('{2.5, 10,NULL}')",
            "<text> <compares> <text>",
            "<text> <not> IN (<text>, <text>)",
            "<text> <not> BETWEEN <text> AND <text>",
            "<text> <compares> <quantifier>(<list>)",
            "<text> <compares> <quantifier>(<array>)",
            "<list> <overlaps> <list>",
            "<list> <overlaps> <array>",
            "<array> <overlaps> <list>",
            "<list> IS <not> NULL",
            "<time> <compares> <time>",
            "added <compares> <time>",
            "<time> <compares> <local>",
            "<time> <compares> <moment>",
            "<date> <compares> <moment>",
            "<date> <compares> <date>",
            "added <not> BETWEEN <date> AND <local>",
            "<time> <not> IN (<time>, <moment>)",
            "new <compares> <flag>",
        ],
        &[],
    ),
    (
        "number",
        &["price", "price", "stock", "0", "2.5", "4", "10", "1e1", "context.budget", "10000000000000000.0 / 1e15"],
        &[
            "<number> + <number>",
            "<number> - <number>",
            "<number> * <number>",
            "<number> / 4.0",
            "<number> % 3",
            "(<number>)",
            "- <number>",
            "abs(<number>)",
            "coalesce(<number>, <number>)",
            "cardinality(<list>)",
            "(<date> - (<date>))",
            "code::numeric",
        ],
    ),
    (
        "text",
        &["cat", "cat", "title", "code", "'red'", "'x'", "'Blue'", "''", "context.colour", "context.absent"],
        &["lower(<text>)", "coalesce(cat, <text>)"],
    ),
    (
        "list",
        &["tags", "tags", "context.wanted", "ARRAY['red', NULL]", "ARRAY[]::text[]", "'{x,red}'::text[]"],
        &["tags", "ARRAY[<text>]", "ARRAY[<text>, <text>]", "coalesce(tags, <array>)"],
    ),
    (
        "array",
        &[
            "'{}'",
            "'{red,blue}'",
            "'{x,z}'",
            "' { x , red } '",
            "'{red,NULL}'",
            "'{null}'",
            r#"'{"NULL","a,b"}'"#,
            r#"'{"navy blue",""}'"#,
            r"'{navy blue , a\,b}'",
        ],
        &[],
    ),
    (
        "time",
        &["added", "added", "now()", "TIMESTAMPTZ '2026-03-07 02:30'", "'2026-11-01T06:30:00Z'::timestamptz"],
        &["<time> + <interval>", "<time> - <interval>", "(<interval> + <time>)", "coalesce(added, <time>)"],
    ),
    (
        "local",
        &["TIMESTAMP '2026-03-07 12:00'", "(<date> + INTERVAL '12 hours')", "(<date> - INTERVAL '1 day 12 hours')"],
        &["<local> + INTERVAL '24 hours'", "<local> - INTERVAL '1 month'"],
    ),
    (
        "date",
        &["date(added)", "added::date", "current_date", "DATE '2026-03-08'", "DATE '2026-11-01'"],
        &["<date> + 1", "<date> - 2", "(1 + <date>)", "date(<time>)", "date(<local>)"],
    ),
    ("moment", &["'2026-03-08'", "'2026-03-08 12:00'", "'2026-03-09 00:00:00'", "'2026-11-01 12:00:00-05'"], &[]),
    (
        "interval",
        &[
            "INTERVAL '1 day'",
            "INTERVAL '24 hours'",
            "INTERVAL '1' DAY",
            "INTERVAL '1 week'",
            "INTERVAL '90 minutes'",
            "INTERVAL '1 month 1 day 1 hour'",
            "INTERVAL '1.5 hours'",
            "INTERVAL 'P1DT12H'",
            "INTERVAL '0 days'",
        ],
        &[],
    ),
    ("flag", &["true", "false", "NULL", "'yes'", "'f'"], &[]),
    ("compares", &["=", "=", "<>", "!=", "<", "<=", ">", ">="], &[]),
    ("overlaps", &["&&", "@>", "<@"], &[]),
    ("quantifier", &["ANY", "ALL"], &[]),
    ("not", &["", "NOT"], &[]),
];

fn expand(symbol: &str, depth: usize, random: &mut Xoshiro256PlusPlus) -> Option<String> {
    let (_, ends, deeper) = GRAMMAR.iter().find(|(name, ..)| *name == symbol)?;
    let goes_deeper = depth > 0 && !deeper.is_empty() && random.random_bool(0.55);
    let mut pieces = if goes_deeper { deeper } else { ends }.choose(random)?.split('<');
    let mut text = pieces.next()?.to_owned();
    for piece in pieces {
        let expanded = piece
            .split_once('>')
            .and_then(|(symbol, rest)| Some(expand(symbol, depth.saturating_sub(1), random)? + rest));
        text += &expanded.unwrap_or_else(|| format!("<{piece}"));
    }
    Some(text)
}

/// Filters whose types are right.
pub fn valid(count: usize) -> Vec<String> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(15);
    std::iter::repeat_with(|| expand("condition", 4, &mut random).unwrap()).unique().take(count).collect()
}

/// Every operator on every pair of types, most of which are wrong. Each comes with its operands.
pub fn of_all_types() -> impl Iterator<Item = (String, [&'static str; 2])> {
    let operands = ["price", "title", "new", "added", "tags", "5", "'x'", "true", "DATE '2026-03-08'", "ARRAY['x']"];
    let forms = [
        "$1",
        "NOT $1",
        "$1 AND $2",
        "$1 IS TRUE",
        "$1 = $2",
        "$1 > $2",
        "$1 IN ($2, $2)",
        "$1 BETWEEN $2 AND $2",
        "$1 = ANY($2)",
        "$1 <> ALL($2)",
        "$1 > ANY(ARRAY[$2])",
        "$1 && $2",
        "$1 @> $2",
        "($1 + $2) IS NULL",
        "($1 - $2) IS NULL",
        "($1 * $2) IS NULL",
        "(- $1) IS NULL",
        "coalesce($1, $2) IS NULL",
        "abs($1) IS NULL",
        "lower($1) IS NULL",
        "cardinality($1) IS NULL",
        "date($1) IS NULL",
        "($1 + INTERVAL '1 day') IS NULL",
    ];
    let all = itertools::iproduct!(forms, operands, operands);
    let filters = all.map(|(form, left, right)| (form.replace("$1", left).replace("$2", right), [left, right]));
    filters.unique_by(|(filter, _)| filter.clone())
}
