//! Dropping attribute values that were replaced longer ago than the schema's `attribute_history`.

use std::collections::BTreeMap;

use super::Dataset;
use crate::records::Edit;
use crate::storage::{AttributeEdit, Change};
use crate::{Entities, Index, Record, Result, Side, Time};

/// Expired values are looked for each time that the edits have grown by this factor, which keeps the cost level.
const GROWTH: f64 = 1.25;
/// Dropping them reloads all attributes, so after a write it waits until they are one in so many.
const WORTHWHILE: usize = 8;

/// An entity's changes that are kept, by time, and how many others have expired.
///
/// Each attribute keeps its first value, so that old events still have one that does not come from their future.
fn retained<I: Index>(entities: &Entities<I>, index: I, cutoff: Time) -> (BTreeMap<Time, Record>, usize) {
    let (mut kept, mut expired) = (BTreeMap::<Time, Record>::new(), 0);
    for (name, column) in entities.attributes.iter() {
        let old = column.changes(index.get()).take_while(|(time, _)| *time <= cutoff).count();
        for (n, (time, value)) in column.changes(index.get()).enumerate() {
            if n > 0 && n + 1 < old {
                expired += 1;
            } else {
                kept.entry(time).or_default().insert(name.into(), value.clone());
            }
        }
    }
    (kept, expired)
}

/// The edits that rebuild each entity that has expired values without them, and the number of those values.
fn rebuild<I: Index>(side: Side, entities: &Entities<I>, cutoff: Time, now: Time) -> (Vec<AttributeEdit>, usize) {
    let (mut edits, mut total) = (Vec::new(), 0);
    let has_expired = |index: &I| {
        let mut thirds = entities.attributes.iter().filter_map(|(_, column)| column.changes(index.get()).nth(2));
        thirds.any(|(time, _)| time <= cutoff)
    };
    for index in (0..entities.ids.len()).map(I::new).filter(has_expired) {
        let (mut changes, expired) = retained(entities, index, cutoff);
        total += expired;
        let mut push = |edit, time, arrived, values| {
            edits.push(AttributeEdit { side, entity: index.get(), edit, time, arrived, values })
        };
        push(Edit::Patch, None, now, changes.remove(&Time::MIN).unwrap_or_default());
        // The earliest date is when the entity was made, so the changes before it stay undated, and hold from their arrival.
        let mut clearings = Vec::new();
        if let Some(created) = entities.created(index) {
            changes.entry(created).or_default();
            for (time, mut values) in changes.split_off(&created) {
                // Clearing an attribute that has no value yet does nothing, so those changes come last.
                let cleared: Record = values.extract_if(.., |_, value| value.is_missing()).collect();
                clearings.extend((!cleared.is_empty()).then_some((time, cleared)));
                if !values.is_empty() || time == created {
                    push(Edit::Patch, Some(time), now, values);
                }
            }
        }
        changes.into_iter().for_each(|(time, values)| push(Edit::Patch, None, time, values));
        clearings.into_iter().for_each(|(time, values)| push(Edit::Patch, Some(time), now, values));
        if !entities.exists(index) {
            push(Edit::Delete, None, now, Record::new());
        }
    }
    (edits, total)
}

impl Dataset {
    /// For after `added` edits were stored beside `before` others.
    pub(super) fn expire_as_edits_grow(&self, before: usize, added: usize) -> Result<()> {
        let step = |edits: usize| (edits.max(1) as f64).log(GROWTH).floor();
        if step(before + added) > step(before) { self.expire_attributes(before / WORTHWHILE) } else { Ok(()) }
    }

    /// Does nothing unless more than `fewest` values have expired.
    pub(super) fn expire_attributes(&self, fewest: usize) -> Result<()> {
        self.writer.write_alone(move |transaction| {
            let (base, now) = (&transaction.base, transaction.now);
            let Some(retention) = base.declared.attribute_history else { return Ok(()) };
            let (users, of_users) = rebuild(Side::User, &base.users, now - retention, now);
            let (items, of_items) = rebuild(Side::Item, &base.items, now - retention, now);
            if of_users + of_items > fewest {
                transaction.store.replace_attribute_edits(&users.into_iter().chain(items).collect::<Vec<_>>())?;
                transaction.log(Change::AttributesExpired)?;
            }
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::{ItemIx, Value};

    #[test]
    fn a_rebuilt_entity_reads_the_same_from_the_cutoff_on() {
        let (item, mut dropped) = (ItemIx::new(0), 0);
        for seed in 0..300 {
            let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
            let (mut original, mut rebuilt) = (Entities::<ItemIx>::default(), Entities::<ItemIx>::default());
            original.ids.extend(vec!["a".into()]);
            for arrived in (0..100).step_by(2) {
                let edit =
                    [Edit::Patch, Edit::Patch, Edit::Patch, Edit::Upsert, Edit::Delete][random.random_range(0..5)];
                let dated = (edit != Edit::Delete && random.random_bool((seed % 3) as f64 / 2.0))
                    .then(|| Time(random.random_range(0..100)));
                let mut value = |name: &str| {
                    random.random_bool(0.6).then(|| (name.into(), Value::Number(random.random_range(0..3).into())))
                };
                let values = if edit == Edit::Delete {
                    Record::new()
                } else {
                    ["x", "y"].into_iter().filter_map(&mut value).collect()
                };
                original.apply(item, edit, values, dated, Time(arrived));
            }
            let (edits, expired) = rebuild(Side::Item, &original, Time(60), Time(200));
            dropped += expired;
            edits.into_iter().for_each(|edit| rebuilt.apply(item, edit.edit, edit.values, edit.time, edit.arrived));
            let read = |entities: &Entities<ItemIx>| {
                Vec::from_iter((60..120).map(|time| entities.attributes.record(Some(0), Time(time))))
            };
            assert_eq!(read(&rebuilt), read(&original), "seed {seed}");
            assert_eq!((rebuilt.created(item), rebuilt.exists(item)), (original.created(item), original.exists(item)));
            assert_eq!(retained(&rebuilt, item, Time(60)).1, 0);
        }
        assert!(dropped > 3_000);
    }
}
