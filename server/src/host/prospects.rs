//! The items that exploration may show, indexed so that a request need not scan the catalogue.
//!
//! An index is immutable, and a request takes both its draws and their propensities from one. So propensities are
//! exact even where the index lags behind the log.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use kindred_feature_store::schema::{Schema, Scope};
use kindred_feature_store::{Column, Duration, Index, ItemIx, ItemSet, Snapshot, Time, Token};
use parking_lot::Mutex;

use super::exposure::Impressions;
use super::log::Log;

/// An index serves one request for each so many items of the catalogue, so that building it costs each the same.
const ITEMS_PER_REQUEST: usize = 1_000;
/// The log's lock is held while so many items' impressions are copied.
const ITEMS_PER_COPY: usize = 4_096;

/// What a placement's policy says about the index.
#[derive(Clone, PartialEq)]
pub struct Criteria {
    /// An item is new until it has this many impressions or events.
    pub enough: u32,
    /// Item attributes, as the schema spells them.
    pub category: String,
    pub capped: Vec<String>,
}

/// Some items in order. No operation costs more than one on a set of the whole catalogue.
#[derive(Default)]
pub struct Members {
    pub list: Vec<ItemIx>,
    /// The same, where the list is longer than a set has words.
    set: Option<ItemSet>,
}

impl Members {
    fn finish(&mut self, catalogue: usize) {
        self.set = (self.list.len() > catalogue / 64).then(|| self.list.iter().copied().collect());
    }

    pub fn count_in(&self, open: &ItemSet) -> usize {
        match &self.set {
            Some(set) => set.common(open),
            None => self.list.iter().filter(|item| open.contains(**item)).count(),
        }
    }

    pub fn remove_from(&self, open: &mut ItemSet) {
        match &self.set {
            Some(set) => open.subtract(set),
            None => self.list.iter().for_each(|item| open.remove(*item)),
        }
    }
}

/// An item with enough impressions, and how often it was taken and passed over, with one of each imagined.
#[derive(Clone, Copy)]
pub struct Tried {
    pub item: ItemIx,
    pub taken: f32,
    pub passed: f32,
}

impl Tried {
    /// An optimistic estimate of its rate.
    fn upper_bound(&self) -> f32 {
        (self.taken + 2.0 * self.taken.sqrt()) / (self.taken + self.passed)
    }
}

#[derive(Default)]
pub struct Category {
    pub new: Members,
    /// The highest upper bound first.
    pub tried: Vec<Tried>,
}

pub struct Prospects {
    criteria: Criteria,
    snapshot: Arc<Snapshot>,
    /// When attributes were read.
    read: Time,
    categories: HashMap<Option<Token>, Category>,
    /// The new items that have each value of each capped attribute, which is known by its position.
    holders: HashMap<(usize, Token), Members>,
}

fn category_in(column: &Column, item: ItemIx, time: Time) -> Option<Token> {
    column.at(Some(item.get()), time).words().first().map(|word| word.token())
}

impl Prospects {
    fn new(criteria: Criteria, snapshot: &Arc<Snapshot>, shown: &[Impressions], responses: &Responses) -> Self {
        let read = snapshot.present();
        let attributes = &snapshot.items.attributes;
        let category_column = attributes.get(&criteria.category);
        let capped: Vec<_> = criteria.capped.iter().map(|name| attributes.get(name)).collect();
        let mut categories = HashMap::<_, Category>::default();
        let mut holders = HashMap::<_, Members>::default();
        let catalogue = snapshot.items.ids.len();
        for item in (0..catalogue).map(ItemIx::new) {
            let Impressions { count, looks } = shown.get(item.get()).copied().unwrap_or_default();
            let Response { taken, events } = responses.items.get(item.get()).copied().unwrap_or_default();
            let category = categories.entry(category_in(category_column, item, read)).or_default();
            if count >= criteria.enough {
                let taken = taken as f32;
                category.tried.push(Tried { item, taken: 1.0 + taken, passed: 1.0 + (looks - taken).max(0.0) });
            } else if events < criteria.enough {
                category.new.list.push(item);
                for (cap, column) in capped.iter().enumerate() {
                    for word in column.at(Some(item.get()), read).words().iter() {
                        holders.entry((cap, word.token())).or_default().list.push(item);
                    }
                }
            }
        }
        for category in categories.values_mut() {
            category.new.finish(catalogue);
            category.tried.sort_by(|a, b| b.upper_bound().total_cmp(&a.upper_bound()));
        }
        holders.values_mut().for_each(|members| members.finish(catalogue));
        Self { criteria, snapshot: snapshot.clone(), read, categories, holders }
    }

