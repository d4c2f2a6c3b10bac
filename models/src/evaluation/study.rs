//! One evaluation from start to end: the split, the contenders and baselines, and what is reported.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use kindred_feature_store::features::Measure;
use kindred_feature_store::schema::{Role, Scope};
use kindred_feature_store::{Error, ItemSet, Result, Snapshot};

use super::findings::{Slice, Standing};
use super::round::Round;
use super::slices::{self, Attribute, Slicer};
use super::{DataCheck, Evaluation, MinCounts, Threshold, baseline, bootstrap, control, diagnosis, relevance, stress};
use crate::algorithms::Random;
use crate::entry::Entry;
use crate::holdout::{Case, Cutting, Holdout, Split, judging, metrics};
use crate::{Model, Progress, Settings, Task, Training, attributes};

/// The most queries that a split asks. More are thinned evenly.
const QUERIES: usize = 20_000;

/// Trains a recipe on some data, ready to answer about it.
pub type Fit<'a> = &'a (dyn Fn(Arc<Snapshot>, Progress) -> Result<Model> + Sync);

pub struct Contender<'a> {
    pub name: String,
    pub fit: Fit<'a>,
    /// What answers given cases. Without it, the recipe is trained on everything.
    pub stored: Option<&'a Model>,
}

pub enum Truth {
    /// Everything is reported for the first, and the main figure for the others. Without a share, each has its own.
    Splits(Vec<Split>, Option<f64>),
    Given(Vec<Case>),
}

/// Where the chance that an event was logged comes from.
#[derive(Clone, PartialEq)]
pub enum Propensity {
    /// A column of events, or of the given truth.
    Column(String),
    Popularity,
}

pub enum Control {
    /// Generated data, if the model fails to beat a baseline.
    IfNeeded,
    Generated,
    Dataset(String, Arc<Snapshot>),
}

pub struct Study<'a> {
    pub whole: Training,
    pub task: Task,
    /// The first is the subject.
    pub contenders: Vec<Contender<'a>>,
    pub k: usize,
    pub further_k: Vec<usize>,
    pub allow_seen: Option<bool>,
    /// The items that a filter lets through.
    pub among: Option<Arc<ItemSet>>,
    pub threshold: Option<Threshold>,
    pub propensity: Option<Propensity>,
    /// The largest weight of one event.
    pub clip: f64,
    pub min_counts: MinCounts,
    pub slices: Vec<String>,
    pub weights: BTreeMap<String, f64>,
    pub robustness: bool,
    pub control: Control,
    pub seed: u64,
}

/// Cases, with the data and the models that answer them: the contenders, and then the baselines.
struct Field<'a> {
    holdout: Holdout,
    names: Vec<String>,
    stored: Vec<Option<&'a Model>>,
    fitted: Vec<Option<Model>>,
}

impl Field<'_> {
    fn models(&self) -> Vec<&Model> {
        self.stored.iter().zip(&self.fitted).filter_map(|(stored, fitted)| stored.or(fitted.as_ref())).collect()
    }
}

