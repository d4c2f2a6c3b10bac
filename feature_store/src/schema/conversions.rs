//! Which events are conversions: the purchases, hires and bookings that a business is after.

use std::fmt;

use itertools::Itertools;

use super::{Schema, ValueMeaning, revenue};
use crate::{Event, Index, Snapshot};

/// A type converts if its name is one of these words, alone or beside some of `DONE`.
const NAMES: &str = "purchase purchased buy bought order ordered transaction sale sold paid hire hired book booked \
                     booking rented subscribe subscribed conversion converted";
const DONE: &str = "complete completed placed confirmed product item";
/// Where no name settles it, a type converts if the user has given it this weight or more.
const PURCHASE_WEIGHT: f32 = 4.0;

/// Displays as a sentence that says which events count.
pub struct Conversions {
    /// By type's index.
    types: Vec<bool>,
    names: Vec<String>,
    /// Whether events without a type convert, as in a log of sales.
    untyped: bool,
}

/// The lower-case words of `Order Completed`, `order_completed` or `orderCompleted`.
pub(super) fn words(name: &str) -> Vec<String> {
    let letters = name.chars().collect_vec();
    let humps = letters.chunk_by(|a, b| !(a.is_lowercase() && b.is_uppercase()));
    let words = humps.flat_map(|hump| hump.split(|letter| !letter.is_alphanumeric()));
    words.filter(|word| !word.is_empty()).map(|word| String::from_iter(word).to_lowercase()).collect()
}

fn names_a_conversion(name: &str) -> bool {
    let is_in = |list: &str, word: &str| list.split(' ').contains(&word);
    let (done, rest): (Vec<_>, Vec<_>) = words(name).into_iter().partition(|word| is_in(DONE, word));
    match &rest[..] {
        [word] if word == "checkout" => done.iter().any(|word| word.starts_with("complete")),
        [word] => is_in(NAMES, word),
        _ => false,
    }
}

impl Conversions {
    pub fn infer(snapshot: &Snapshot, schema: &Schema) -> Self {
        let meanings = schema.meanings(snapshot);
        let select = |converts: &dyn Fn(&str) -> bool| {
            snapshot.types.iter().map(|(kind, name)| meanings[kind.get()].weight > 0.0 && converts(name)).collect_vec()
        };
        let mut types = select(&names_a_conversion);
        if !types.contains(&true) {
            let declared_weight = |name: &str| snapshot.declared.event_types.get(name)?.weight;
            types = select(&|name| declared_weight(name).is_some_and(|weight| weight >= PURCHASE_WEIGHT));
        }
        let converting = snapshot.types.iter().filter(|(kind, _)| types[kind.get()]);
        let names = converting.map(|(_, name)| name.to_owned()).sorted().collect_vec();
        let records_sales = schema.value == Some(ValueMeaning::Quantity) || revenue::has_sales_columns(snapshot);
        Self { untyped: names.is_empty() && records_sales, types, names }
    }

    pub fn includes(&self, event: &Event) -> bool {
        event.item.is_some() && event.kind.map_or(self.untyped, |kind| self.types.get(kind.get()) == Some(&true))
    }

    pub fn are_absent(&self) -> bool {
        self.names.is_empty() && !self.untyped
    }
}

impl fmt::Display for Conversions {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.untyped {
            write!(out, "Conversions are the events without a type.")
        } else if self.names.is_empty() {
            write!(
                out,
                "No event is known to be a conversion, as `purchase` or `hired` would be. To count a type of another \
                 name, give it a purchase's weight: `kindred schema --set type.NAME={PURCHASE_WEIGHT}`."
            )
        } else {
            write!(out, "Conversions are events of type `{}`.", self.names.join("` or `"))
        }
    }
}
