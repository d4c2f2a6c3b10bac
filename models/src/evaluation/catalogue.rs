//! What lists are like, apart from their hits: how wide, varied, obscure and surprising, and how near their misses.

use itertools::Itertools;
use kindred_feature_store::{Error, Index, ItemIx, ItemSet, Query, Result, Snapshot, Token};
use rayon::prelude::*;

use super::findings::{Metrics, record};
use crate::algorithms::{Complements, Svd};
use crate::attributes::{category_of, finest_category};
use crate::entry::Entry as Algorithm;
use crate::holdout::Case;
use crate::holdout::metrics::{mean, quantile};
use crate::maths::simd::{dot_product, normalise};
use crate::maths::{Dense, Entry};
use crate::{Model, Settings, ThingKind, Training};

/// Of a longer list, only the start is compared pair by pair.
const COMPARED: usize = 50;
const ANCHORS: usize = 1_000;

pub(super) fn event_counts(snapshot: &Snapshot) -> Vec<f64> {
    let mut counts = vec![0.0; snapshot.items.ids.len()];
    snapshot.history.iter().filter_map(|(_, event)| event.item).for_each(|item| counts[item.get()] += 1.0);
    counts
}

/// The items as the training side shows them, which is the same for every model.
pub(super) struct Catalogue {
    pub counts: Vec<f64>,
    /// Of length one, from a decomposition of the events; or all zeros.
    vectors: Dense,
    categories: Vec<Option<Token>>,
    /// The first brings the second into a basket, and not the reverse.
    one_way: Vec<(ItemIx, ItemIx)>,
}

fn helper(algorithm: &Algorithm, settings: Settings, training: &Training) -> Result<Option<Model>> {
    match algorithm.ready(&settings, &Training { target: None, ..training.clone() }) {
        Err(Error::Precondition(_)) => Ok(None),
        other => other.map(Some),
    }
}

fn with_cart(model: &Model, snapshot: &std::sync::Arc<Snapshot>, item: ItemIx, k: usize) -> Result<Vec<ItemIx>> {
    let query = Query { cart: vec![item], ..Query::default() };
    let best = crate::holdout::judging::scorer(model)?.retrieve(
        snapshot,
        &query,
        &model.eligible(snapshot, &query, None),
        k,
    )?;
    Ok(best.into_iter().map(|scored| scored.item).collect())
}

impl Catalogue {
    pub fn new(training: &Training) -> Result<Self> {
        let (snapshot, counts) = (&training.snapshot, event_counts(&training.snapshot));
        let svd = helper(
            &Algorithm::of::<Svd>(),
            Settings::from_iter([("factors".into(), 32.into()), ("iterations".into(), 3.into())]),
            training,
        )?;
        let mut vectors = svd
            .map(|svd| crate::segments::vectors(&svd, snapshot, ThingKind::Item))
            .transpose()?
            .unwrap_or(Dense::zeros(0, 1));
        let width = vectors.width();
        vectors.values_mut().chunks_mut(width).for_each(normalise);
        let category =
            category_of(snapshot, finest_category(&training.schema, snapshot).map_or("", |(field, _)| &field.name));
        let categories = (0..counts.len()).map(|item| Some(category(ItemIx::new(item))?.token())).collect();
        let has_baskets = training.schema.group == Some(kindred_feature_store::schema::GroupKind::Basket);
        let mut one_way = Vec::new();
        if let Some(rules) = has_baskets
            .then(|| helper(&Algorithm::of::<Complements>(), Settings::new(), training))
            .transpose()?
            .flatten()
        {
            for anchor in
                (0..counts.len()).k_largest_by(ANCHORS, |&a, &b| counts[a].total_cmp(&counts[b])).map(ItemIx::new)
            {
                let Some(&other) = with_cart(&rules, snapshot, anchor, 1)?.first() else { continue };
                one_way.extend(
                    (!with_cart(&rules, snapshot, other, usize::MAX)?.contains(&anchor)).then_some((anchor, other)),
                );
            }
        }
        Ok(Self { counts, vectors, categories, one_way })
    }

    fn vector(&self, item: ItemIx) -> Option<&[f32]> {
        self.vectors.get(item.get()).filter(|vector| vector.iter().any(|value| *value != 0.0))
    }

    fn category(&self, item: &ItemIx) -> Option<Token> {
        self.categories.get(item.get()).copied().flatten()
    }

