//! A continuous outcome such as a price: its median and an 80% interval.
//!
//! Boosted quantile trees over attributes, context and peers correct a starting value: the subject's own past where it
//! has one, and otherwise the typical value. Positive targets are modelled as logarithms. The interval is conformalised
//! quantile regression (Romano, Patterson and Candès, 2019), by horizon and by known or new.
//! Cost: rows x features x trees, once for each held-out split.

mod anchor;

mod rows;
mod stage;

use std::sync::Arc;

use crate::scale::Scale;
use kindred_feature_store::Erased;
use kindred_feature_store::features::{FeatureSet, LiveTallies, Plan};
use kindred_feature_store::schema::ValueMeaning;
use kindred_feature_store::{Candidate, Duration, EventIx, Index, Query, Result, Snapshot, widen};
use rows::{Replayed, Subject};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stage::Stage;

use crate::algorithm::{Algorithm, Ladders, check_iterations, check_range};
use crate::{Bounds, Capabilities, Estimate, Explanation, Predictor, Report, Serving, Training, TrainingRows};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Value {
    /// The most trees to grow for the median.
    iterations: usize,
    /// Trees are kept only if they lower the error by this share on most held-out splits, and stop growing when it no longer falls. 0 grows every tree.
    tolerance: f64,
    /// The weight of each tree.
    learning_rate: f64,
    /// The depth of each tree.
    depth: usize,
    /// The most training rows. Recent events are favoured.
    rows: usize,
    /// How far past the newest event values will be asked for, such as `60d`. By default a quarter of the history, up to 90 days.
    horizon: Option<Duration>,
    /// Nothing is predicted below this.
    floor: Option<f64>,
    /// Nothing is predicted above this.
    ceiling: Option<f64>,
    /// Seeds the choice of rows and features.
    seed: u64,
}

