//! A factorisation machine's predictions of values.

use std::sync::Arc;

use itertools::Itertools;
use kindred_feature_store::Erased;
use kindred_feature_store::features::{Fact, Lens};
use kindred_feature_store::{Candidate, Index, Query, Result, Snapshot, widen};
use serde::{Deserialize, Serialize};

use super::Encoder;
use super::examples::{Examples, Uses};
use super::table::{Parts, Table, composed};
use super::trainer::{Tables, Trainer};
use crate::maths::simd::dot_product;
use crate::replay::query_of;
use crate::scale::Scale;
use crate::{Bounds, Estimate, Predictor, Progress, Report, Task, Training};

/// The share of events, the latest, on which intervals are measured.
const HELD_OUT: f64 = 0.1;

#[derive(Serialize, Deserialize)]
pub struct Values {
    encoder: Encoder,
    owners: Table,
    /// The last row stands for no item.
    items: Table,
    users: usize,
    scale: Scale,
    /// Targets are standardised by this mean and deviation.
    standard: (f64, f64),
    /// The 10th and 90th percentiles of held-out errors, for new subjects and for known ones.
    errors: [[f64; 2]; 2],
}

impl Values {
    pub(super) fn fit(trainer: &Trainer, uses: Uses, training: &Training, report: &mut Report) -> Result<Self> {
        let selection = training.selection(Task::Value);
        let (lens, facts) = training.facts(&selection)?;
        let measured = |fact: &Fact| selection.target.as_ref().map_or(f64::NAN, |target| lens.measure(fact, target));
        let scale = Scale::fitting(facts.iter().map(measured));
        let target = |fact: &Fact| scale.apply(measured(fact));
        let split = facts.len() - (facts.len() as f64 * HELD_OUT) as usize;
        let fit = |facts, progress: Progress, report: &mut Report| {
            Self::learn(trainer, &lens, facts, uses, (scale, &target), &progress, report)
        };
        let earlier = fit(&facts[..split], training.progress.part(0.0, 0.5), report)?;
        let later = if split < facts.len() { &facts[split..] } else { &facts };
        let errors = [true, false].map(|hide_history| {
            let error = |fact: &Fact| {
                let item = Candidate {
                    item: fact.event.item,
                    attributes: None,
                    hide_history: hide_history && fact.event.user.is_none(),
                };
                target(fact) - earlier.scaled(lens.snapshot, &Query { hide_history, ..query_of(&lens, fact) }, &item).0
            };
            let sorted =
                later.iter().step_by(later.len().div_ceil(20_000)).map(error).sorted_by(f64::total_cmp).collect_vec();
            [sorted[sorted.len() / 10].min(0.0), sorted[sorted.len() * 9 / 10].max(0.0)]
        });
        Ok(Self { errors, ..fit(&facts, training.progress.part(0.5, 1.0), report)? })
    }

    fn learn(
        trainer: &Trainer,
        lens: &Lens<'_>,
        facts: &[Fact],
        uses: Uses,
        (scale, target): (Scale, &(dyn Fn(&Fact) -> f64 + Sync)),
        progress: &Progress,
        report: &mut Report,
    ) -> Result<Self> {
        let mean = facts.iter().map(target).sum::<f64>() / facts.len() as f64;
        let deviation = (facts.iter().map(|fact| (target(fact) - mean).powi(2)).sum::<f64>() / facts.len() as f64)
            .sqrt()
            .max(1e-12);
        let examples = Examples::new(
            lens,
            facts,
            uses,
            |fact| Some(((target(fact) - mean) / deviation) as f32),
            |entries| entries,
        )?;
        let Tables { owners, items, request_features, item_features } = trainer.train(&examples, progress, report)?;
        let encoder = Encoder::new(examples, request_features, item_features, trainer.interact);
        Ok(Self {
            encoder,
            owners,
            items,
            users: lens.snapshot.users.ids.len(),
            scale,
            standard: (mean, deviation),
            errors: [[0.0; 2]; 2],
        })
    }

    /// The prediction on the model's scale, and whether its subject's id was learnt.
    fn scaled(&self, snapshot: &Snapshot, query: &Query, item: &Candidate<'_>) -> (f64, bool) {
        let (encoder, none) = (&self.encoder, self.items.vectors.rows() - 1);
        let user = query.user.filter(|_| !query.hide_history).map(Index::get).filter(|&user| user < self.users);
        let (asked, described) = (encoder.request(snapshot, query), encoder.item(snapshot, item));
        let id = if item.item.is_none() && described.is_empty() {
            Some(none)
        } else {
            item.with_history().map(Index::get).filter(|&id| id < none)
        };
        let (request, request_bias) = composed(
            Parts { id: user, features: &asked, interact: encoder.interact },
            &self.owners,
            &encoder.request_features,
        );
        let (vector, item_bias) = composed(
            Parts { id, features: &described, interact: encoder.interact },
            &self.items,
            &encoder.item_features,
        );
        let is_learnt = |table: &Table, id: Option<usize>| id.is_some_and(|id| table.extras[id].bias != 0.0);
        let known = if self.users > 0 {
            is_learnt(&self.owners, user)
        } else {
            is_learnt(&self.items, id.filter(|&id| id < none))
        };
        (
            self.standard.0 + self.standard.1 * f64::from(request_bias + item_bias + dot_product(&request, &vector)),
            known,
        )
    }
}

impl Predictor for Values {
    fn predict(
        &self,
        snapshot: &Arc<Snapshot>,
        query: &Query,
        item: &Candidate<'_>,
        bounds: Bounds,
    ) -> Result<Estimate> {
        let (scaled, known) = self.scaled(snapshot, query, item);
        let [below, above] = self.errors[usize::from(known)];
        let [low, value, high] =
            [below, 0.0, above].map(|error| bounds.apply(widen(self.scale.undo(scaled + error) as f32)));
        Ok(Estimate { value, low, high, known })
    }
}

impl Values {
    pub(super) fn forget(&mut self, erased: &Erased) {
        let [users, items] = [(&erased.users, self.users), (&erased.items, self.items.extras.len().saturating_sub(1))]
            .map(|(indices, known)| &indices[..indices.partition_point(|index| *index < known)]);
        self.encoder.forget(erased);
        self.owners.clear(users);
        self.items.clear(items);
    }
}
