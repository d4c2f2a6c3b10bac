//! Counting what experiments' replies led to, and keeping the counts when the replies expire.
//!
//! A reply of an experiment leaves the log only in the transaction that adds it to the experiment's stored counts. So
//! the stored counts and the log together are always the whole experiment, and an outcome counts for as long as its
//! reply is kept, even after the stop.

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use kindred_feature_store::records::{DocumentKind, Reply, ReplySelector};
use kindred_feature_store::schema::{Conversions, Revenue, Schema};
use kindred_feature_store::{Duration, Error, Event, Index, Result, Snapshot, Time, Token};
use kindred_models::evaluation::online::{Buckets, Counts};
use kindred_proto::v1::Experiment;
use serde::{Deserialize, Serialize};

use super::Hosted;

/// Without groups, a pause this long begins another session.
const PAUSE: Duration = Duration(30 * Duration::MINUTE.0);
/// Archiving reads the experiment's whole log, so it also takes the replies that are within this share of their
/// retention from expiring.
const EARLY: f64 = 0.01;

/// What a figure was read from or, if it is absent, why.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Source {
    pub is_absent: bool,
    pub sentence: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ExperimentCounts {
    /// The baseline, and then the challengers.
    pub arms: Vec<Buckets>,
    /// The time of the earliest reply.
    pub since: Option<Time>,
    pub conversions: Source,
    pub revenue: Source,
}

/// Credits events to the replies that they echo.
struct Attribution<'a> {
    snapshot: &'a Snapshot,
    /// The positive events, by request.
    echoes: HashMap<Token, Vec<&'a Event>>,
    conversions: Conversions,
    revenue: Revenue<'a>,
}

impl<'a> Attribution<'a> {
    fn new(snapshot: &'a Snapshot) -> Self {
        let schema = Schema::infer(snapshot);
        let meanings = schema.meanings(snapshot);
        let mut echoes = HashMap::<_, Vec<_>>::default();
        for (request, event) in snapshot.echoes() {
            if event.kind.is_none_or(|kind| meanings[kind.get()].weight > 0.0) {
                echoes.entry(request).or_default().push(event);
            }
        }
        let conversions = Conversions::infer(snapshot, &schema);
        Self { snapshot, echoes, revenue: Revenue::infer(snapshot, &conversions), conversions }
    }

    /// The events on a reply's items or, with a `team`, on those that this arm picked.
    fn credited(&self, reply: &Reply, team: Option<u32>) -> Vec<&'a Event> {
        let is_own = |event: &&Event| {
            reply.items.iter().any(|shown| Some(shown.item()) == event.item && (team.is_none() || shown.team == team))
        };
        self.echoes.get(&Token::of(&reply.id)).into_iter().flatten().copied().filter(is_own).collect()
    }

    fn counts(&self, reply: &Reply, team: Option<u32>) -> Counts {
        let own = self.credited(reply, team);
        let conversions = own.iter().filter(|event| self.conversions.includes(event));
        let amounts = conversions.map(|event| self.revenue.of(event, self.snapshot)).collect_vec();
        let mut counts = Counts {
            replies: 1.0,
            clicked: (!own.is_empty()).into(),
            converted: (!amounts.is_empty()).into(),
            revenue: amounts.iter().flatten().sum(),
            unpriced: amounts.iter().filter(|amount| amount.is_none()).count() as f64,
            ..Counts::default()
        };
        if let Some(team) = team {
            let chosen = |events: &[&Event]| events.iter().map(|event| event.item).unique().count();
            let [ours, theirs] = [chosen(&own), chosen(&self.credited(reply, Some(1 - team)))];
            counts.lead = (ours.cmp(&theirs) as i8).into();
            counts.contested = (ours + theirs > 0).into();
        }
        counts
    }
}

/// One arm's counts, and what tells a new user or session from one that has been counted.
#[derive(Clone, Default)]
struct ArmCounter {
    buckets: Buckets,
    last_reply: HashMap<Token, Time>,
    groups: HashSet<Token>,
}

impl ArmCounter {
    fn count(&mut self, reply: &Reply, outcomes: Counts) {
        let user = Token::of(reply.user.as_ref().or(reply.group.as_ref()).unwrap_or(&reply.id));
        let last = self.last_reply.insert(user, reply.time);
        let begins_session = match &reply.group {
            Some(group) => self.groups.insert(user.with(Token::of(group))),
            None => last.is_none_or(|last| reply.time - last > PAUSE),
        };
        self.buckets.count(user, &Counts { users: last.is_none().into(), sessions: begins_session.into(), ..outcomes });
    }
}

