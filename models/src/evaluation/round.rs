//! Several models' answers to one set of cases, turned into figures.

use itertools::Itertools;
use kindred_feature_store::{Candidate, Index, ItemIx, Result};
use rand::RngExt;
use rayon::prelude::*;
use strum::IntoEnumIterator;

use super::catalogue::Catalogue;
use super::findings::{Metrics, Sample, Slice, Standing, record};
use super::relevance::{self, Threshold};
use super::slices::{Part, Slicer};
use super::{Study, bootstrap};
use crate::holdout::metrics::{Hits, Metric, auc, mean};
use crate::holdout::{Case, judging};
use crate::seed::random;
use crate::{Estimate, Model, Training};

/// AUC sets relevant items against this many others, drawn evenly from all, in this many queries.
const AUC_OTHERS: usize = 100;
const AUC_QUERIES: usize = 2_000;
const SAMPLES: usize = 30;

pub(super) struct Round<'a> {
    pub study: &'a Study<'a>,
    pub training: &'a Training,
    pub cases: &'a [Case],
    pub models: &'a [&'a Model],
}

/// For each model, a figure for each judged query, under each name.
type Series = Vec<Vec<(String, Vec<f64>)>>;

/// Of an estimate and its truth.
type Figure = fn(&(Estimate, f64)) -> f64;