impl Default for Value {
    fn default() -> Self {
        Self {
            iterations: 600,
            tolerance: 0.01,
            learning_rate: 0.05,
            depth: 6,
            rows: 120_000,
            horizon: None,
            floor: None,
            ceiling: None,
            seed: 0,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Fitted {
    features: FeatureSet,
    subject: Subject,
    scale: Scale,
    /// For a subject with a past, unless training saw none.
    known: Option<Stage>,
    new: Stage,
    bounds: Bounds,
}

impl Algorithm for Value {
    const NAME: &'static str = "value";
    const SUMMARY: &'static str = "A price or other amount, as a median with an 80% interval.";
    const CAPABILITIES: Capabilities = Capabilities { ranks: false, ..Capabilities::TREES };
    const TUNED: Ladders = &[("depth", &[4.0, 8.0]), ("learning_rate", &[0.025, 0.1])];
    type Fitted = Fitted;

    fn check(&self) -> Result<()> {
        check_iterations(self.iterations, self.tolerance)?;
        check_range("learning_rate", self.learning_rate, 1e-4..=1.0)?;
        check_range("depth", self.depth, 1..=12)?;
        check_range("rows", self.rows, 1_000..=20_000_000)?;
        Bounds { floor: self.floor, ceiling: self.ceiling }.check().map(drop)
    }

    fn fit(&self, training: &Training, report: &mut Report) -> Result<Fitted> {
        let progress = &training.progress;
        let replayed = Replayed::build(self, training, &progress.part(0.0, 0.25))?;
        let Replayed { plan, subject, scale, .. } = &replayed;
        report.figure("events", replayed.events as f64);
        report.figure("rows", (replayed.known.len() + replayed.new.len()) as f64);
        report.figure("features", plan.width() as f64);
        report.note_possible_leaks(&plan.set, &training.snapshot);
        let new = stage::fit_new(self, &replayed, report, &progress.part(0.25, 0.8))?;
        let known = (!replayed.known.is_empty())
            .then(|| stage::fit_known(self, &replayed, report, &progress.part(0.8, 1.0)))
            .transpose()?;
        let (low, high) = training.schema.value_range;
        let is_rating = training.schema.value == Some(ValueMeaning::Rating)
            && training.target.as_ref().is_none_or(|t| t.field().is_none());
        let scale_of_ratings = |end: f32| is_rating.then(|| widen(end));
        let bounds =
            Bounds { floor: self.floor.or(scale_of_ratings(low)), ceiling: self.ceiling.or(scale_of_ratings(high)) };
        Ok(Fitted { features: plan.set.clone(), subject: *subject, scale: *scale, known, new, bounds })
    }

    fn forget(fitted: &mut Fitted, erased: &Erased) -> Result<()> {
        fitted.features.forget(erased);
        Ok(())
    }

    fn serve(fitted: Fitted) -> Result<Serving> {
        Ok(Serving::Predictor(Box::new(Pricing {
            features: LiveTallies::new(Plan::new(fitted.features.clone())),
            fitted,
        })))
    }

    fn training_rows(&self, training: &Training) -> Result<TrainingRows> {
        Ok(Replayed::build(self, training, &training.progress)?.export())
    }
}

/// How far back the digits of a repeated value are looked for.
const SEARCHED_EVENTS: usize = 500;

struct Pricing {
    features: LiveTallies,
    fitted: Fitted,
}

impl Pricing {
    /// The request's features, the stage that suits it, and whether its subject has a past.
    fn read(&self, snapshot: &Arc<Snapshot>, query: &Query, item: &Candidate<'_>) -> Result<(Vec<f32>, &Stage, bool)> {
        let row = self.features.read(snapshot, query, |reader| reader.rows(&[*item]))?;
        let is_known = self.fitted.subject.has_past(self.features.plan(), &row);
        Ok((row, self.fitted.known.as_ref().filter(|_| is_known).unwrap_or(&self.fitted.new), is_known))
    }

    /// Features have seven digits. This finds the stored value, with all of its digits, that a prediction repeats.
    fn restated(&self, snapshot: &Snapshot, query: &Query, item: &Candidate<'_>, value: f64) -> Result<Option<f64>> {
        let (set, history) = (&self.fitted.features, &snapshot.history);
        let (lens, Some(target)) = (set.lens(snapshot)?, &set.selection.target) else { return Ok(None) };
        let of_user = snapshot.own_events(query).take(SEARCHED_EVENTS);
        let of_item = item.with_history().into_iter().flat_map(|item| history.of_item(item)).take(SEARCHED_EVENTS);
        let of_anyone = (0..history.end()).rev().map(EventIx::new).take(SEARCHED_EVENTS);
        let mut stored = of_user
            .chain(of_item)
            .chain(of_anyone)
            .filter_map(|index| lens.fact(index))
            .map(|fact| lens.measure(&fact, target));
        Ok(stored.find(|stored| *stored as f32 == value as f32 && self.fitted.bounds.apply(*stored) == *stored))
    }

    /// The request's bounds apply last, so they win over the model's.
    fn finish(&self, scaled: f64, bounds: Bounds) -> f64 {
        bounds.apply(self.fitted.bounds.apply(widen(self.fitted.scale.undo(scaled) as f32)))
    }
}

impl Predictor for Pricing {
    fn predict(
        &self,
        snapshot: &Arc<Snapshot>,
        query: &Query,
        item: &Candidate<'_>,
        bounds: Bounds,
    ) -> Result<Estimate> {
        let (row, stage, known) = self.read(snapshot, query, item)?;
        let [low, value, high] =
            stage.predict(self.features.plan(), &row)?.map(|scaled| self.finish(scaled, Bounds::default()));
        let exact = if row.contains(&(value as f32)) { self.restated(snapshot, query, item, value)? } else { None };
        let [low, value, high] =
            [low, value, high].map(|own| bounds.apply(exact.filter(|_| own == value).unwrap_or(own)));
        Ok(Estimate { value, low, high, known })
    }

    fn explain(
        &self,
        snapshot: &Arc<Snapshot>,
        query: &Query,
        item: &Candidate<'_>,
        bounds: Bounds,
    ) -> Result<Explanation> {
        let (plan, scale) = (self.features.plan(), self.fitted.scale);
        let (row, stage, _) = self.read(snapshot, query, item)?;
        let [_, median, _] = stage.predict(plan, &row)?;
        let (start, effects) = stage.explain(plan, &row)?;
        let (baseline, unbounded, total) =
            (scale.undo(start), self.finish(median, Bounds::default()), self.finish(median, bounds));
        // Effects add up on the model's scale. Each takes its share of the change in the value's own units.
        let sum: f64 = effects.iter().sum();
        let per_unit = if sum.abs() > 1e-6 { (scale.undo(start + sum) - baseline) / sum } else { scale.slope(start) };
        let parts = itertools::izip!(&plan.features, &row, effects)
            .map(|(f, &value, effect)| (&*f.name, value, effect * per_unit));
        let is_bounded = total != unbounded || unbounded != widen(scale.undo(median) as f32);
        let limit = is_bounded.then(|| ("floor or ceiling", f32::NAN, total - scale.undo(median)));
        Ok(Explanation::new(total, baseline, parts.chain(limit)))
    }

    fn features(&self) -> Option<&LiveTallies> {
        Some(&self.features)
    }
}
