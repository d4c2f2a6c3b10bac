//! What kind of data a ranking is to be learnt from.

use kindred_feature_store::schema::{GroupKind, Scope, ValueMeaning};
use kindred_feature_store::{Index, ItemSet, Result};

use super::Split;
use crate::{Task, Training};

/// With this many described items that have no event, ranking newcomers is part of the job.
const NEWCOMERS: usize = 20;

#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub events: usize,
    pub has_users: bool,
    /// Whether a request has a past of its own: a user's, a session's or a cart's.
    pub has_histories: bool,
    pub has_item_attributes: bool,
    pub has_newcomers: bool,
    /// Whether the latest events show what requests will be like. They do not where users come once and leave, nor for
    /// ratings, whose times say when something was rated and not when it was had.
    pub follows_time: bool,
    /// Whether most of the latest events are with items that had none before.
    pub is_fleeting: bool,
}

impl Shape {
    pub fn of(training: &Training) -> Result<Self> {
        let (selection, snapshot, schema) = (training.selection(Task::Ranking), &training.snapshot, &training.schema);
        let (_, facts) = training.facts(&selection)?;
        let (earlier, latest) = facts.split_at(facts.len() - facts.len() / 10);
        let mut known = vec![false; snapshot.users.ids.len()];
        earlier.iter().filter_map(|fact| fact.event.user).for_each(|user| known[user.get()] = true);
        let old: ItemSet = earlier.iter().filter_map(|fact| fact.event.item).collect();
        let mostly = |holds: &dyn Fn(&kindred_feature_store::Event) -> bool| {
            2 * latest.iter().filter(|fact| holds(&fact.event)).count() > latest.len()
        };
        let users_return = mostly(&|event| event.user.is_some_and(|user| known[user.get()]));
        let mut untouched = snapshot.catalogue();
        facts.iter().filter_map(|fact| fact.event.item).for_each(|item| untouched.remove(item));
        let (has_users, has_item_attributes) = (
            mostly(&|event| event.user.is_some()) || known.contains(&true),
            schema.usable(Scope::Item).next().is_some(),
        );
        let is_fleeting = schema.timed && mostly(&|event| event.item.is_some_and(|item| !old.contains(item)));
        Ok(Self {
            events: facts.len(),
            has_users,
            has_histories: has_users || matches!(schema.group, Some(GroupKind::Session | GroupKind::Basket)),
            has_item_attributes,
            has_newcomers: has_item_attributes && (is_fleeting || untouched.len() >= NEWCOMERS),
            follows_time: !has_users
                || mostly(&|event| event.group.is_some())
                || (schema.timed && users_return && schema.value != Some(ValueMeaning::Rating)),
            is_fleeting,
        })
    }

    /// The split that is most like what will be asked.
    pub fn split(&self) -> Split {
        if self.follows_time { Split::Time } else { Split::UserTime }
    }
}
