//! Parts of the queries, or of their answers, that are reported apart.

use std::collections::BTreeMap;

use itertools::Itertools;
use kindred_feature_store::schema::Scope;
use kindred_feature_store::{Error, Index, ItemIx, Result, Value};

use super::findings::Slice;
use crate::holdout::Case;
use crate::holdout::metrics::quantile;
use crate::{Training, attributes};

/// A dimension shows its largest slices only.
const SLICES: usize = 25;

/// An attribute or a part of the context, such as `user.age`.
pub(super) struct Attribute {
    label: String,
    scope: Scope,
    name: String,
}

impl Attribute {
    pub fn parse(text: &str, whole: &Training) -> Result<Self> {
        let unknown = || Error::invalid("slices", format!("{text:?} is not user.NAME, item.NAME or context.NAME"));
        let (scope, name) = Scope::of_field(text).ok_or_else(unknown)?;
        Ok(Self {
            label: text.into(),
            scope,
            name: attributes::named(&whole.schema, scope, name, "slices")?.name.clone(),
        })
    }
}

/// A query, with those of its relevant answers that belong to a slice: `None` is all.
pub(super) type Part = (usize, Option<Vec<usize>>);

/// Each value's names. Many numbers are put into quarters.
fn labels(values: &[&Value]) -> Vec<Vec<String>> {
    let numbers = values
        .iter()
        .filter_map(|value| if let Value::Number(number) = value { Some(*number) } else { None })
        .sorted_by(f64::total_cmp)
        .collect_vec();
    let edges = (numbers.iter().dedup().count() > 8)
        .then(|| [0.25, 0.5, 0.75].iter().filter_map(|&share| quantile(&numbers, share)).dedup().collect_vec());
    let of_value = |value: &&Value| match (value.number(), &edges) {
        (Some(number), Some(edges)) => {
            let (below, above) = edges.split_at(edges.partition_point(|edge| *edge < number));
            vec![
                [below.last().map(|edge| format!("over {edge}")), above.first().map(|edge| format!("up to {edge}"))]
                    .into_iter()
                    .flatten()
                    .join(", "),
            ]
        }
        _ if value.is_missing() => vec!["(none)".into()],
        _ => value.words().iter().map(|word| word.as_str().to_owned()).unique().collect(),
    };
    values.iter().map(of_value).collect()
}

pub(super) struct Slicer<'a> {
    pub cases: &'a [Case],
    /// Attributes are read from the whole, since a segment is usually saved after the events that are held out.
    pub whole: &'a Training,
    pub training: &'a Training,
    pub parts: Vec<(String, String, Vec<Part>)>,
}