impl Round<'_> {
    /// Fills in each series' mean, its interval, and the first model's lead.
    fn summarise(&self, series: &Series, judged: impl Iterator<Item = usize>, standings: &mut [Standing]) {
        let mut numbers = indexmap::IndexSet::<_, foldhash::fast::RandomState>::default();
        let units = judged.map(|n| numbers.insert_full(self.cases[n].query.user.ok_or(n)).0).collect_vec();
        let own = series.iter().flatten().map(|(_, figures)| figures.clone());
        let leads = series.iter().skip(1).flat_map(|other| series[0].iter().zip(other));
        let leads =
            leads.map(|((_, first), (_, other))| first.iter().zip(other).map(|(first, other)| first - other).collect());
        let mut intervals = bootstrap::intervals(&own.chain(leads).collect_vec(), &units, self.study.seed).into_iter();
        for (standing, series) in standings.iter_mut().zip(series) {
            standing.intervals.extend(series.iter().map(|(name, _)| name.clone()).zip(&mut intervals));
            standing.metrics.extend(
                series.iter().filter_map(|(name, figures)| Some((name.clone(), mean(figures.iter().copied())?))),
            );
        }
        for (standing, series) in standings.iter_mut().zip(series).skip(1) {
            standing.leads.extend(series.iter().map(|(name, _)| name.clone()).zip(&mut intervals));
        }
    }

    /// AUC, and precision and recall over known ratings, which both score items that may not be listed.
    fn by_scores(&self, model: &Model, metrics: &mut Metrics) -> Result<()> {
        let (scorer, snapshot) = (judging::scorer(model)?, &self.training.snapshot);
        let (threshold, step) =
            (Threshold::or_default(self.study.threshold, self.training), self.cases.len().div_ceil(AUC_QUERIES));
        let each = self.cases.par_iter().enumerate().step_by(if threshold.is_some() { 1 } else { step }).map(
            |(stream, case)| {
                self.training.progress.check()?;
                let opinion = scorer.consider(snapshot, &case.query)?;
                let score = |items: &mut dyn Iterator<Item = Option<ItemIx>>| {
                    opinion.score(&items.map(|item| Candidate { item, ..Candidate::default() }).collect_vec())
                };
                let scores = score(&mut case.answers.iter().map(|answer| answer.item))?;
                let rated = scores
                    .iter()
                    .zip(&case.answers)
                    .filter_map(|(score, answer)| Some((f64::from(*score), answer.value?)))
                    .collect_vec();
                let rated = threshold.map(|threshold| (threshold.of(&case.query, self.training), rated));
                if !stream.is_multiple_of(step) {
                    return Ok((None, rated));
                }
                let mut others = case.eligible(model, snapshot);
                case.relevant().filter_map(|answer| answer.item).for_each(|item| others.remove(item));
                let (mut others, mut random) = (others.iter().collect_vec(), random(self.study.seed, stream));
                if others.len() > AUC_OTHERS {
                    others = (0..AUC_OTHERS).map(|_| others[random.random_range(0..others.len())]).collect();
                }
                let relevant = scores
                    .iter()
                    .zip(&case.answers)
                    .filter(|(_, answer)| answer.grade > 0.0)
                    .map(|(score, _)| *score)
                    .collect_vec();
                Ok((auc(&relevant, &score(&mut others.into_iter().map(Some))?), rated))
            },
        );
        let (areas, rated): (Vec<_>, Vec<_>) = each.collect::<Result<Vec<_>>>()?.into_iter().unzip();
        record(metrics, "auc", mean(areas.into_iter().flatten()));
        relevance::known_ratings(rated.into_iter().flatten().collect(), self.study.k, scorer.rates(), metrics);
        Ok(())
    }

    fn samples(&self, lists: &[Vec<Vec<ItemIx>>]) -> Vec<Sample> {
        let (snapshot, k) = (&self.study.whole.snapshot, self.study.k);
        let label = crate::labeller(&self.study.whole.schema, snapshot);
        let name = |item: &ItemIx| format!("{} ({})", label(*item), snapshot.items.ids.name(*item)).trim().to_owned();
        let sample = |n: usize| Sample {
            context: self.cases[n].query.context.iter().map(|(name, value)| format!("{name}: {value}")).join(", "),
            history: self.cases[n].history(&self.training.snapshot).iter().rev().unique().take(10).map(name).collect(),
            lists: [0, 1].map(|model| lists[model][n].iter().take(k).map(name).collect()),
        };
        (0..self.cases.len()).step_by(self.cases.len().div_ceil(SAMPLES)).map(sample).collect()
    }

    pub fn of_lists(&self, standings: &mut [Standing], slicer: Slicer<'_>) -> Result<(Vec<Slice>, Vec<Sample>)> {
        let (Self { study, training, cases, models }, k) = (self, self.study.k);
        let longest = study.further_k.iter().copied().fold(k, usize::max);
        let lists: Vec<_> = models
            .iter()
            .map(|model| judging::lists(model, &training.snapshot, cases, longest, &training.progress))
            .try_collect()?;
        let (catalogue, mut series) = (Catalogue::new(training)?, Series::new());
        for (model, lists, Standing { metrics, is_baseline, .. }) in itertools::izip!(*models, &lists, &mut *standings)
        {
            let hits =
                cases.iter().zip(lists).filter_map(|(case, list)| Hits::new(list, case.relevant())).collect_vec();
            series.push(
                Metric::iter()
                    .map(|metric| (metric.to_string(), hits.iter().map(|hits| hits.at(metric, k)).collect()))
                    .collect(),
            );
            for (metric, &k) in Metric::iter().cartesian_product(&study.further_k) {
                record(metrics, format!("{metric}@{k}"), mean(hits.iter().map(|hits| hits.at(metric, k))));
            }
            catalogue.measure(
                cases,
                &lists.iter().map(|list| &list[..list.len().min(k)]).collect_vec(),
                &training.snapshot,
                metrics,
            );
            if !*is_baseline {
                catalogue.direction(model, training, k, metrics)?;
            }
            self.by_scores(model, metrics)?;
            if study.propensity.is_some() {
                relevance::weighted(cases, lists, k, study.clip, metrics);
            }
        }
        self.summarise(&series, cases.iter().positions(|case| case.relevant().next().is_some()), standings);
        let slices = slicer.slices(models.len(), |model, (case, part): &Part| {
            let relevant =
                cases[*case].relevant().enumerate().filter(|(n, _)| part.as_ref().is_none_or(|part| part.contains(n)));
            Some(Hits::new(&lists[model][*case], relevant.map(|(_, answer)| answer))?.at(Metric::Ndcg, k))
        });
        Ok((slices, self.samples(&lists)))
    }

    pub fn of_values(&self, standings: &mut [Standing], slicer: Slicer<'_>) -> Result<Vec<Slice>> {
        let Self { study, training, cases, models } = self;
        let answers: Vec<_> = models
            .iter()
            .map(|model| judging::estimates(model, &training.snapshot, cases, &training.progress))
            .try_collect()?;
        let figures: [(&str, Figure); 3] = [
            ("mae", |(estimate, truth)| (estimate.value - truth).abs()),
            ("bias", |(estimate, truth)| estimate.value - truth),
            ("coverage", |(estimate, truth)| u8::from((estimate.low..=estimate.high).contains(truth)).into()),
        ];
        let [(_, error), ..] = figures;
        for (answers, Standing { metrics, .. }) in answers.iter().zip(&mut *standings) {
            record(metrics, "rmse", mean(answers.iter().map(|answer| error(answer).powi(2))).map(f64::sqrt));
            for ((name, figure), (suffix, known)) in
                figures.into_iter().cartesian_product([("known", true), ("new", false)])
            {
                record(
                    metrics,
                    format!("{name}_{suffix}"),
                    mean(answers.iter().filter(|(estimate, _)| estimate.known == known).map(figure)),
                );
            }
            if study.propensity.is_some() {
                let weights =
                    || cases.iter().flat_map(|case| &case.answers).map(|answer| relevance::weight(answer, study.clip));
                record(
                    metrics,
                    "mae_snips",
                    Some(
                        weights().zip(answers).map(|(weight, answer)| weight * error(answer)).sum::<f64>()
                            / weights().sum::<f64>(),
                    ),
                );
            }
            if let Some(threshold) = Threshold::or_default(study.threshold, training) {
                let rated = cases.iter().zip(answers).filter(|(case, _)| case.answers[0].item.is_some());
                let users = rated
                    .filter_map(|(case, answer)| Some((case.query.user?.get(), (case, answer))))
                    .into_group_map()
                    .into_iter()
                    .sorted_by_key(|(user, _)| *user);
                let users = users.map(|(_, own)| {
                    (
                        threshold.of(&own[0].0.query, training),
                        own.iter().map(|(_, (estimate, truth))| (estimate.value, *truth)).collect(),
                    )
                });
                relevance::known_ratings(users.collect(), study.k, true, metrics);
            }
        }
        let series = answers.iter().map(|answers| {
            figures.iter().map(|(name, figure)| (name.to_string(), answers.iter().map(figure).collect())).collect()
        });
        self.summarise(&series.collect(), 0..cases.len(), standings);
        Ok(slicer.slices(models.len(), |model, (case, _)| Some(error(&answers[model][*case]))))
    }
}
