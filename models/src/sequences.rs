//! Events as sequences of chosen items: a user's history, or a basket or session.

use itertools::Itertools;
use kindred_feature_store::features::Fact;
use kindred_feature_store::schema::{GroupKind, Scope};
use kindred_feature_store::{
    ContextIx, Error, EventIx, GroupIx, Index, ItemIx, Kind, Query, Result, Snapshot, Time, Token, UserIx, Value,
};
use rayon::prelude::*;

use crate::Training;
use crate::interactions::{Cell, Signal};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Step {
    pub item: ItemIx,
    /// Negative for a dislike.
    pub amount: f32,
    pub time: Time,
    pub group: Option<GroupIx>,
    pub context: Option<ContextIx>,
}

/// What one user, or one group, chose. It is in order of time, and not empty.
pub(crate) struct Run {
    pub user: Option<UserIx>,
    pub steps: Vec<Step>,
}

/// Reads sequences, in training and in serving alike.
#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) struct Sequences(Signal);

impl Sequences {
    pub fn new(training: &Training) -> Result<Self> {
        training.progress.report("reading", 0.0)?;
        Signal::new(training, Cell::Weight).map(Self)
    }

    fn steps(&self, facts: &[Fact]) -> impl Iterator<Item = Step> {
        facts.iter().filter_map(|fact| {
            Some(Step {
                item: fact.event.item?,
                amount: self.0.amount(fact)?,
                time: fact.time(),
                group: fact.event.group,
                context: fact.event.context,
            })
        })
    }

    fn runs<C: Iterator<Item = EventIx>>(
        &self,
        snapshot: &Snapshot,
        count: usize,
        chain: impl Fn(usize) -> C + Sync,
    ) -> Result<Vec<Run>> {
        let lens = self.0.lens(snapshot)?;
        let run = |owner| {
            let facts = lens.facts_among(chain(owner).collect_vec().into_iter().rev(), lens.end());
            let steps = self.steps(&facts).filter(|step| step.amount > 0.0).collect_vec();
            (!steps.is_empty()).then(|| Run { user: facts.iter().find_map(|fact| fact.event.user), steps })
        };
        Ok((0..count).into_par_iter().filter_map(run).collect())
    }

    pub fn of_users(&self, snapshot: &Snapshot) -> Result<Vec<Run>> {
        self.runs(snapshot, snapshot.users.ids.len(), |user| snapshot.history.of_user(UserIx::new(user)))
    }

    pub fn of_groups(&self, snapshot: &Snapshot) -> Result<Vec<Run>> {
        self.runs(snapshot, snapshot.groups.len(), |group| snapshot.history.of_group(GroupIx::new(group)))
    }

    /// Baskets or sessions where there are such, and otherwise users' histories. There must be some.
    pub fn together(&self, training: &Training, algorithm: &str) -> Result<Vec<Run>> {
        let snapshot = &training.snapshot;
        let mut runs = self.of_groups(snapshot)?;
        let in_company: usize = runs.iter().map(|run| run.steps.len()).filter(|&steps| steps > 1).sum();
        if training.schema.group == Some(GroupKind::Request) || 4 * in_company < snapshot.history.len() {
            runs = Some(self.of_users(snapshot)?).filter(|of_users| !of_users.is_empty()).unwrap_or(runs);
        }
        if runs.is_empty() {
            training.lens(&training.selection(crate::Task::Ranking))?;
            return Err(Error::Precondition(format!(
                "{algorithm} needs sequences of chosen items, and the events have no `group` or `user` column"
            )));
        }
        Ok(runs)
    }

    /// The stored history of a request, dislikes included.
    pub fn stored(&self, snapshot: &Snapshot, query: &Query) -> Result<Vec<Step>> {
        Ok(self.steps(&self.0.own_facts(snapshot, query)?).collect())
    }

    /// The stored events of the request's group.
    pub fn in_progress(&self, snapshot: &Snapshot, query: &Query) -> Result<Vec<Step>> {
        self.stored(snapshot, &Query { group: query.group, until: query.until, ..Query::default() })
    }

    /// What a request has chosen lately, oldest first: its group's events or, without any, its user's; then its
    /// `history`; then its cart. The last two have no times.
    pub fn recent(&self, snapshot: &Snapshot, query: &Query) -> Result<Vec<Step>> {
        let mut steps = self.in_progress(snapshot, query)?;
        if steps.is_empty() && query.user.is_some() {
            steps = self.stored(snapshot, query)?;
        }
        let stated = |&item| Step { item, amount: 1.0, time: Time::MAX, group: None, context: None };
        steps.extend(query.history.iter().chain(&query.cart).map(stated));
        Ok(steps)
    }

    /// Splits steps into those that happened at once, and so have no order among them.
    pub fn moments<'a>(&self, steps: &'a [Step]) -> impl DoubleEndedIterator<Item = &'a [Step]> + use<'a> {
        let has_baskets = self.0.schema.group == Some(GroupKind::Basket);
        steps.chunk_by(move |a, b| {
            a.time != Time::MAX && (a.time == b.time || (has_baskets && a.group.is_some() && a.group == b.group))
        })
    }

    /// One token for the categories of a context, such as a store. `None` if it has none.
    pub fn setting<'a>(&self, value: impl Fn(&str) -> Option<&'a Value>) -> Option<Token> {
        let fields = self.0.schema.usable(Scope::Event).filter(|field| field.kind == Kind::Category);
        fields.filter_map(|field| Some(value(&field.name)?.words().first()?.token())).reduce(Token::with)
    }

    pub fn is_timed(&self) -> bool {
        self.0.schema.timed
    }
}
