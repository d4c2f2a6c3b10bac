//! Items whose text, tags, attributes or vectors resemble those of the request's history.
//!
//! An item in a crowded region resembles everything, so its score is lowered by its mean similarity to the catalogue.
//! Items that are added or changed later are described as they arrive. Cost of a request: the items that share its
//! terms, plus items x the length of any vectors.

mod describer;

use std::sync::Arc;

use describer::{Describer, Description, Weighting};
use itertools::Itertools;
use kindred_feature_store::Erased;
use kindred_feature_store::{Candidate, Error, Index, ItemIx, ItemSet, Query, Result, Scored, Snapshot};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::algorithm::{Algorithm, Ladders, check_range};
use crate::interactions::{Cell, Signal};
use crate::maths::simd::{dot_product, normalise};
use crate::maths::{Dense, Entry, Sparse, check_memory, clear};
use crate::scorers::{Following, Overlay, best_of};
use crate::{Capabilities, Opinion, Report, Scorer, Serving, Training, attributes};

/// The terms of a request's taste that count, the heaviest.
const TASTE_TERMS: usize = 300;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Content {
    /// The item attributes to compare. By default all.
    fields: Vec<String>,
    /// `tfidf` or `bm25`.
    weighting: Weighting,
    /// How far an item's score is lowered for being in a crowded region, from 0 to 1.
    density: f32,
    /// In a request's history, older events count less, with a half-life of this many events. 0 weighs all alike.
    recency: f32,
    /// Has no effect: nothing here is random.
    seed: u64,
}

impl Default for Content {
    fn default() -> Self {
        Self { fields: Vec::new(), weighting: Weighting::Bm25, density: 0.3, recency: 10.0, seed: 0 }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Fitted {
    signal: Signal,
    describer: Describer,
    density: f32,
    recency: f32,
    /// For each item: its terms, its vector, and its mark.
    terms: Sparse,
    vectors: Dense,
    #[serde(with = "crate::maths::bytes")]
    marks: Vec<u64>,
}

impl Algorithm for Content {
    const NAME: &'static str = "content";
    const SUMMARY: &'static str =
        "Items that resemble the history in their text, tags, attributes or your own vectors.";
    const CAPABILITIES: Capabilities = Capabilities { cold_start: true, ..Capabilities::NEIGHBOURS };
    const NEEDS_EVENTS: bool = false;
    const TUNED: Ladders = &[("recency", &[0.0, 3.0, 30.0]), ("density", &[0.0, 0.7])];
    type Fitted = Fitted;

    fn check(&self) -> Result<()> {
        check_range("density", self.density, 0.0..=1.0)?;
        check_range("recency", self.recency, 0.0..=1e9)
    }

    fn fit(&self, training: &Training, report: &mut Report) -> Result<Fitted> {
        training.progress.report("describing", 0.0)?;
        let (snapshot, fields) =
            (&*training.snapshot, attributes::item_fields(&training.schema, &self.fields, Self::NAME)?);
        let (describer, items) = (Describer::fit(snapshot, &fields, self.weighting)?, snapshot.items.ids.len());
        let (features, dimensions) = (describer.vocabulary.names.len(), describer.dimensions());
        if features + dimensions == 0 {
            let names = fields.iter().map(|field| format!("`{}`", field.name)).join(", ");
            return Err(Error::Precondition(format!("nothing in {names} is shared by some items and not by all")));
        }
        check_memory(items as f64 * dimensions as f64, 0.0, "fields")?;
        let each = |n| (describer.describe(snapshot, &ItemIx::new(n).into()), describer.mark(snapshot, ItemIx::new(n)));
        let (described, marks): (Vec<Description>, _) = (0..items).into_par_iter().map(each).unzip();
        let terms = Sparse::from_rows(features, described.iter().map(|item| &item.terms));
        let rows = if dimensions == 0 { 0 } else { items };
        let vectors =
            Dense::from_rows(rows, dimensions, |n, row| row.copy_from_slice(&described[n].vector[..dimensions]));
        for (name, count) in [("items", items), ("terms", features), ("vector_length", dimensions)] {
            report.figure(name, count as f64);
        }
        let signal = Signal::new(training, Cell::Preference)?;
        Ok(Fitted { signal, describer, density: self.density, recency: self.recency, terms, vectors, marks })
    }

    fn forget(fitted: &mut Fitted, erased: &Erased) -> Result<()> {
        fitted.terms.clear(&erased.items, &fitted.describer.vocabulary.forget(erased));
        clear(&mut fitted.marks, &erased.items);
        fitted.vectors.clear(&erased.items);
        Ok(())
    }

    fn serve(fitted: Fitted) -> Result<Serving> {
        if fitted.terms.columns() > crate::vocabulary::FEATURES {
            return Err(kindred_feature_store::Error::Damaged("the model has too many terms".into()));
        }
        let (holders, items) = (fitted.terms.transpose(), fitted.terms.rows().max(1) as f32);
        let crowd =
            holders.iter().map(|holders| holders.iter().map(|item| item.value).sum::<f32>() / items).collect_vec();
        let typical = crowd.iter().map(|mean| mean * mean).sum::<f32>().max(1e-12);
        let mut index = Resemblance { fitted, holders, crowd, typical, changed: Following::default() };
        let rooms = index.fitted.terms.iter().map(|terms| index.room(terms)).collect_vec();
        index.holders = index.holders.map(|_, item| item.value * rooms[item.at()]);
        Ok(Serving::Scorer(Box::new(index)))
    }
}

struct Resemblance {
    fitted: Fitted,
    /// For each term, the items that have it, with its weight times their room.
    holders: Sparse,
    /// The mean of all items' terms, and a typical item's similarity to it.
    crowd: Vec<f32>,
    typical: f32,
    changed: Following<Description>,
}

impl Resemblance {
    /// Above one for an item with few like it, and below one in a crowd.
    fn room(&self, terms: &[Entry]) -> f32 {
        let crowding: f32 = terms.iter().map(|term| term.value * self.crowd[term.at()]).sum();
        (0.5 + 0.5 * crowding / self.typical).powf(-self.fitted.density)
    }

    fn changed(&self, snapshot: &Arc<Snapshot>) -> Arc<Overlay<Description>> {
        let Fitted { describer, marks, .. } = &self.fitted;
        let differs = |item: ItemIx| marks.get(item.get()) != Some(&describer.mark(snapshot, item));
        self.changed.current(snapshot, |item| differs(item).then(|| describer.describe(snapshot, &item.into())))
    }

    fn described<'a>(&'a self, changed: &'a Overlay<Description>, item: ItemIx) -> (&'a [Entry], &'a [f32]) {
        match changed.get(&item) {
            Some(own) => (&own.terms, &own.vector),
            None => (self.fitted.terms.row(item.get()), self.fitted.vectors.get(item.get()).unwrap_or_default()),
        }
    }

    /// The history's descriptions added up. The root of each term's sum keeps one interest from drowning the others.
    fn taste(&self, snapshot: &Snapshot, query: &Query, changed: &Overlay<Description>) -> Result<Description> {
        let Fitted { signal, recency, vectors, .. } = &self.fitted;
        let (mut terms, mut vector) = (Vec::new(), vec![0.0; if vectors.rows() == 0 { 0 } else { vectors.width() }]);
        for chosen in signal.row(snapshot, query, usize::MAX, Some(*recency))? {
            let own = self.described(changed, ItemIx::new(chosen.at()));
            terms.extend(own.0.iter().map(|term| Entry { value: chosen.value * term.value, ..*term }));
            vector.iter_mut().zip(own.1).for_each(|(sum, value)| *sum += chosen.value * value);
        }
        let mut terms = Entry::merged(terms);
        if terms.len() > TASTE_TERMS {
            terms.select_nth_unstable_by(TASTE_TERMS, |a, b| b.value.abs().total_cmp(&a.value.abs()));
            terms.truncate(TASTE_TERMS);
        }
        terms.iter_mut().for_each(|term| term.value = term.value.abs().sqrt().copysign(term.value));
        normalise(&mut vector);
        Ok(Description { terms: Entry::unit(Entry::merged(terms)), vector })
    }

    fn similarity(&self, taste: &Description, (terms, vector): (&[Entry], &[f32])) -> f32 {
        let shared: f32 =
            terms.iter().filter_map(|term| Some(term.value * Entry::find(&taste.terms, term.at())?)).sum();
        shared * self.room(terms) + if vector.is_empty() { 0.0 } else { dot_product(&taste.vector, vector) }
    }
}

impl Scorer for Resemblance {
    fn consider<'a>(&'a self, snapshot: &'a Arc<Snapshot>, query: &'a Query) -> Result<Box<dyn Opinion + 'a>> {
        let changed = self.changed(snapshot);
        Ok(Box::new(Likeness { taste: self.taste(snapshot, query, &changed)?, index: self, snapshot, changed }))
    }
}

