use std::collections::BTreeMap;

use foldhash::HashMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{EventType, GroupKind, Role, Scope, ValueMeaning, event_types};
use crate::snapshot::Totals;
use crate::{Event, EventIx, History, Index, ItemSet, Kind, Query, Snapshot, Time};

/// Inference reads users and groups from all over the history: those of about so many events, and at least so many.
const SAMPLED_EVENTS: usize = 100_000;
const SAMPLED_OWNERS: usize = 200;
/// Seen items are recommended where at least this share of choices repeats an earlier one.
const REPEAT_RATE_TO_ALLOW_SEEN: f32 = 0.05;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FieldSchema {
    pub scope: Scope,
    pub name: String,
    pub kind: Kind,
    pub role: Role,
}

/// The whole schema: what is declared, and what the data suggests for the rest.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    pub fields: Vec<FieldSchema>,
    pub event_types: BTreeMap<String, EventType>,
    pub value: Option<ValueMeaning>,
    /// The lowest and highest value of an event that has an item.
    pub value_range: (f32, f32),
    pub group: Option<GroupKind>,
    /// The share of a user's choices that repeat an earlier one.
    pub repeat_rate: f32,
    pub allow_seen: bool,
    /// False where order stands in for time.
    pub timed: bool,
}

impl Schema {
    pub fn infer(snapshot: &Snapshot) -> Self {
        Self::of(snapshot, snapshot.history.totals(), &|_| true)
    }

    /// Infers the meaning of values, groups and columns from the events that are `selected`.
    pub(crate) fn infer_from(snapshot: &Snapshot, selected: &impl Fn(&Event) -> bool) -> Self {
        Self::of(
            snapshot,
            &snapshot.history.iter().map(|(_, event)| event).filter(|event| selected(event)).collect(),
            selected,
        )
    }

    fn of(snapshot: &Snapshot, totals: &Totals, selected: &impl Fn(&Event) -> bool) -> Self {
        let (declared, history) = (&snapshot.declared, &snapshot.history);
        let events_of = |chain: &mut dyn Iterator<Item = EventIx>| -> Vec<Event> {
            chain.filter_map(|index| history.get(index)).filter(|event| selected(event)).copied().collect()
        };
        let users = sample(snapshot.users.ids.len(), totals.events, |user| events_of(&mut history.of_user(user)));
        let groups = sample(snapshot.groups.len(), totals.events, |group| events_of(&mut history.of_group(group)));
        let (meaning, value_range) = value_meaning(totals);
        let mut schema = Self {
            fields: Vec::new(),
            event_types: event_types::infer(snapshot),
            value: declared.value.or(meaning),
            value_range,
            group: declared.group,
            repeat_rate: 0.0,
            allow_seen: false,
            timed: snapshot.history.is_timed(),
        };
        let meanings = schema.meanings(snapshot);
        let meaning = |event: &Event| event.kind.map_or_else(EventType::default, |kind| meanings[kind.get()]);
        for scope in [Scope::Event, Scope::User, Scope::Item] {
            for (name, field) in declared.fields_of(scope) {
                let varies = scope == Scope::Event && varies_within_groups(snapshot, name, &groups);
                let is_echo = scope == Scope::Event && name.eq_ignore_ascii_case(crate::records::REQUEST_ID);
                let role = field.role.or(is_echo.then_some(Role::Ignored)).unwrap_or(if varies {
                    Role::Outcome
                } else {
                    Role::Context
                });
                schema.fields.push(FieldSchema { scope, name: name.into(), kind: field.kind, role });
            }
        }
        if schema.group.is_none() && !groups.is_empty() {
            let has_impressions = groups.iter().flatten().any(|event| meaning(event).weight == 0.0);
            let has_context = schema.usable(Scope::Event).next().is_some();
            schema.group = Some(group_kind(&groups, schema.timed, has_impressions, has_context));
        }
        // Within one request, a message and a hire are one choice; within a session, a second click is a repeat.
        let by_group = schema.group != Some(GroupKind::Session) || meanings.len() > 1;
        let chosen = |event: &Event| meaning(event).consumes && meaning(event).weight > 0.0;
        schema.repeat_rate = repeat_rate(if users.is_empty() { &groups } else { &users }, by_group, chosen);
        schema.allow_seen = declared.allow_seen.unwrap_or(schema.repeat_rate >= REPEAT_RATE_TO_ALLOW_SEEN);
        schema
    }

    pub fn field(&self, scope: Scope, name: &str) -> Option<&FieldSchema> {
        self.fields.iter().find(|field| field.scope == scope && field.name == name)
    }

    /// The fields that a request's features may read.
    pub fn usable(&self, scope: Scope) -> impl Iterator<Item = &FieldSchema> {
        self.fields.iter().filter(move |field| field.scope == scope && field.role == Role::Context)
    }

    /// The meaning of each of a snapshot's event types, by index.
    pub fn meanings(&self, snapshot: &Snapshot) -> Vec<EventType> {
        let meaning = |name| self.event_types.get(name).copied().unwrap_or_else(|| EventType::named(name));
        snapshot.types.iter().map(|(_, name)| meaning(name)).collect()
    }

