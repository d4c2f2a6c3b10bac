//! What has been shown, to whom, and with what result: the part of the log that requests need, in memory.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use kindred_feature_store::records::Reply;
use kindred_feature_store::schema::Schema;
use kindred_feature_store::{Duration, Index, ItemIx, Snapshot, Time, Token};

/// Fatigue goes by a user's latest so many impressions, of this age at most.
const REMEMBERED: usize = 500;
const MEMORY: Duration = Duration(7 * Duration::DAY.0);

#[derive(Debug, Clone, Copy, Default)]
pub struct Record {
    pub impressions: u32,
    /// The impressions, each discounted for its place as in NDCG.
    pub looks: f32,
    /// Those that led to a positive event.
    pub taken: u32,
    /// Its positive events, wherever they came from.
    pub events: u32,
}

#[derive(Default)]
pub struct Exposure {
    items: Vec<Record>,
    users: HashMap<Token, VecDeque<(ItemIx, Time)>>,
    /// The time of the oldest reply, before which nothing can have been taken.
    since: Option<Time>,
    /// The events that have been counted, and the impressions that they answered.
    followed: usize,
    answered: HashSet<Token>,
}

impl Exposure {
    fn record_mut(&mut self, item: ItemIx) -> &mut Record {
        if item.get() >= self.items.len() {
            self.items.resize(item.get() + 1, Record::default());
        }
        &mut self.items[item.get()]
    }

    pub fn record(&self, item: ItemIx) -> Record {
        self.items.get(item.get()).copied().unwrap_or_default()
    }

    pub fn show(&mut self, reply: &Reply) {
        self.since = Some(self.since.map_or(reply.time, |since| since.min(reply.time)));
        for shown in &reply.items {
            let record = self.record_mut(shown.item());
            record.impressions += 1;
            record.looks += 1.0 / (shown.position as f32 + 1.0).log2();
        }
        if let Some(viewer) = reply.user.as_ref().or(reply.group.as_ref()) {
            let seen = self.users.entry(Token::of(viewer)).or_default();
            seen.extend(reply.items.iter().map(|shown| (shown.item(), reply.time)));
            seen.drain(..seen.len().saturating_sub(REMEMBERED));
        }
    }

    pub fn forget_old(&mut self, now: Time) {
        self.users.retain(|_, seen| seen.back().is_some_and(|(_, time)| now - *time < MEMORY));
    }

    /// A user's or a group's impressions of the last week.
    pub fn seen_by(&self, viewer: &str, now: Time) -> impl Iterator<Item = (ItemIx, Time)> + '_ {
        self.users.get(&Token::of(viewer)).into_iter().flatten().copied().filter(move |(_, time)| now - *time < MEMORY)
    }

    /// Counts the events that have arrived since the last call.
    pub fn follow(&mut self, snapshot: &Snapshot, schema: &Schema) {
        if snapshot.is_view() || self.followed >= snapshot.history.end() {
            return;
        }
        let (meanings, request_of) = (schema.meanings(snapshot), snapshot.request_reader());
        let arrived = snapshot.history.range(self.followed..snapshot.history.end()).map(|(_, event)| event);
        for event in arrived.filter(|event| event.kind.is_none_or(|kind| meanings[kind.get()].weight > 0.0)) {
            let Some(item) = event.item else { continue };
            let request =
                request_of(event).filter(|_| self.since.is_some_and(|since| since - event.time < Duration::DAY));
            let is_first = request.is_some_and(|request| self.answered.insert(request.with(Token(item.get() as u64))));
            let record = self.record_mut(item);
            (record.events, record.taken) = (record.events + 1, record.taken + u32::from(is_first));
        }
        self.followed = snapshot.history.end();
    }
}