impl Slicer<'_> {
    fn add(&mut self, dimension: &str, parts: BTreeMap<String, Vec<Part>>) {
        let largest = parts.into_iter().sorted_by_key(|(_, parts)| !parts.len()).take(SLICES);
        // Ranges go in their own order.
        let start = |label: &str| {
            label.strip_prefix("over ").and_then(|rest| rest.split(',').next()?.parse().ok()).unwrap_or(f64::MIN)
        };
        let largest = largest.sorted_by(|a, b| start(&a.0).total_cmp(&start(&b.0)));
        self.parts.extend(largest.map(|(value, parts)| (dimension.into(), value, parts)));
    }

    fn by_query(&mut self, dimension: &str, labels: impl Iterator<Item = Vec<String>>) {
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        labels.enumerate().for_each(|(case, labels)| {
            labels.into_iter().for_each(|label| parts.entry(label).or_default().push((case, None)))
        });
        self.add(dimension, parts);
    }

    /// `labels` are for every relevant answer in turn.
    fn by_answer(&mut self, dimension: &str, mut labels: impl Iterator<Item = Vec<String>>) {
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        for (n, case) in self.cases.iter().enumerate() {
            let own = (0..case.relevant().count())
                .zip(&mut labels)
                .flat_map(|(answer, labels)| labels.into_iter().map(move |label| (label, answer)));
            own.into_group_map()
                .into_iter()
                .for_each(|(label, answers)| parts.entry(label).or_default().push((n, Some(answers))));
        }
        self.add(dimension, parts);
    }

    /// Cold and warm users and items, activity, and repeats.
    pub fn standard(&mut self) {
        let (snapshot, cases, one) = (&self.training.snapshot, self.cases, |label: &str| vec![label.to_owned()]);
        let histories = cases.iter().map(|case| case.history(snapshot)).collect_vec();
        if cases.iter().any(|case| case.query.user.is_some() || !case.query.history.is_empty()) {
            let is_known = |case: &Case| snapshot.history.visible(snapshot.own_events(&case.query)).next().is_some();
            let warmth = cases
                .iter()
                .zip(&histories)
                .map(|(case, history)| one(if is_known(case) || !history.is_empty() { "warm" } else { "cold" }));
            self.by_query("users", warmth);
            let lengths = histories.iter().map(|history| Value::Number(history.len() as f64)).collect_vec();
            if histories.iter().any(|history| !history.is_empty()) {
                self.by_query("activity", labels(&lengths.iter().collect_vec()).into_iter());
            }
        }
        if snapshot.items.ids.is_empty() {
            return;
        }
        let counts = super::catalogue::event_counts(snapshot);
        let is_warm = |item: ItemIx| counts[item.get()] > 0.0;
        self.by_answer(
            "items",
            cases
                .iter()
                .flat_map(Case::relevant)
                .map(|answer| one(if answer.item.is_some_and(is_warm) { "warm" } else { "cold" })),
        );
        if cases.iter().zip(&histories).any(|(case, history)| case.allow_seen == Some(true) && !history.is_empty()) {
            let answers = cases
                .iter()
                .zip(&histories)
                .flat_map(|(case, history)| case.relevant().map(move |answer| (answer, history)));
            self.by_answer(
                "seen",
                answers.map(|(answer, history)| {
                    one(if answer.item.is_some_and(|item| history.contains(&item)) { "repeat" } else { "new" })
                }),
            );
        }
    }

    pub fn by(&mut self, Attribute { label, scope, name }: &Attribute) {
        let (snapshot, cases) = (&self.whole.snapshot, self.cases);
        let (column, present) = (snapshot.columns(*scope).get(name), snapshot.present());
        let values = match scope {
            Scope::Item => cases
                .iter()
                .flat_map(Case::relevant)
                .map(|answer| column.at(answer.item.map(Index::get), present))
                .collect_vec(),
            Scope::User => cases.iter().map(|case| case.query.user_attribute(name, column, present)).collect(),
            Scope::Event => cases.iter().map(|case| case.query.context.get(name).unwrap_or(&Value::Missing)).collect(),
        };
        let labels = labels(&values).into_iter();
        if *scope == Scope::Item { self.by_answer(label, labels) } else { self.by_query(label, labels) }
    }

    /// `score` gives a model's figure for a part, unless the part has nothing to judge.
    pub fn slices(self, models: usize, score: impl Fn(usize, &Part) -> Option<f64>) -> Vec<Slice> {
        let slice = |(dimension, value, parts): (String, String, Vec<Part>)| {
            let scores = (0..models)
                .map(|model| crate::holdout::metrics::mean(parts.iter().filter_map(|part| score(model, part))));
            Some(Slice {
                dimension,
                value,
                queries: parts.iter().filter_map(|part| score(0, part)).count(),
                scores: scores.collect::<Option<_>>()?,
            })
        };
        self.parts.into_iter().filter_map(slice).collect()
    }
}

/// For each dimension that `weights` names, a row in which each query counts by its slice's weight, or else by one.
/// A key is such as `user.tier=gold`.
pub(super) fn weighted(slices: &[Slice], weights: &BTreeMap<String, f64>) -> Result<Vec<Slice>> {
    let key = |slice: &Slice| format!("{}={}", slice.dimension, slice.value);
    if let Some(unknown) = weights.keys().find(|given| slices.iter().all(|slice| key(slice) != **given)) {
        return Err(Error::invalid(
            "weights",
            format!("{unknown:?} is not one of the slices: {}", slices.iter().map(key).join(", ")),
        ));
    }
    let rows = slices
        .chunk_by(|a, b| a.dimension == b.dimension)
        .filter(|own| own.iter().any(|slice| weights.contains_key(&key(slice))));
    let row = |own: &[Slice]| {
        let weight = |slice: &Slice| slice.queries as f64 * weights.get(&key(slice)).unwrap_or(&1.0);
        let total = own.iter().map(weight).sum::<f64>().max(f64::MIN_POSITIVE);
        let scores = (0..own[0].scores.len())
            .map(|model| own.iter().map(|slice| weight(slice) * slice.scores[model]).sum::<f64>() / total);
        Slice {
            dimension: own[0].dimension.clone(),
            value: "(weighted)".into(),
            queries: own.iter().map(|slice| slice.queries).sum(),
            scores: scores.collect(),
        }
    };
    Ok(rows.map(row).collect())
}