impl<'a> Study<'a> {
    fn field(&self, mut holdout: Holdout, contenders: &[Contender<'a>], is_given: bool) -> Result<Field<'a>> {
        let (training, share) = (&holdout.training, |n: usize| 0.9 * n as f32 / contenders.len() as f32);
        let (mut names, mut stored, mut fitted) = (Vec::new(), Vec::new(), Vec::new());
        for (n, contender) in contenders.iter().enumerate() {
            let own = contender.stored.filter(|_| is_given);
            fitted.push(
                own.is_none()
                    .then(|| (contender.fit)(training.snapshot.clone(), training.progress.part(share(n), share(n + 1))))
                    .transpose()?,
            );
            names.push(contender.name.clone());
            stored.push(own);
        }
        let (rest, random) = (training.part(0.9, 1.0), Entry::of::<Random>());
        let shuffle = (self.task == Task::Ranking)
            .then(|| random.ready(&Settings::from_iter([("seed".into(), self.seed.into())]), &rest));
        for (name, model) in
            std::iter::once(baseline(self.task, &rest)?).chain(shuffle.transpose()?.map(|model| (random.name, model)))
        {
            names.push(name.into());
            stored.push(None);
            fitted.push(Some(model));
        }
        holdout.training = rest;
        let mut field = Field { holdout, names, stored, fitted };
        let mut cases = std::mem::take(&mut field.holdout.cases);
        let (subject, training) = (field.models()[0], &field.holdout.training);
        if self.task == Task::Ranking {
            cases.iter_mut().for_each(|case| {
                case.allow_seen = Some(subject.allows_seen(&training.snapshot, self.allow_seen.or(case.allow_seen)))
            });
            if !is_given {
                judging::settle(&mut cases, subject, &training.snapshot);
            }
        }
        field.holdout.cases = cases;
        Ok(field)
    }

    /// The data without what the minimum counts drop and with the propensities kept from models, and its census.
    fn prepared(&self) -> Result<(Training, DataCheck, Option<Arc<ItemSet>>)> {
        let (data, filtered) = self.min_counts.check(&self.whole, self.task)?;
        let (mut view, left) = filtered.unzip();
        if let Some(Propensity::Column(name)) = &self.propensity {
            let declared = Arc::make_mut(&mut view.get_or_insert_with(|| self.whole.snapshot.without([])).declared);
            declared.set_role(Scope::Event, name, Role::Ignored);
        }
        let whole = view.map_or(Ok(self.whole.clone()), |view| self.whole.on(view))?;
        Ok((whole, data, both(left.map(Arc::new), self.among.clone())))
    }

    fn holdout(
        &self,
        whole: &Training,
        split: Split,
        share: Option<f64>,
        among: &Option<Arc<ItemSet>>,
    ) -> Result<Holdout> {
        let column = match &self.propensity {
            Some(Propensity::Column(name)) => {
                Some(Measure::Field(attributes::named(&whole.schema, Scope::Event, name, "propensity")?.name.clone()))
            }
            _ => None,
        };
        let cutting = Cutting {
            share: share.unwrap_or(split.default_share()),
            propensity: column.as_ref(),
            ..Cutting::new(split, self.seed, QUERIES)
        };
        let mut holdout = cutting.cut(whole, self.task)?;
        let among = both(holdout.cases.first().and_then(|case| case.among.clone()), among.clone());
        holdout.cases.iter_mut().for_each(|case| case.among.clone_from(&among));
        self.graded(holdout)
    }

    fn graded(&self, mut holdout: Holdout) -> Result<Holdout> {
        if let Some(threshold) = self.threshold.filter(|_| self.task == Task::Ranking) {
            threshold.grade(&mut holdout.cases, &holdout.training)?;
        }
        match self.propensity {
            Some(Propensity::Popularity) => {
                relevance::propensities_from_popularity(&mut holdout.cases, &holdout.training.snapshot)
            }
            Some(Propensity::Column(_)) => relevance::check_propensities(&holdout.cases)?,
            None => {}
        }
        Ok(holdout)
    }

    /// The rest of the protocol, after how the cases were made.
    fn rules(&self, Holdout { training, cases, .. }: &Holdout, split: Option<Split>) -> String {
        let mut sentences = Vec::new();
        if self.task == Task::Ranking {
            let pool = if split == Some(Split::Items) { "all the held-out items" } else { "the whole catalogue" };
            let seen = match cases.iter().map(|case| case.allow_seen).all_equal_value() {
                Ok(Some(true)) => "with seen items allowed",
                Ok(_) => "less seen items",
                Err(_) => "with each query's own rule for seen items",
            };
            sentences.push(format!("Lists of {} are ranked from {pool}, {seen}.", self.k));
            let threshold = self.threshold.or(split.and_then(|_| Threshold::or_default(None, training)));
            sentences.extend(threshold.map(|threshold| format!("An item is relevant {}.", threshold.describe())));
        }
        if self.min_counts != MinCounts::default() {
            sentences.push(format!(
                "Users with under {} events and items with under {} were dropped first.",
                self.min_counts.user, self.min_counts.item
            ));
        }
        sentences.extend(self.propensity.as_ref().map(|propensity| {
            let source = if let Propensity::Column(name) = propensity {
                format!("`{name}`")
            } else {
                "the root of popularity".into()
            };
            format!("Propensities are {source}, and weights are clipped at {}.", self.clip)
        }));
        sentences.push("Intervals are 95%, from 1,000 resamples of users.".into());
        sentences.join(" ")
    }

    /// Each model's main figure.
    fn brief(&self, field: &Field<'_>) -> Result<Vec<Vec<f64>>> {
        let Holdout { training, cases, .. } = &field.holdout;
        let merits = |model| {
            Ok(judging::merits(model, &training.snapshot, cases, self.k, &training.progress)?
                .into_iter()
                .flatten()
                .collect())
        };
        field.models().into_iter().map(merits).collect()
    }

    /// Tells a fault in the data from one in the model, by running the same recipe on data that is known to be good.
    fn control_run(&self, did_well: bool) -> Result<Option<String>> {
        let (source, snapshot) = match &self.control {
            Control::IfNeeded if did_well => return Ok(None),
            Control::Dataset(name, snapshot) => (format!("dataset {name:?}"), snapshot.clone()),
            _ => ("generated data with plain tastes".into(), Arc::new(control::generated(self.task)?)),
        };
        let run = || {
            let whole = Training::new(snapshot, None, None, self.whole.progress.part(1.0, 1.0))?;
            let split =
                if self.task == Task::Ranking { crate::holdout::Shape::of(&whole)?.split() } else { Split::Time };
            self.brief(&self.field(
                Cutting::new(split, self.seed, QUERIES).cut(&whole, self.task)?,
                &self.contenders[..1],
                false,
            )?)
        };
        let merits = match run() {
            Err(error @ (Error::Invalid { .. } | Error::Precondition(_))) => {
                return Ok(Some(format!("The control could not run on {source}: {error}.")));
            }
            merits => merits?,
        };
        let lead = merits[0].iter().zip(&merits[1]).map(|(own, baseline)| own - baseline).collect_vec();
        let works = bootstrap::intervals(&[lead], &(0..merits[0].len()).collect_vec(), self.seed)[0].low > 0.0;
        let [own, baseline] = [0, 1].map(|n| metrics::mean(merits[n].iter().copied()).unwrap_or(0.0).abs());
        let verdict = match (works, did_well) {
            (true, true) => "so the model works",
            (true, false) => "so the model works, and the fault lies in the data",
            (false, true) => "so the model does not suit that data, though it does suit yours",
            (false, false) => "so suspect the algorithm or its settings before the data",
        };
        Ok(Some(format!(
            "Control: on {source}, the same recipe gets {own:.3} against the baseline's {baseline:.3}, {verdict}."
        )))
    }

    pub fn run(&self, truth: Truth) -> Result<Evaluation> {
        let attributes: Vec<_> = self.slices.iter().map(|text| Attribute::parse(text, &self.whole)).try_collect()?;
        let (whole, data, among) = self.prepared()?;
        let (holdout, splits, share) = match truth {
            Truth::Given(cases) => {
                let protocol = format!("The {} given queries were answered from all the stored events.", cases.len());
                (self.graded(Holdout { training: self.whole.clone(), cases, protocol })?, Vec::new(), None)
            }
            Truth::Splits(mut splits, share) => {
                splits.extend(splits.is_empty().then(|| Split::default_for(&whole)));
                (self.holdout(&whole.part(0.0, 1.0 / splits.len() as f32), splits[0], share, &among)?, splits, share)
            }
        };
        let field = self.field(holdout, &self.contenders, splits.is_empty())?;
        let (Holdout { training, cases, protocol }, models) = (&field.holdout, field.models());
        let sizes = cases.iter().map(|case| case.relevant().count()).filter(|size| *size > 0).collect_vec();
        if sizes.is_empty() {
            return Err(Error::Precondition("no query has a relevant item that may be recommended".into()));
        }
        let standing = |(n, name): (usize, &String)| Standing {
            name: name.clone(),
            is_baseline: n >= self.contenders.len(),
            ..Standing::default()
        };
        let mut found = Evaluation {
            protocol: format!("{protocol} {}", self.rules(&field.holdout, splits.first().copied())),
            queries: sizes.len(),
            skipped: cases.len() - sizes.len(),
            results: field.names.iter().enumerate().map(standing).collect(),
            data,
            ..Evaluation::default()
        };
        let mut slicer = Slicer { cases, whole: &self.whole, training, parts: Vec::new() };
        slicer.standard();
        attributes.iter().for_each(|attribute| slicer.by(attribute));
        let round = Round { study: self, training, cases, models: &models };
        (found.slices, found.samples) = match self.task {
            Task::Ranking => round.of_lists(&mut found.results, slicer)?,
            Task::Value => (round.of_values(&mut found.results, slicer)?, Vec::new()),
        };
        found.slices.extend(slices::weighted(&found.slices, &self.weights)?);
        for (n, &split) in splits.iter().enumerate().filter(|_| splits.len() > 1) {
            let part = whole.part(n as f32 / splits.len() as f32, (n + 1) as f32 / splits.len() as f32);
            let other = (n > 0)
                .then(|| self.field(self.holdout(&part, split, share, &among)?, &self.contenders, false))
                .transpose()?;
            let merits = self.brief(other.as_ref().unwrap_or(&field))?;
            let scores = merits.iter().map(|own| metrics::mean(own.iter().copied()).unwrap_or(0.0).abs()).collect();
            found.slices.push(Slice {
                dimension: "split".into(),
                value: split.to_string(),
                queries: merits[0].len(),
                scores,
            });
        }
        if self.robustness {
            found.stresses = stress::Stresses {
                fit: self.contenders[0].fit,
                model: models[0],
                training,
                cases,
                k: self.k,
                seed: self.seed,
            }
            .all()?;
        }
        let ceiling = metrics::mean(sizes.iter().map(|size| (*size as f64 / self.k as f64).min(1.0))).unwrap_or(0.0);
        found.diagnosis = diagnosis::sentences(&found, self.k, ceiling);
        found.diagnosis.extend(self.control_run(diagnosis::unbeaten(&found.results).is_none())?);
        Ok(found)
    }
}

fn both(a: Option<Arc<ItemSet>>, b: Option<Arc<ItemSet>>) -> Option<Arc<ItemSet>> {
    a.into_iter().chain(b).reduce(|mut a, b| {
        Arc::make_mut(&mut a).intersect(&b);
        a
    })
}