    /// Diversity, unexpectedness and, for a list without a hit, how near it came.
    fn of_list(&self, case: &Case, list: &[ItemIx], snapshot: &Snapshot) -> [Option<f64>; 4] {
        let (vectors, apart) =
            (list.iter().take(COMPARED).filter_map(|&item| self.vector(item)).collect_vec(), |a: &[f32], b: &[f32]| {
                1.0 - f64::from(dot_product(a, b))
            });
        let history = case
            .history(snapshot)
            .into_iter()
            .filter(|&item| self.vector(item).is_some())
            .map(|item| Entry::new(item.get(), 1.0))
            .collect_vec();
        let mut expected = self.vectors.weighted_sum(&history);
        normalise(&mut expected);
        let wanted = case.relevant().filter_map(|answer| answer.item).collect_vec();
        let missed =
            if wanted.iter().any(|item| list.contains(item)) { &[][..] } else { &wanted[..wanted.len().min(COMPARED)] };
        let kinds = missed.iter().filter_map(|item| self.category(item)).collect_vec();
        [
            mean(vectors.iter().array_combinations().map(|[a, b]| apart(a, b))),
            mean(vectors.iter().filter(|_| !history.is_empty()).map(|vector| apart(vector, &expected))),
            mean(
                missed
                    .iter()
                    .filter_map(|&item| self.vector(item))
                    .cartesian_product(&vectors)
                    .map(|(a, b)| apart(a, b)),
            ),
            mean(
                list.iter()
                    .filter(|_| !kinds.is_empty())
                    .map(|item| f64::from(u8::from(self.category(item).is_some_and(|kind| kinds.contains(&kind))))),
            ),
        ]
    }

    /// `lists` are cut to the length that is judged.
    pub fn measure(&self, cases: &[Case], lists: &[&[ItemIx]], snapshot: &Snapshot, metrics: &mut Metrics) {
        let (listed, events) = (|| lists.iter().copied().flatten().copied(), self.counts.iter().sum::<f64>());
        let count = |item: ItemIx| self.counts.get(item.get()).copied().unwrap_or(0.0);
        let mut offered = snapshot.catalogue();
        if let Some(among) = cases
            .iter()
            .map(|case| case.among.as_ref().map(std::sync::Arc::as_ptr))
            .all_equal()
            .then(|| cases.first()?.among.as_ref())
            .flatten()
        {
            offered.intersect(among);
        }
        record(metrics, "coverage", Some(listed().collect::<ItemSet>().len() as f64 / offered.len() as f64));
        record(metrics, "novelty", mean(listed().map(|item| (events / count(item).max(1.0)).log2())));
        let chosen = mean(cases.iter().flat_map(Case::relevant).filter_map(|answer| answer.item).map(count));
        record(
            metrics,
            "popularity_bias",
            mean(listed().map(count)).zip(chosen).map(|(listed, chosen)| listed / chosen),
        );
        let kinds = lists
            .iter()
            .map(|list| list.iter().filter_map(|item| self.category(item)).unique().count())
            .sorted()
            .collect_vec();
        record(
            metrics,
            "categories",
            quantile(&kinds, 0.5).filter(|_| self.categories.iter().any(Option::is_some)).map(|count| count as f64),
        );
        let each: Vec<_> = cases.par_iter().zip(lists).map(|(case, list)| self.of_list(case, list, snapshot)).collect();
        for (n, name) in ["diversity", "unexpectedness", "miss_distance", "miss_same_category"].into_iter().enumerate()
        {
            record(metrics, name, mean(each.iter().filter_map(|figures| figures[n])));
        }
    }

    /// Of the one-way pairs, the share for which the model offers the second with the first, and not the reverse.
    pub fn direction(&self, model: &Model, training: &Training, k: usize, metrics: &mut Metrics) -> Result<()> {
        let offers = |cart, other| Ok::<_, Error>(with_cart(model, &training.snapshot, cart, k)?.contains(&other));
        let kept: Vec<bool> =
            self.one_way.par_iter().map(|&(a, b)| Ok(offers(a, b)? && !offers(b, a)?)).collect::<Result<_>>()?;
        record(metrics, "direction_kept", mean(kept.into_iter().map(|kept| f64::from(u8::from(kept)))));
        Ok(())
    }
}