    /// Whether `snapshot` has no item, category or capped value that this lacks.
    fn knows(&self, snapshot: &Snapshot) -> bool {
        let own = &*self.snapshot;
        let is_unchanged = |name: &String| {
            snapshot.columns(Scope::Item).get(name).changed_since(own.columns(Scope::Item).get(name)).next().is_none()
        };
        snapshot.sequence < own.sequence
            || (snapshot.items_changed_since(own, self.read).is_some()
                && snapshot.items.ids.len() == own.items.ids.len()
                && self.criteria.capped.iter().chain([&self.criteria.category]).all(is_unchanged))
    }

    /// The category of `item`, and the key by which it is known.
    pub fn category_of(&self, item: ItemIx) -> Option<(Option<Token>, &Category)> {
        let key = category_in(self.snapshot.items.attributes.get(&self.criteria.category), item, self.read);
        Some((key, self.categories.get(&key)?))
    }

    pub fn holders(&self, cap: usize, value: Token) -> Option<&Members> {
        self.holders.get(&(cap, value))
    }
}

#[derive(Clone, Copy, Default)]
struct Response {
    /// The item's impressions that led to a positive event.
    taken: u32,
    /// Its positive events, wherever they came from.
    events: u32,
}

#[derive(Default)]
struct Responses {
    items: Vec<Response>,
    /// The events that have been counted, and the impressions that they answered.
    followed: usize,
    answered: HashSet<Token>,
}

impl Responses {
    /// Counts the events that have arrived since the last call. `since` is the time of the oldest reply.
    fn follow(&mut self, snapshot: &Snapshot, schema: &Schema, since: Option<Time>) {
        if snapshot.is_view() || self.followed >= snapshot.history.end() {
            return;
        }
        let meanings = schema.meanings(snapshot);
        let request_of = snapshot.request_reader();
        let arrived = snapshot.history.range(self.followed..snapshot.history.end()).map(|(_, event)| event);
        for event in arrived.filter(|event| event.kind.is_none_or(|kind| meanings[kind.get()].weight > 0.0)) {
            let Some(item) = event.item.map(Index::get) else { continue };
            let request = request_of(event).filter(|_| since.is_some_and(|since| since - event.time < Duration::DAY));
            let is_first = request.is_some_and(|request| self.answered.insert(request.with(Token(item as u64))));
            self.items.resize(self.items.len().max(item + 1), Response::default());
            self.items[item].events += 1;
            self.items[item].taken += u32::from(is_first);
        }
        self.followed = snapshot.history.end();
    }
}

#[derive(Default)]
pub(super) struct ProspectCache {
    /// By placement: its index, and how many requests that has served.
    built: Mutex<HashMap<String, (Arc<Prospects>, usize)>>,
    /// Held while an index is built.
    responses: Mutex<Responses>,
}

impl ProspectCache {
    /// The index if it still describes the catalogue, and whether it is due to be built again.
    fn find(&self, placement: &str, criteria: &Criteria, snapshot: &Snapshot) -> Option<(Arc<Prospects>, bool)> {
        let (prospects, served) = self.built.lock().get_mut(placement).map(|(prospects, served)| {
            *served += 1;
            (prospects.clone(), *served)
        })?;
        let is_due = served * ITEMS_PER_REQUEST >= snapshot.items.ids.len();
        (!snapshot.is_view() && prospects.criteria == *criteria && prospects.knows(snapshot))
            .then_some((prospects, is_due))
    }
}

impl Log {
    fn impressions(&self) -> Vec<Impressions> {
        let mut copied = Vec::new();
        loop {
            let before = copied.len();
            let exposure = self.exposure();
            let rest = exposure.as_ref().and_then(|exposure| exposure.items.get(before..)).unwrap_or_default();
            copied.extend(rest.iter().take(ITEMS_PER_COPY));
            if copied.len() == before {
                return copied;
            }
        }
    }

    /// `None` until [`super::Hosted::load_exposure_for`].
    pub fn prospects(
        &self,
        placement: &str,
        criteria: Criteria,
        snapshot: &Arc<Snapshot>,
        schema: &Schema,
    ) -> Option<Arc<Prospects>> {
        let (cache, since) = self.exposure().as_ref().map(|exposure| (exposure.prospects.clone(), exposure.since))?;
        let mut responses = match cache.find(placement, &criteria, snapshot) {
            // While one request builds the next index, the others go on with this one.
            Some((prospects, is_due)) => match is_due.then(|| cache.responses.try_lock()).flatten() {
                Some(responses) => responses,
                None => return Some(prospects),
            },
            None => {
                let responses = cache.responses.lock();
                if let Some((prospects, false)) = cache.find(placement, &criteria, snapshot) {
                    return Some(prospects);
                }
                responses
            }
        };
        responses.follow(snapshot, schema, since);
        let prospects = Arc::new(Prospects::new(criteria, snapshot, &self.impressions(), &responses));
        if !snapshot.is_view() {
            cache.built.lock().insert(placement.into(), (prospects.clone(), 0));
        }
        Some(prospects)
    }
}