/// An experiment's stored counts with those of its log added, and the part of that which stays in the log.
struct Pass {
    whole: ExperimentCounts,
    staying: Vec<ArmCounter>,
    /// The ids of the other replies.
    leaving: Vec<String>,
}

fn stored<'a>(snapshot: &'a Snapshot, experiment: &str) -> Option<&'a String> {
    snapshot.documents.get(&(DocumentKind::ExperimentCounts, experiment.into()))
}

impl Hosted {
    fn read_log(
        &self,
        snapshot: &Snapshot,
        experiment: &Experiment,
        stays: Option<&dyn Fn(&Reply) -> bool>,
    ) -> Result<Pass> {
        let name = &experiment.name;
        let damaged = |error| Error::Damaged(format!("the counts of experiment {name:?} cannot be read: {error}"));
        let archived = stored(snapshot, name).map(|body| serde_json::from_str(body)).transpose().map_err(damaged)?;
        let mut whole: ExperimentCounts = archived.unwrap_or_default();
        let mut logged = vec![ArmCounter::default(); 1 + experiment.challengers.len()];
        let mut staying = logged.clone();
        let mut leaving = Vec::new();
        let attribution = std::cell::LazyCell::new(|| Attribution::new(snapshot));
        let selector = ReplySelector { experiment: Some(name.clone()), ..ReplySelector::default() };
        self.each_reply(&selector, 0, |reply| {
            let stays = stays.map(|stays| stays(&reply));
            for arm in (0..logged.len()).filter(|&arm| experiment.interleave || arm == reply.arm as usize) {
                let outcomes = attribution.counts(&reply, experiment.interleave.then_some(arm as u32));
                logged[arm].count(&reply, outcomes);
                if stays == Some(true) {
                    staying[arm].count(&reply, outcomes);
                }
            }
            whole.since = Some(whole.since.map_or(reply.time, |since| since.min(reply.time)));
            leaving.extend((stays == Some(false)).then_some(reply.id));
        })?;
        whole.arms.resize_with(logged.len(), Buckets::default);
        whole.arms.iter_mut().zip(&logged).for_each(|(arm, counter)| arm.add(&counter.buckets, 1.0));
        // Counts that are wholly archived keep the sources that they were read from.
        if let Some(Attribution { conversions, revenue, .. }) = std::cell::LazyCell::get(&attribution) {
            whole.conversions = Source { is_absent: conversions.are_absent(), sentence: conversions.to_string() };
            whole.revenue = Source { is_absent: revenue.is_absent(), sentence: revenue.to_string() };
        }
        Ok(Pass { whole, staying, leaving })
    }

    /// Of every reply that the experiment has had.
    pub fn experiment_counts(&self, experiment: &Experiment) -> Result<ExperimentCounts> {
        self.flush_log()?;
        loop {
            let snapshot = self.dataset.snapshot()?;
            let pass = self.read_log(&snapshot, experiment, None)?;
            // Replies that were archived meanwhile may be in neither of the parts that were read.
            self.dataset.catch_up()?;
            if stored(&*self.dataset.catalog()?, &experiment.name) == stored(&snapshot, &experiment.name) {
                return Ok(pass.whole);
            }
        }
    }

    fn archive(&self, experiment: &Experiment) -> Result<()> {
        let snapshot = self.dataset.snapshot()?;
        let now = Time::now();
        let stays = |reply: &Reply| reply.expires - (reply.expires - reply.time).times(EARLY) > now;
        let Pass { mut whole, staying, leaving } = self.read_log(&snapshot, experiment, Some(&stays))?;
        // A user or a session that goes on in the log is counted from there, and so only once.
        whole.arms.iter_mut().zip(&staying).for_each(|(arm, counter)| arm.add(&counter.buckets, -1.0));
        let body = serde_json::to_string(&whole).map_err(|error| Error::Storage(error.to_string()))?;
        let previous = stored(&snapshot, &experiment.name).cloned();
        self.dataset.archive_replies(experiment.name.clone(), leaving, previous, body)
    }

    /// Moves experiments' expired replies from the log into their stored counts.
    pub(super) fn archive_expired_replies(&self) -> Result<()> {
        for name in self.dataset.experiments_with_expired_replies()? {
            self.archive(self.configuration(&*self.dataset.catalog()?)?.experiment(&name)?)?;
        }
        Ok(())
    }
}