    /// How strongly an event speaks for its item: its type's weight, scaled by its value.
    ///
    /// A rating scales from -1 at the bottom of its range to 1 at the top. A quantity scales by its logarithm.
    #[inline]
    pub fn strength(&self, weight: f32, value: f64) -> f32 {
        let (value, (low, high)) = (value as f32, self.value_range);
        match self.value {
            _ if value.is_nan() || weight < 0.0 => weight,
            Some(ValueMeaning::Rating) if high > low => {
                weight * ((2.0 * value - low - high) / (high - low)).clamp(-1.0, 1.0)
            }
            Some(ValueMeaning::Quantity) => weight * (1.0 + value.abs()).log2().copysign(value),
            _ => weight,
        }
    }

    /// Removes from `eligible` what a request should not be offered again: its cart and its dislikes, and unless
    /// `allow_seen` everything that it consumed before `cut`.
    pub fn remove_seen(&self, snapshot: &Snapshot, query: &Query, allow_seen: bool, cut: Time, eligible: &mut ItemSet) {
        query.cart.iter().for_each(|&item| eligible.remove(item));
        if !allow_seen {
            query.history.iter().for_each(|&item| eligible.remove(item));
        }
        let meanings = self.meanings(snapshot);
        let removes = |meaning: &EventType| meaning.weight < 0.0 || (meaning.consumes && !allow_seen);
        if allow_seen && !meanings.iter().any(removes) {
            return;
        }
        for index in snapshot.own_events(query) {
            if let Some(event) = snapshot.history.get(index)
                && let Some(item) = event.item
                && History::moment(index, event, self.timed) < cut
                && removes(&event.kind.map_or_else(EventType::default, |kind| meanings[kind.get()]))
            {
                eligible.remove(item);
            }
        }
    }
}

/// The events of some users or groups, spread evenly over all `owners`. Those without any do not count.
fn sample<I: Index>(owners: usize, events: usize, events_of: impl Fn(I) -> Vec<Event>) -> Vec<Vec<Event>> {
    let widest = events.div_ceil(SAMPLED_EVENTS).min(owners / SAMPLED_OWNERS).max(1);
    let steps = std::iter::successors(Some(widest), |&step| (step > 1).then_some(step / 2));
    let every =
        |step| (0..owners).step_by(step).map(I::new).map(&events_of).filter(|own| !own.is_empty()).collect_vec();
    steps.map(every).find_or_last(|sampled| sampled.len() >= SAMPLED_OWNERS).unwrap_or_default()
}

/// Judged by the values of events that have an item, where there are such: a price list says nothing of taste.
pub(super) fn value_meaning(totals: &Totals) -> (Option<ValueMeaning>, (f32, f32)) {
    let Some((low, high)) = totals.range() else {
        return ((totals.with_values > 0).then_some(ValueMeaning::Amount), (0.0, 0.0));
    };
    let whole = totals.whole_numbers == totals.values;
    let [ones, twos] = [totals.ones, totals.twos].map(|count| count as f32 / totals.values as f32);
    let small = low >= -10.0 && high <= 10.0;
    let meaning = if whole && low >= -1.0 && high == 1.0 && low < high {
        ValueMeaning::Rating
    } else if whole && ones > 0.0 && ones >= twos && (ones > 0.35 || (!small && ones > 0.05)) {
        ValueMeaning::Quantity
    } else if small && high > low {
        ValueMeaning::Rating
    } else {
        ValueMeaning::Amount
    };
    // Stars start at one even where nobody gave so few.
    let floor = if meaning == ValueMeaning::Rating && high > 1.0 { low.min(1.0) } else { low };
    (Some(meaning), (floor as f32, high as f32))
}

fn varies_within_groups(snapshot: &Snapshot, name: &str, groups: &[Vec<Event>]) -> bool {
    let column = snapshot.contexts.get(name);
    let (mut present, mut varying) = (0, 0);
    for events in groups.iter().filter(|events| events.len() > 1) {
        let values = || events.iter().map(|event| column.at(event.context.map(Index::get), Time::MAX));
        if values().any(|value| !value.is_missing()) {
            present += 1;
            // The first event, which is last here, shows what was known when the request was made.
            let comes_late = values().next_back().is_some_and(crate::Value::is_missing);
            varying += usize::from(comes_late || !values().filter(|value| !value.is_missing()).all_equal());
        }
    }
    10 * varying > present
}

fn group_kind(groups: &[Vec<Event>], timed: bool, has_impressions: bool, has_context: bool) -> GroupKind {
    let several = || groups.iter().filter(|events| events.len() > 1);
    let at_once = several().filter(|events| events.iter().map(|event| event.time).all_equal()).count();
    let has_users = groups.iter().flatten().any(|event| event.user.is_some());
    let repeating =
        || several().filter(|events| !events.iter().map(|event| (event.item, event.kind)).all_unique()).count();
    if has_impressions || (has_context && !has_users && 20 * repeating() <= several().count()) {
        GroupKind::Request
    } else if (timed && 2 * at_once >= several().count()) || (!timed && repeating() == 0) {
        GroupKind::Basket
    } else {
        GroupKind::Session
    }
}

/// Counted for each type apart, since viewing and then buying an item is not a repeat.
fn repeat_rate(owners: &[Vec<Event>], by_group: bool, chosen: impl Fn(&Event) -> bool) -> f32 {
    let (mut choices, mut repeats) = (0u32, 0u32);
    for events in owners {
        let mut last_group = HashMap::default();
        for event in events.iter().filter(|event| event.item.is_some() && chosen(event)) {
            let earlier = last_group.insert((event.item, event.kind), event.group);
            if !(by_group && event.group.is_some() && earlier == Some(event.group)) {
                choices += 1;
                repeats += u32::from(earlier.is_some());
            }
        }
    }
    repeats as f32 / choices.max(1) as f32
}
