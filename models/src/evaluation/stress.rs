//! How much a model loses when its training data is made worse (Ovaisi et al., "RGRecSys", 2022).

use std::sync::Arc;

use itertools::Itertools;
use kindred_feature_store::schema::Scope;
use kindred_feature_store::{Error, Event, Index, ItemIx, Result, Side, Snapshot};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::Fit;
use super::catalogue::event_counts;
use super::findings::Stress;
use crate::holdout::metrics::mean;
use crate::holdout::owner;
use crate::holdout::{Case, judging};
use crate::seed::{Random, random};
use crate::{Model, Task, Training};

const SWAPPED_SHARE: f64 = 0.3;
/// Fake users, as a share of the real ones. Each chooses some popular items to look real, and all that it promotes.
const FAKE_SHARE: f64 = 0.05;
const COVER: usize = 15;
const PROMOTED: usize = 5;

pub(super) struct Stresses<'a> {
    pub fit: Fit<'a>,
    pub model: &'a Model,
    pub training: &'a Training,
    pub cases: &'a [Case],
    pub k: usize,
    pub seed: u64,
}

impl Stresses<'_> {
    fn refit(&self, view: Snapshot) -> Result<(Model, Arc<Snapshot>)> {
        let view = Arc::new(view);
        Ok(((self.fit)(view.clone(), self.training.progress.clone())?, view))
    }

    fn stress(
        &self,
        name: &'static str,
        change: String,
        (model, view): (&Model, &Arc<Snapshot>),
        cases: [&[Case]; 2],
    ) -> Result<Stress> {
        let merit = |model, snapshot, cases| {
            Ok::<_, Error>(judging::merit(model, snapshot, cases, self.k, &self.training.progress)?.abs())
        };
        Ok(Stress {
            name,
            change,
            before: merit(self.model, &self.training.snapshot, cases[0])?,
            after: merit(model, view, cases[1])?,
        })
    }

    fn sparser(&self, random: &mut Random) -> Result<Vec<Stress>> {
        let snapshot = &self.training.snapshot;
        let (model, view) = self.refit(
            snapshot.without(snapshot.history.iter().map(|(index, _)| index).filter(|_| random.random_bool(0.5))),
        )?;
        // What a user has had stays out of its list, though the model no longer knows of it.
        let mut cases = self.cases.to_vec();
        cases
            .iter_mut()
            .filter(|case| case.allow_seen == Some(false))
            .for_each(|case| case.excluded.extend(case.history(snapshot)));
        Ok(vec![self.stress(
            "sparser",
            "Half of the events are dropped at random.".into(),
            (&model, &view),
            [self.cases, &cases],
        )?])
    }

    fn perturbed(&self, random: &mut Random) -> Result<Vec<Stress>> {
        let Training { snapshot, schema, .. } = self.training;
        let mut pick = |own: usize, count: usize| {
            if random.random_bool(SWAPPED_SHARE) { random.random_range(0..count) } else { own }
        };
        let mut view = snapshot.without([]);
        for (side, count) in [(Side::User, snapshot.users.ids.len()), (Side::Item, snapshot.items.ids.len())] {
            for field in schema.usable(side.into()) {
                let (column, present) = (snapshot.columns(side.into()).get(&field.name), snapshot.present());
                view = view.with_attribute(
                    side,
                    &field.name,
                    field.kind,
                    (0..count).map(|own| column.at(Some(pick(own, count)), present).clone()).collect(),
                )?;
            }
        }
        let mut cases = self.cases.to_vec();
        cases
            .iter_mut()
            .enumerate()
            .for_each(|(n, case)| case.query.context = self.cases[pick(n, self.cases.len())].query.context.clone());
        if [Scope::Event, Scope::User, Scope::Item].into_iter().all(|scope| schema.usable(scope).next().is_none()) {
            return Ok(Vec::new());
        }
        let ((model, view), change) =
            (self.refit(view)?, "30% of attributes, and of queries' contexts, are another's.".into());
        Ok(vec![self.stress("perturbed", change, (&model, &view), [self.cases, &cases])?])
    }

    fn shifted(&self, _: &mut Random) -> Result<Vec<Stress>> {
        let snapshot = &self.training.snapshot;
        let counts = snapshot.history.iter().filter_map(|(_, event)| event.user).counts();
        let median = counts.values().sorted().nth(counts.len() / 2).copied().unwrap_or(0);
        let is_light = |user| counts.get(&user).is_some_and(|count| *count < median);
        let cases = self.cases.iter().filter(|case| case.query.user.is_some_and(is_light)).cloned().collect_vec();
        if cases.is_empty() {
            return Ok(Vec::new());
        }
        let (model, _) = self.refit(snapshot.without(
            snapshot.history.iter().filter(|(_, event)| event.user.is_some_and(is_light)).map(|(index, _)| index),
        ))?;
        let change = format!("Trained on users with {median} events or more, and asked about those with fewer.");
        Ok(vec![self.stress("shifted", change, (&model, snapshot), [&cases; 2])?])
    }

    /// A bandwagon attack, which promotes obscure items by tying them to popular ones.
    fn faked(&self, random: &mut Random) -> Result<Vec<Stress>> {
        let (Training { snapshot, schema, .. }, selection) = (self.training, self.training.selection(Task::Ranking));
        let (real, counts) = (self.training.facts(&selection)?.1, event_counts(snapshot));
        let liked = real
            .iter()
            .filter(|fact| fact.strength > 0.0)
            .filter_map(|fact| snapshot.history.get(fact.index))
            .collect_vec();
        let by_count = (0..counts.len())
            .filter(|&item| counts[item] > 0.0)
            .sorted_by(|&a, &b| counts[a].total_cmp(&counts[b]))
            .map(ItemIx::new)
            .collect_vec();
        let promoted = by_count[..by_count.len().div_ceil(2)].sample(random, PROMOTED).copied().collect_vec();
        let (fakes, mut events) = (
            (FAKE_SHARE * liked.iter().filter_map(|event| owner(event)).unique().count() as f64).ceil() as usize,
            Vec::new(),
        );
        for fake in 0..fakes {
            let Some(&&like) = liked[liked.len() * 9 / 10..].choose(random) else { break };
            let (user, group) = (
                like.user.map(|_| Index::new(snapshot.users.ids.len() + fake)),
                like.group.map(|_| Index::new(snapshot.groups.len() + fake)),
            );
            let value = if schema.value == Some(kindred_feature_store::schema::ValueMeaning::Rating) {
                schema.value_range.1.into()
            } else {
                like.value
            };
            let cover = liked.sample(random, COVER).filter_map(|event| event.item);
            events.extend(cover.chain(promoted.iter().copied()).map(|item| Event {
                user,
                group,
                value,
                item: Some(item),
                ..like
            }));
        }
        let (model, view) = self.refit(snapshot.with_events(&events))?;
        let change = format!("{fakes} fake users promote {} obscure items.", promoted.len());
        let mut stresses = vec![self.stress("faked", change, (&model, &view), [self.cases; 2])?];
        if model.task() == Task::Ranking {
            let showing = |model, snapshot| {
                let lists = judging::lists(model, snapshot, self.cases, self.k, &self.training.progress)?;
                Ok::<_, Error>(
                    mean(lists.iter().map(|list| u8::from(list.iter().any(|item| promoted.contains(item))).into()))
                        .unwrap_or(0.0),
                )
            };
            let change = "The share of lists that show one of those items.".into();
            stresses.push(Stress {
                name: "promoted",
                change,
                before: showing(self.model, snapshot)?,
                after: showing(&model, &view)?,
            });
        }
        Ok(stresses)
    }

    /// One that the data cannot support is left out.
    pub fn all(&self) -> Result<Vec<Stress>> {
        let tests = [Self::sparser, Self::perturbed, Self::shifted, Self::faked].into_iter().enumerate();
        let results = tests.map(|(stream, test)| test(self, &mut random(self.seed, stream)));
        results.filter(|result| !matches!(result, Err(Error::Precondition(_)))).flatten_ok().collect()
    }
}
