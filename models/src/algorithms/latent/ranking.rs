//! Serving a latent model's rankings.

use std::borrow::Cow;

use itertools::Itertools;
use kindred_feature_store::Erased;
use kindred_feature_store::features::Fact;
use kindred_feature_store::{Candidate, Index, Query, Result, Snapshot, Time};
use serde::{Deserialize, Serialize};

use super::Encoder;
use super::examples::Examples;
use super::table::{Parts, composed};
use super::trainer::Tables;
use crate::interactions::Signal;
use crate::maths::simd::dot_product;
use crate::maths::{Dense, clear};
use crate::scorers::{Embedder, Factors};

/// An item's vector ends in its bias, and a request's in a one.
#[derive(Serialize, Deserialize)]
pub struct Ranking {
    signal: Signal,
    encoder: Encoder,
    /// Users' vectors are those of their ids alone.
    factors: Factors,
    /// Each item's id alone, kept where a request may describe the item differently.
    ids: Option<super::table::Table>,
    feature_names: Vec<String>,
    feature_vectors: Dense,
    /// Events from this index on, or from this time on, are news to the model.
    horizon: (usize, Time),
    /// The typical length of a request's taste.
    taste: f32,
}

fn extended((sum, last): (Vec<f32>, f32), factors: usize) -> Vec<f32> {
    let mut vector = Dense::zeros(1, factors + 1).values().to_vec();
    vector[..factors].copy_from_slice(&sum[..factors]);
    vector[factors] = last;
    vector
}

impl Ranking {
    pub(super) fn new(
        signal: Signal,
        examples: Examples,
        tables: Tables,
        interact: bool,
        snapshot: &Snapshot,
        newest: Time,
    ) -> Result<Self> {
        let Tables { owners, items, request_features, item_features } = tables;
        let factors = items.vectors.columns();
        let vectors = Dense::from_rows(snapshot.items.ids.len(), factors + 1, |item, row| {
            let (sum, bias) = composed(
                Parts { id: Some(item), features: examples.item_features.row(item), interact },
                &items,
                &item_features,
            );
            row[..factors].copy_from_slice(&sum[..factors]);
            row[factors] = bias;
        });
        vectors.check_finite()?;
        let sampled = (0..examples.owners.len()).step_by(examples.owners.len().div_ceil(1_000)).map(|request| {
            let id = examples.owners[request].map(|owner| owner as usize);
            let (sum, _) = composed(
                Parts { id, features: examples.request_features.row(request), interact: false },
                &owners,
                &request_features,
            );
            dot_product(&sum, &sum).sqrt()
        });
        let lengths = sampled.collect_vec();
        let copy = |row: &mut [f32], from: &[f32]| row[..factors].copy_from_slice(&from[..factors]);
        let users =
            Dense::from_rows(snapshot.users.ids.len(), factors + 1, |user, row| copy(row, owners.vectors.row(user)));
        let feature_names = [&examples.item_vocabulary.names[..], &examples.request_vocabulary.names].concat();
        let feature_vectors = Dense::from_rows(feature_names.len(), factors + 1, |n, row| {
            copy(
                row,
                item_features
                    .vectors
                    .get(n)
                    .unwrap_or_else(|| request_features.vectors.row(n - item_features.vectors.rows())),
            );
        });
        Ok(Self {
            signal,
            factors: Factors {
                users,
                items: vectors,
                typical: extended((vec![0.0; factors], 1.0), factors),
                latent: factors,
            },
            ids: (item_features.vectors.rows() > 0).then_some(items),
            encoder: Encoder::new(examples, request_features, item_features, interact),
            feature_names,
            feature_vectors,
            horizon: (snapshot.history.end(), newest.next()),
            taste: lengths.iter().sum::<f32>() / lengths.len() as f32,
        })
    }

    /// Moves a taste toward what was chosen since training, and away from what was disliked. A long history moves less.
    fn fold_in(&self, snapshot: &Snapshot, query: &Query, taste: &mut [f32]) -> Result<()> {
        let latest = snapshot.own_events(query).next();
        let may_have_news =
            query.user.is_none() || query.until.is_some() || latest.is_some_and(|index| index.get() >= self.horizon.0);
        let stated = query.history.iter().chain(&query.cart).map(|&item| (item, 1.0));
        let facts = if may_have_news || stated.clone().next().is_some() {
            self.signal.own_facts(snapshot, query)?
        } else {
            Vec::new()
        };
        let is_news =
            |fact: &&Fact| query.user.is_none() || fact.index.get() >= self.horizon.0 || fact.time() >= self.horizon.1;
        let news = facts
            .iter()
            .filter(is_news)
            .filter_map(|fact| Some((fact.event.item?, self.signal.amount(fact)?)))
            .chain(stated)
            .collect_vec();
        let whole = news.iter().map(|(_, amount)| amount.abs()).sum::<f32>()
            + (facts.len().saturating_sub(news.len()) as f32).sqrt();
        for (item, amount) in news {
            let stored = self.factors.items.get(item.get()).map(Cow::Borrowed);
            let Some(vector) = stored.or_else(|| self.described_item(snapshot, &item.into()).map(Cow::Owned)) else {
                continue;
            };
            let length = crate::maths::simd::length(&vector[..taste.len()]);
            let step = self.taste * amount / (whole * length).max(1e-12);
            taste.iter_mut().zip(&*vector).for_each(|(taste, value)| *taste += step * value);
        }
        Ok(())
    }
}

impl Embedder for Ranking {
    fn factors(&self) -> &Factors {
        &self.factors
    }

    fn request(&self, snapshot: &Snapshot, query: &Query) -> Result<Cow<'_, [f32]>> {
        let (Factors { users, latent, .. }, table) = (&self.factors, &self.encoder.request_features);
        let parts = Parts { id: None, features: &self.encoder.request(snapshot, query), interact: false };
        let mut vector = extended((composed(parts, table, table).0, 1.0), *latent);
        if let Some(own) = query.user.filter(|_| !query.hide_history).and_then(|user| users.get(user.get())) {
            vector.iter_mut().zip(own).for_each(|(sum, value)| *sum += value);
        }
        self.fold_in(snapshot, query, &mut vector[..*latent])?;
        Ok(Cow::Owned(vector))
    }

    fn described_item(&self, snapshot: &Snapshot, candidate: &Candidate<'_>) -> Option<Vec<f32>> {
        let id = candidate.with_history().map(Index::get).filter(|&item| item < self.factors.items.rows());
        let parts = Parts { id, features: &self.encoder.item(snapshot, candidate), interact: self.encoder.interact };
        Some(extended(composed(parts, self.ids.as_ref()?, &self.encoder.item_features), self.factors.latent))
    }

    fn features(&self) -> Option<(&[String], &Dense)> {
        Some((&self.feature_names, &self.feature_vectors))
    }
}

impl Ranking {
    pub(super) fn forget(&mut self, erased: &Erased) {
        self.factors.forget(erased);
        let features = self.encoder.forget(erased);
        clear(&mut self.feature_names, &features);
        self.feature_vectors.clear(&features);
        self.ids.iter_mut().for_each(|ids| ids.clear(&erased.items));
    }
}
