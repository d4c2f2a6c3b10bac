//! Other models, whose best items become candidates and whose scores become features.
//!
//! For training they are fitted without the events that they are asked about, and afterwards to all.

use std::sync::Arc;

use itertools::Itertools;
use kindred_feature_store::features::Feature;
use kindred_feature_store::{Candidate, History, ItemSet, Query, Result, Scored, Snapshot};

use crate::algorithms;
use crate::entry::Entry;
use crate::{Model, Opinion, Report, Scorer, Settings, StoredModel, Training};

/// Below this place, all ranks are alike.
const RANKS: usize = 100;
pub(super) const COLUMNS: [&str; 3] = ["score", "relative_score", "rank"];

#[derive(Clone)]
pub(crate) struct Source {
    pub algorithm: &'static Entry,
    pub settings: Settings,
}

impl Source {
    pub fn seeded(seed: u64) -> Settings {
        Settings::from_iter([("seed".into(), seed.into())])
    }

    pub(super) fn named(name: &str, seed: u64) -> Result<Self> {
        Ok(Self { algorithm: find(name)?, settings: Self::seeded(seed) })
    }

    pub fn fit(&self, training: &Training) -> Result<StoredModel> {
        self.algorithm.fit(&self.settings, &Training { target: None, ..training.clone() }, &mut Report::default())
    }
}

pub(super) fn find(name: &str) -> Result<&'static Entry> {
    let able = algorithms::ALL.iter().filter(|entry| entry.capabilities.ranks && !entry.capabilities.explains);
    Entry::find(able, "sources", name)
}

pub(super) fn fit(sources: &[Source], training: &Training) -> Result<Vec<StoredModel>> {
    let share = |n: usize| n as f32 / sources.len() as f32;
    sources.iter().enumerate().map(|(n, source)| source.fit(&training.part(share(n), share(n + 1)))).collect()
}

/// The columns that [`Opinions::extend`] adds.
pub(super) fn features<'a>(names: impl Iterator<Item = &'a str>) -> impl Iterator<Item = Feature> {
    names.cartesian_product(COLUMNS).map(|(name, column)| Feature {
        name: format!("{name}.{column}"),
        categorical: false,
        aggregate: None,
    })
}

/// Adds one source's relative score to the trees', for a request with a history.
#[derive(Debug, Clone, Copy, serde::Serialize, serde::Deserialize)]
pub(super) struct Lean {
    /// Where that score is in a row.
    pub column: usize,
    pub weight: f32,
}

impl Lean {
    pub fn of(self, row: &[f32]) -> f32 {
        Some(self.weight * row[self.column]).filter(|lean| lean.is_finite()).unwrap_or(0.0)
    }
}

#[derive(Default)]
pub(super) struct Sources(Vec<Model>);

/// What the sources make of one request.
pub(super) struct Opinions<'a> {
    /// Each source's opinion, and its best of all that the request has not seen.
    each: Vec<(Box<dyn Opinion + 'a>, Vec<Scored>)>,
    unseen: ItemSet,
    pub has_history: bool,
}

impl Sources {
    pub fn load(stored: &[StoredModel]) -> Result<Self> {
        stored.iter().map(|one| find(&one.algorithm)?.load(one)).collect::<Result<_>>().map(Self)
    }

    pub fn scorers(&self) -> impl Iterator<Item = &dyn Scorer> {
        self.0.iter().filter_map(Model::scorer)
    }

    pub fn opinions<'a>(&'a self, snapshot: &'a Arc<Snapshot>, query: &'a Query) -> Result<Opinions<'a>> {
        let unseen = self
            .0
            .first()
            .map(|model| model.eligible(snapshot, query, Some(model.schema.allow_seen)))
            .unwrap_or_default();
        let each = self.scorers().map(|scorer| {
            let opinion = scorer.consider(snapshot, query)?;
            let best = opinion.retrieve(&unseen, RANKS)?;
            Ok((opinion, best))
        });
        let own = snapshot.own_events(query).filter_map(|index| {
            Some(History::moment(index, snapshot.history.get(index)?, snapshot.history.is_timed()))
        });
        let has_history = !query.history.is_empty()
            || !query.cart.is_empty()
            || own.into_iter().any(|time| query.until.is_none_or(|until| time < until));
        Ok(Opinions { each: each.collect::<Result<_>>()?, unseen, has_history })
    }
}

impl Opinions<'_> {
    /// Each source's best eligible items.
    pub fn offers(&self, eligible: &ItemSet) -> Result<Vec<Vec<Scored>>> {
        let is_same = *eligible == self.unseen;
        self.each
            .iter()
            .map(|(opinion, best)| if is_same { Ok(best.clone()) } else { opinion.retrieve(eligible, RANKS) })
            .collect()
    }

    /// Adds the sources' columns to each candidate's row.
    pub fn extend(&self, rows: Vec<f32>, candidates: &[Candidate<'_>]) -> Result<Vec<f32>> {
        if self.each.is_empty() || candidates.is_empty() {
            return Ok(rows);
        }
        let scores: Vec<_> = self.each.iter().map(|(opinion, _)| opinion.score(candidates)).try_collect()?;
        let mut extended = Vec::with_capacity(rows.len() + COLUMNS.len() * scores.len() * candidates.len());
        for (n, row) in rows.chunks(rows.len() / candidates.len()).enumerate() {
            extended.extend_from_slice(row);
            for ((_, best), scores) in self.each.iter().zip(&scores) {
                let relative = Some(scores[n] / best.first().map_or(f32::NAN, |top| top.score.abs()))
                    .filter(|ratio| ratio.is_finite());
                // An item that a short list lacks ranks last, and not next.
                let better =
                    Some(best.partition_point(|other| other.score > scores[n])).filter(|better| *better < best.len());
                extended.extend([scores[n], relative.unwrap_or(f32::NAN), 1.0 + better.unwrap_or(RANKS) as f32]);
            }
        }
        Ok(extended)
    }
}
