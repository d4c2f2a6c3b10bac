//! Dividing events into those that a model learns from and those that it is judged on.

use std::sync::Arc;

use itertools::Itertools;
use kindred_feature_store::features::{Fact, Measure};
use kindred_feature_store::{Error, Event, EventIx, Index, ItemSet, Result, Time, Token};
use rand::seq::SliceRandom;

use super::cases::{Builder, Case};
use crate::algorithm::lacking;
use crate::seed::random;
use crate::{Task, Training};

/// Of a held-out user's events, the earliest share that its request reveals.
const REVEALED: f64 = 0.8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::Display, strum::EnumIter)]
#[strum(serialize_all = "kebab-case")]
pub enum Split {
    Time,
    UserTime,
    LastItem,
    LastGroup,
    Random,
    Users,
    Items,
}

impl Split {
    /// By time, unless there is neither a time nor an order of groups.
    pub fn default_for(training: &Training) -> Self {
        let has_order =
            training.schema.timed || training.schema.group.is_some() || training.snapshot.users.count() == 0;
        if has_order { Self::Time } else { Self::Random }
    }

    pub fn default_share(self) -> f64 {
        if matches!(self, Self::UserTime | Self::Random) { 0.2 } else { 0.1 }
    }
}

pub(crate) struct Cutting<'a> {
    pub split: Split,
    pub share: f64,
    pub seed: u64,
    /// The most cases.
    pub most: usize,
    pub propensity: Option<&'a Measure>,
}

pub(crate) struct Holdout {
    /// On a view that lacks the held-out events.
    pub training: Training,
    pub cases: Vec<Case>,
    /// What was held out, in a sentence or two.
    pub protocol: String,
}

/// A user or, for an event without one, a group.
pub(crate) fn owner(event: &Event) -> Option<usize> {
    event.user.map(|user| 2 * user.get()).or(event.group.map(|group| 2 * group.get() + 1))
}

