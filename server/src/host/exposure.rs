//! What has been shown, and to whom: the part of the log that requests need, in memory.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use kindred_feature_store::records::Reply;
use kindred_feature_store::{Duration, Index, ItemIx, Time, Token};

use super::prospects::ProspectCache;

/// Fatigue goes by a user's latest so many impressions, of this age at most.
const REMEMBERED: usize = 500;
const MEMORY: Duration = Duration(7 * Duration::DAY.0);

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Impressions {
    pub count: u32,
    /// The same, each discounted for its place as in NDCG.
    pub looks: f32,
}

#[derive(Default)]
pub struct Exposure {
    /// By item's index. It may end early.
    pub(super) items: Vec<Impressions>,
    users: HashMap<Token, VecDeque<(ItemIx, Time)>>,
    /// The time of the oldest reply, before which nothing can have been taken.
    pub(super) since: Option<Time>,
    /// Shared, so that it is used without the log's lock, and is dropped with the rest at an erasure.
    pub(super) prospects: Arc<ProspectCache>,
}

impl Exposure {
    pub fn show(&mut self, reply: &Reply) {
        self.since = Some(self.since.map_or(reply.time, |since| since.min(reply.time)));
        for shown in &reply.items {
            let item = shown.item().get();
            self.items.resize(self.items.len().max(item + 1), Impressions::default());
            self.items[item].count += 1;
            self.items[item].looks += 1.0 / (shown.position as f32 + 1.0).log2();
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
}
