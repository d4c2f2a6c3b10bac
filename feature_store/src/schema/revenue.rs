//! The money that a conversion brought in: a revenue column, or quantity times price, or absent.

use std::fmt;

use itertools::Itertools;

use super::conversions::words;
use super::inferred::value_meaning;
use super::{Conversions, Scope, ValueMeaning};
use crate::{Column, Event, Snapshot, Time};

// Columns' names, without case or separators, in order of preference.
const REVENUE: [&str; 5] = ["revenue", "itemrevenue", "linetotal", "salesvalue", "salesamount"];
const QUANTITY: [&str; 2] = ["quantity", "qty"];
const PRICE: [&str; 2] = ["unitprice", "price"];
const SAMPLED_EVENTS: usize = 100_000;
/// No real amount is larger, and sums of squares of smaller ones stay finite.
const LARGEST: f64 = 1e30;

/// Where a conversion has a number.
#[derive(Clone, Copy)]
pub enum Operand<'a> {
    Value,
    Field { scope: Scope, name: &'a str, column: &'a Column },
}

/// Displays as a sentence that says what is read, or why nothing is.
pub enum Revenue<'a> {
    Amount(Operand<'a>),
    /// A conversion without a quantity is of one unit.
    QuantityTimesPrice(Option<Operand<'a>>, Operand<'a>),
    /// Conversions have no amount and no price.
    Absent,
    /// Conversions have a `value`, which may be money, a quantity or a rating.
    Unsettled,
}

fn fields<'a>(snapshot: &'a Snapshot, scope: Scope, names: &[&str]) -> Vec<Operand<'a>> {
    let named = |wanted: &str| snapshot.declared.fields_of(scope).find(|(name, _)| words(name).concat() == wanted);
    let operand = |(name, _)| Operand::Field { scope, name, column: snapshot.columns(scope).get(name) };
    names.iter().filter_map(|wanted| named(wanted)).map(operand).collect()
}

pub(super) fn has_sales_columns(snapshot: &Snapshot) -> bool {
    !fields(snapshot, Scope::Event, &[&REVENUE[..], &QUANTITY].concat()).is_empty()
}

impl Operand<'_> {
    /// An item's attribute is read as it was at the event's time, so a later change of price changes no revenue.
    fn of(self, event: &Event, snapshot: &Snapshot) -> Option<f64> {
        match self {
            Self::Value => Some(event.value).filter(|value| !value.is_nan()),
            Self::Field { scope, column, .. } => {
                let is_dated = scope == Scope::Item && snapshot.history.is_timed();
                column.at(event.row(scope), if is_dated { event.time } else { Time::MAX }).number()
            }
        }
    }
}

/// What `value` is in these conversions, if they settle it. Other events' values, such as ratings, say nothing of it.
fn meaning_of_value(sales: &[&Event], price: Option<Operand<'_>>, snapshot: &Snapshot) -> Option<ValueMeaning> {
    let (meaning, (low, high)) = value_meaning(&sales.iter().copied().collect());
    let values = sales.iter().filter_map(|sale| Operand::Value.of(sale, snapshot)).collect_vec();
    let are_multiples_of = |step: f64| values.iter().all(|value| value % step == 0.0);
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    // Quantities crowd toward the bottom of their range, and stars toward the top.
    let may_be_stars = meaning == Some(ValueMeaning::Rating) && high >= 5.0 && mean > (0.4 * low + 0.6 * high).into();
    let is_far_below_price = |sale: &&&Event| {
        let paid = Operand::Value.of(sale, snapshot).zip(price.and_then(|price| price.of(sale, snapshot)));
        paid.is_some_and(|(value, price)| value < price / 2.0)
    };
    let is_too_little_for_money = high <= 10.0 || 2 * sales.iter().filter(is_far_below_price).count() > values.len();
    match meaning? {
        ValueMeaning::Quantity => meaning,
        _ if price.is_some() && are_multiples_of(1.0) && is_too_little_for_money && !may_be_stars => {
            Some(ValueMeaning::Quantity)
        }
        _ if high <= 10.0 && are_multiples_of(0.5) => None,
        _ => Some(ValueMeaning::Amount),
    }
}

impl<'a> Revenue<'a> {
    /// Judges by the latest events, and by all those that answer a request, since those are the ones that count.
    pub fn infer(snapshot: &'a Snapshot, conversions: &Conversions) -> Self {
        let end = snapshot.history.end();
        let latest = snapshot.history.range(end.saturating_sub(SAMPLED_EVENTS)..end).map(|(_, event)| event);
        let request_of = snapshot.request_reader();
        let events =
            latest.filter(|event| request_of(event).is_none()).chain(snapshot.echoes().map(|(_, event)| event));
        let sales = events.filter(|event| conversions.includes(event)).collect_vec();
        let is_filled = |operand: &Operand<'_>| sales.iter().any(|sale| operand.of(sale, snapshot).is_some());
        let find = |scope, names: &[&str]| fields(snapshot, scope, names).into_iter().find(is_filled);
        if let Some(column) = find(Scope::Event, &REVENUE) {
            return Self::Amount(column);
        }
        let quantity = find(Scope::Event, &QUANTITY);
        let price = find(Scope::Event, &PRICE).or_else(|| find(Scope::Item, &PRICE));
        let times_price = |quantity| price.map_or(Self::Absent, |price| Self::QuantityTimesPrice(quantity, price));
        if !is_filled(&Operand::Value) {
            return times_price(quantity);
        }
        // Beside a column of quantities, `value` may be the price of one unit or of all.
        let inferred = || quantity.is_none().then(|| meaning_of_value(&sales, price, snapshot)).flatten();
        match snapshot.declared.value.or_else(inferred) {
            Some(ValueMeaning::Amount) => Self::Amount(Operand::Value),
            Some(ValueMeaning::Quantity) => times_price(quantity.or(Some(Operand::Value))),
            Some(ValueMeaning::Rating) => times_price(quantity),
            None if quantity.is_some() && price.is_some() => times_price(quantity),
            None => Self::Unsettled,
        }
    }

    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Absent | Self::Unsettled)
    }

    /// `None` if this conversion lacks its amount or its price.
    pub fn of(&self, conversion: &Event, snapshot: &Snapshot) -> Option<f64> {
        let read = |operand: Operand<'_>| operand.of(conversion, snapshot);
        let amount = match *self {
            Self::Amount(amount) => read(amount)?,
            Self::QuantityTimesPrice(quantity, price) => quantity.and_then(read).unwrap_or(1.0) * read(price)?,
            Self::Absent | Self::Unsettled => return None,
        };
        (amount.abs() < LARGEST).then_some(amount)
    }
}

impl fmt::Display for Operand<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value => write!(out, "the event's `value`"),
            Self::Field { scope, name, .. } => write!(out, "the {scope}'s `{name}`"),
        }
    }
}

impl fmt::Display for Revenue<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Amount(amount) => write!(out, "Revenue is {amount}."),
            Self::QuantityTimesPrice(Some(quantity), price) => write!(out, "Revenue is {quantity} times {price}."),
            Self::QuantityTimesPrice(None, price) => write!(out, "Revenue is {price}, once for each conversion."),
            Self::Absent => {
                write!(
                    out,
                    "There is no revenue: no conversion has a `revenue`, an amount as its `value`, or a `price`."
                )
            }
            Self::Unsettled => write!(
                out,
                "There is no revenue, because it is unclear what a conversion's `value` is. Say so with \
                 `kindred schema --set value=amount`, `quantity` or `rating`."
            ),
        }
    }
}
