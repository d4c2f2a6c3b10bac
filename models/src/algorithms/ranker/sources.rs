//! Other models, whose best items become candidates and whose scores become features.
//!
//! For training they are fitted to events older than every request that they score, and afterwards to all. Scores
//! would not compare between the two fits, so they enter as a rank and relative to the request's best.

use std::sync::Arc;

use kindred_feature_store::features::Feature;
use kindred_feature_store::{Candidate, Error, ItemSet, Query, Result, Scored, Snapshot};

use crate::registry;
use crate::{Model, Report, Scorer, Serving, Settings, StoredModel, Training};

/// Below this place, all ranks are alike.
const RANKS: usize = 100;

#[derive(Default)]
pub(super) struct Sources(Vec<(String, Model)>);

pub(super) fn check(names: &[String]) -> Result<()> {
    let is_source = |entry: &registry::Entry| entry.capabilities.ranks && !entry.capabilities.explains;
    match names.iter().find(|name| !registry::find(name).is_ok_and(is_source)) {
        None => Ok(()),
        Some(name) => {
            let known = registry::ALGORITHMS.iter().filter(|entry| is_source(entry)).map(|entry| entry.name);
            Err(Error::invalid("sources", format!("{name:?} is not one of {}", itertools::join(known, ", "))))
        }
    }
}

pub(super) fn fit(names: &[String], seed: u64, training: &Training) -> Result<Vec<StoredModel>> {
    let settings = Settings::from_iter([("seed".into(), seed.into())]);
    let one = |(n, name): (usize, &String)| {
        let progress = training.progress.part(n as f32 / names.len() as f32, (n + 1) as f32 / names.len() as f32);
        registry::find(name)?.fit(
            &settings,
            &Training { target: None, progress, ..training.clone() },
            &mut Report::default(),
        )
    };
    names.iter().enumerate().map(one).collect()
}

/// What the sources make of one request.
pub(super) struct Opinions<'a> {
    snapshot: &'a Arc<Snapshot>,
    query: &'a Query,
    /// Each source, and its best of all that the request has not seen.
    best: Vec<(&'a dyn Scorer, Vec<Scored>)>,
    unseen: ItemSet,
}

impl Sources {
    pub fn load(stored: &[StoredModel]) -> Result<Self> {
        stored.iter().map(|model| Ok((model.algorithm.clone(), model.load()?))).collect::<Result<_>>().map(Self)
    }

    /// The columns that [`Opinions::extend`] adds.
    pub fn features(&self) -> impl Iterator<Item = Feature> {
        let feature = |name| Feature { name, categorical: false, aggregate: None };
        self.0.iter().flat_map(move |(name, _)| [format!("{name}.relative_score"), format!("{name}.rank")].map(feature))
    }

    pub fn opinions<'a>(&'a self, snapshot: &'a Arc<Snapshot>, query: &'a Query) -> Result<Opinions<'a>> {
        let unseen = self.0.first().map(|(_, model)| model.eligible(snapshot, query, None)).unwrap_or_default();
        let scorers = self
            .0
            .iter()
            .filter_map(|(_, model)| if let Serving::Scorer(scorer) = &model.serving { Some(&**scorer) } else { None });
        let best = scorers
            .map(|scorer| Ok((scorer, scorer.retrieve(snapshot, query, &unseen, RANKS)?)))
            .collect::<Result<_>>()?;
        Ok(Opinions { snapshot, query, best, unseen })
    }
}

impl Opinions<'_> {
    /// Each source's best eligible items.
    pub fn offers(&self, eligible: &ItemSet) -> Result<Vec<Vec<Scored>>> {
        let offer = |(scorer, best): &(&dyn Scorer, Vec<Scored>)| match *eligible == self.unseen {
            true => Ok(best.clone()),
            false => scorer.retrieve(self.snapshot, self.query, eligible, RANKS),
        };
        self.best.iter().map(offer).collect()
    }

    /// Adds the sources' columns to each candidate's row.
    pub fn extend(&self, rows: Vec<f32>, candidates: &[Candidate<'_>]) -> Result<Vec<f32>> {
        if self.best.is_empty() || candidates.is_empty() {
            return Ok(rows);
        }
        let scores = self
            .best
            .iter()
            .map(|(scorer, _)| scorer.score(self.snapshot, self.query, candidates))
            .collect::<Result<Vec<_>>>()?;
        let mut extended = Vec::with_capacity(rows.len() + 2 * scores.len() * candidates.len());
        for (n, row) in rows.chunks(rows.len() / candidates.len()).enumerate() {
            extended.extend_from_slice(row);
            for ((_, best), scores) in self.best.iter().zip(&scores) {
                let relative = Some(scores[n] / best.first().map_or(f32::NAN, |top| top.score.abs()))
                    .filter(|ratio| ratio.is_finite());
                extended.extend([
                    relative.unwrap_or(f32::NAN),
                    1.0 + best.partition_point(|other| other.score > scores[n]) as f32,
                ]);
            }
        }
        Ok(extended)
    }
}