struct Likeness<'a> {
    index: &'a Resemblance,
    snapshot: &'a Snapshot,
    changed: Arc<Overlay<Description>>,
    taste: Description,
}

impl Opinion for Likeness<'_> {
    fn score(&self, candidates: &[Candidate<'_>]) -> Result<Vec<f32>> {
        let Self { index, snapshot, changed, taste } = self;
        let score = |candidate: &Candidate<'_>| match (candidate.item, candidate.attributes) {
            (Some(item), None) => index.similarity(taste, index.described(changed, item)),
            _ => {
                let own = index.fitted.describer.describe(snapshot, candidate);
                index.similarity(taste, (&own.terms, &own.vector))
            }
        };
        Ok(candidates.iter().map(score).collect())
    }

    fn retrieve(&self, eligible: &ItemSet, k: usize) -> Result<Vec<Scored>> {
        let (Self { index, snapshot, changed, taste }, Fitted { vectors, marks, .. }) = (self, &self.index.fitted);
        let mut scores = vec![0.0; snapshot.items.ids.len().max(marks.len())];
        for term in &taste.terms {
            index.holders.row(term.at()).iter().for_each(|item| scores[item.at()] += term.value * item.value);
        }
        for item in eligible.iter().take_while(|item| item.get() < vectors.rows()) {
            scores[item.get()] += dot_product(&taste.vector, vectors.row(item.get()));
        }
        for (item, own) in changed.iter().filter(|(item, _)| eligible.contains(**item)) {
            scores[item.get()] = index.similarity(taste, (&own.terms, &own.vector));
        }
        Ok(best_of(&scores, eligible, k))
    }
}