impl Cutting<'_> {
    pub fn new(split: Split, seed: u64, most: usize) -> Self {
        Self { split, share: split.default_share(), seed, most, propensity: None }
    }

    fn draws(&self, key: usize) -> bool {
        (Token(self.seed).with(Token(key as u64)).0 as f64) < self.share * u64::MAX as f64
    }

    /// The facts that each owner gives up. Every owner keeps at least one.
    fn of_each_owner(&self, facts: &[Fact]) -> Vec<Fact> {
        let owned = facts.iter().filter(|fact| owner(&fact.event).is_some()).copied();
        let mut owned = owned.sorted_by_key(|fact| owner(&fact.event)).collect_vec();
        let mut held = Vec::new();
        for (stream, own) in
            owned.chunk_by_mut(|a, b| owner(&a.event) == owner(&b.event)).enumerate().filter(|(_, own)| own.len() > 1)
        {
            let (last, share) =
                (own[own.len() - 1].event, ((own.len() as f64 * self.share).round() as usize).clamp(1, own.len() - 1));
            // A hire goes with the message before it, or the message would give it away.
            let is_last = |event: &Event| match self.split {
                Split::LastItem => event.item == last.item && event.group == last.group,
                _ => event.group == last.group && (event.group.is_some() || event.time == last.time),
            };
            let count = match self.split {
                Split::UserTime => share,
                Split::Random => {
                    own.shuffle(&mut random(self.seed, stream));
                    share
                }
                _ => own.iter().rev().take_while(|fact| is_last(&fact.event)).count(),
            };
            held.extend(own[own.len() - count..].iter().filter(|_| count < own.len()));
        }
        held.sort_by_key(|fact: &Fact| (fact.time(), fact.index));
        held
    }

    /// Where there are times, the items that appeared last. Otherwise any.
    fn items(&self, whole: &Training, facts: &[Fact]) -> ItemSet {
        let mut items = facts.iter().filter_map(|fact| fact.event.item).unique().collect_vec();
        if !whole.schema.timed {
            items.shuffle(&mut random(self.seed, 0));
        }
        items.iter().rev().take((items.len() as f64 * self.share).ceil() as usize).copied().collect()
    }

    pub fn cut(&self, whole: &Training, task: Task) -> Result<Holdout> {
        let (selection, snapshot, split) = (whole.selection(task), &whole.snapshot, self.split);
        let (lens, facts) = whole.facts(&selection)?;
        if !matches!(split, Split::Time | Split::Items) && facts.iter().all(|fact| owner(&fact.event).is_none()) {
            return Err(lacking(&format!("the {split} split"), "users or groups", "user"));
        }
        let (percent, mut among, mut cut) = (100.0 * self.share, None, Time::MAX);
        let those = |is_held: &dyn Fn(&Event) -> bool| {
            let hidden = snapshot.history.iter().filter(|(_, event)| is_held(event)).map(|(index, _)| index);
            (facts.iter().filter(|fact| is_held(&fact.event)).copied().collect_vec(), snapshot.without(hidden))
        };
        let ((held, view), what) = match split {
            Split::Time => {
                cut = facts[((facts.len() as f64 * (1.0 - self.share)) as usize).min(facts.len() - 1)].time();
                let later = facts[facts.partition_point(|fact| fact.time() < cut)..].to_vec();
                (
                    (later, snapshot.before(cut)),
                    if whole.schema.timed {
                        format!("everything from {cut} on")
                    } else {
                        "those that arrived last".into()
                    },
                )
            }
            Split::Users => {
                let revealed =
                    if task == Task::Ranking { ", whose requests give their earliest 80% as history" } else { "" };
                (
                    those(&|event| owner(event).is_some_and(|owner| self.draws(owner))),
                    format!("all of {percent:.0}% of the users{revealed}"),
                )
            }
            Split::Items => {
                let items = among.insert(Arc::new(self.items(whole, &facts))).clone();
                let which = if whole.schema.timed { "the newest" } else { "a random" };
                (
                    those(&|event| event.item.is_some_and(|item| items.contains(item))),
                    format!("all of {which} {percent:.0}% of the items"),
                )
            }
            _ => {
                let held = self.of_each_owner(&facts);
                let view =
                    snapshot.without(held.iter().map(|fact| fact.index).sorted_unstable().collect::<Vec<EventIx>>());
                let what = match split {
                    Split::UserTime => format!("the latest {percent:.0}% of each user's"),
                    Split::Random => format!("a random {percent:.0}% of each user's"),
                    Split::LastItem => "each user's last item".into(),
                    _ => "each user's last basket or session".into(),
                };
                ((held, view), what)
            }
        };
        if held.is_empty() || held.len() == facts.len() {
            let why = if cut < Time::MAX { ", because most share the earliest time" } else { "" };
            let which = if held.is_empty() { "no" } else { "every" };
            return Err(Error::Precondition(format!("the {split} split would hold out {which} event{why}")));
        }
        let builder =
            Builder { lens: &lens, target: whole.target.as_ref(), propensity: self.propensity, most: self.most };
        let (mut cases, all) = match task {
            Task::Value => builder.values(&held),
            Task::Ranking if split == Split::Users => self.strangers(&builder, &held),
            Task::Ranking => builder.lists(&held),
        };
        for case in cases.iter_mut().filter(|_| task == Task::Ranking) {
            case.among.clone_from(&among);
            // The time of a loose event that lies among the training events would say where to look.
            case.query.time = case.query.time.filter(|_| split == Split::Time || case.query.group.is_some());
        }
        let sample = if all > cases.len() {
            format!(" An even sample of {} of their {all} queries was asked.", cases.len())
        } else {
            String::new()
        };
        let protocol = format!(
            "Split {split}: trained again on {} events, and judged on {}, which are {what}.{sample}",
            facts.len() - held.len(),
            held.len()
        );
        Ok(Holdout { training: whole.on(view)?, cases, protocol })
    }

    /// Cases of users that training has not seen, each with the start of its events as its history.
    fn strangers(&self, builder: &Builder<'_>, held: &[Fact]) -> (Vec<Case>, usize) {
        let of_users = held.iter().filter(|fact| fact.event.user.is_some()).copied().collect_vec();
        let asked = Self { split: Split::UserTime, share: 1.0 - REVEALED, ..*self }.of_each_owner(&of_users);
        let is_asked: foldhash::HashSet<EventIx> = asked.iter().map(|fact| fact.index).collect();
        let counts = of_users.iter().counts_by(|fact| fact.event.user);
        let (revealed, asked): (Vec<Fact>, Vec<Fact>) = held.iter().partition(|fact| {
            counts.get(&fact.event.user).is_some_and(|count| *count > 1) && !is_asked.contains(&fact.index)
        });
        let liked = revealed
            .iter()
            .filter(|fact| fact.strength > 0.0)
            .filter_map(|fact| Some((fact.event.user, fact.event.item?)))
            .into_group_map();
        let (mut cases, all) = builder.lists(&asked);
        for case in &mut cases {
            case.query.history.splice(..0, liked.get(&case.query.user).into_iter().flatten().copied());
        }
        (cases, all)
    }
}
