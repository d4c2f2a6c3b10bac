//! Nearest neighbours, from item to item (Sarwar et al., 2001) or from user to user.
//!
//! Items' neighbours are stored; users' are found for each request, so they follow its history.
//! Cost for items: the sum over users of their history's length squared.

use kindred_feature_store::Erased;
use kindred_feature_store::{Query, Result, Snapshot};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::algorithm::{Algorithm, Ladders, check_range};
use crate::interactions::{Cell, Interactions, Signal};
use crate::maths::neighbours::{Similarity, Space};
use crate::maths::{Entry, Packed, Sparse, check_memory, clear, diverged};
use crate::scorers::{Spreading, WeightScorer, popularity};
use crate::{Capabilities, Report, Serving, Training};

const ITEMS_PER_PART: usize = 128;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Between {
    Items,
    Users,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Knn {
    /// How many neighbours each item or user has.
    neighbours: usize,
    /// `cosine`, `bm25`, `pearson` (of ratings about their mean) or `cooccurrence`.
    similarity: Similarity,
    /// `items` or `users`.
    between: Between,
    /// Added to the divisor of a cosine or Pearson similarity, so that one resting on few events counts less.
    shrinkage: f32,
    /// In a request's history, older events count less, with a half-life of this many events. 0 weighs all alike. By default 5, or 0 where users keep coming back to the same items.
    recency: Option<f32>,
    /// Has no effect: nothing here is random.
    seed: u64,
}

impl Default for Knn {
    fn default() -> Self {
        Self {
            neighbours: 100,
            similarity: Similarity::Cosine,
            between: Between::Items,
            shrinkage: 10.0,
            recency: None,
            seed: 0,
        }
    }
}

#[derive(Serialize, Deserialize)]
enum Neighbours {
    OfItems(Packed),
    OfUsers { space: Space, histories: Sparse },
}

#[derive(Serialize, Deserialize)]
pub struct Fitted {
    config: Knn,
    signal: Signal,
    neighbours: Neighbours,
    #[serde(with = "crate::maths::bytes")]
    popularity: Vec<f32>,
}

impl Algorithm for Knn {
    const NAME: &'static str = "knn";
    const SUMMARY: &'static str = "Nearest neighbours, from item to item or from user to user.";
    const CAPABILITIES: Capabilities = Capabilities::NEIGHBOURS;
    const TUNED: Ladders =
        &[("recency", &[0.0, 2.0, 15.0]), ("shrinkage", &[0.0, 50.0]), ("neighbours", &[30.0, 400.0])];
    type Fitted = Fitted;

    fn check(&self) -> Result<()> {
        check_range("neighbours", self.neighbours, 1..=1_000_000)?;
        check_range("shrinkage", self.shrinkage, 0.0..=1e9)?;
        check_range("recency", self.recency.unwrap_or(0.0), 0.0..=1e9)
    }

    fn fit(&self, training: &Training, report: &mut Report) -> Result<Fitted> {
        let interactions = Interactions::new(training, Cell::Preference)?;
        interactions.describe(report);
        let config = Self { recency: self.recency.or(Some(interactions.default_recency())), ..self.clone() };
        let Interactions { signal, matrix, .. } = interactions;
        let (popularity, items) = (popularity(&matrix), matrix.columns());
        if self.between == Between::Users {
            let neighbours =
                Neighbours::OfUsers { space: Space::new(matrix.transpose(), self.similarity).0, histories: matrix };
            return Ok(Fitted { config, signal, neighbours, popularity });
        }
        check_memory(items as f64 * self.neighbours.min(items) as f64, 0.0, "neighbours")?;
        let (space, vectors) = Space::new(matrix, self.similarity);
        let firsts: Vec<usize> = (0..items).step_by(ITEMS_PER_PART).collect();
        let parts = firsts.par_iter().with_max_len(4).map_init(
            || vec![0.0; items],
            |sums, &first| {
                training.progress.report("comparing", first as f32 / items as f32)?;
                let mut part = Packed::new(items);
                for item in first..items.min(first + ITEMS_PER_PART) {
                    part.push(&space.nearest(vectors.row(item), self.neighbours, self.shrinkage, sums));
                }
                if part.is_finite() { Ok(part) } else { Err(diverged()) }
            },
        );
        let neighbours = Neighbours::OfItems(Packed::concat(items, &parts.collect::<Result<Vec<_>>>()?));
        Ok(Fitted { config, signal, neighbours, popularity })
    }

    fn forget(fitted: &mut Fitted, erased: &Erased) -> Result<()> {
        match &mut fitted.neighbours {
            Neighbours::OfItems(weights) => weights.clear(&erased.items),
            Neighbours::OfUsers { space, histories } => {
                space.forget(&erased.users);
                histories.clear(&erased.users, &erased.items);
            }
        }
        clear(&mut fitted.popularity, &erased.items);
        Ok(())
    }

    fn serve(fitted: Fitted) -> Result<Serving> {
        Ok(WeightScorer::serving(fitted))
    }
}

impl Spreading for Fitted {
    fn spread(&self, snapshot: &Snapshot, query: &Query, scores: &mut [f32]) -> Result<()> {
        let Knn { neighbours, shrinkage, recency, .. } = self.config;
        let history = self.signal.row(snapshot, query, scores.len(), recency)?;
        let mut add = |source: Entry, weight: Entry| scores[weight.at()] += source.value * weight.value;
        match &self.neighbours {
            Neighbours::OfItems(rows) => {
                history.into_iter().for_each(|item| rows.row(item.at()).for_each(|other| add(item, other)))
            }
            Neighbours::OfUsers { space, histories } => {
                let users = space.nearest(&space.reweigh(&history), neighbours, shrinkage, &mut vec![0.0; space.len()]);
                users.into_iter().for_each(|user| histories.row(user.at()).iter().for_each(|&item| add(user, item)));
            }
        }
        Ok(())
    }

    fn popularity(&self) -> &[f32] {
        &self.popularity
    }
}
