//! What sets each segment apart: its items, their attributes, and its users' attributes.

use itertools::Itertools;
use kindred_feature_store::schema::Scope;
use kindred_feature_store::{Index, ItemIx, Kind, Side};
use rayon::prelude::*;

use super::{Segment, Segmentation, Trait};
use crate::Training;
use crate::maths::{Dense, Entry, Sparse};
use crate::vocabulary::Vocabulary;

const TRAITS: usize = 12;

/// For each segment, which is a column of `weights`, the rows that add most to its divergence from everyone.
/// `totals` is each segment's whole weight.
pub(super) fn traits<T>(weights: &Dense, totals: &[f32], what: impl Fn(usize) -> T) -> Vec<Vec<Trait<T>>> {
    let whole: f32 = totals.iter().sum();
    let usual = (0..weights.rows()).map(|row| weights.row(row).iter().sum::<f32>() / whole).collect_vec();
    let of_segment = |segment: usize| {
        let share = |row: usize| weights.row(row)[segment] / totals[segment];
        // A lone segment differs from nobody, and shows what it has most of.
        let telling = |row| share(row) * if weights.columns() == 1 { 1.0 } else { (share(row) / usual[row]).ln() };
        let entries = (0..weights.rows()).map(|row| Entry::new(row, telling(row))).filter(|entry| entry.value > 1e-7);
        let best = Entry::best(entries.collect(), TRAITS).into_iter().map(Entry::at);
        best.map(|row| Trait { what: what(row), share: share(row), lift: share(row) / usual[row] }).collect()
    };
    (0..weights.columns()).map(of_segment).collect()
}

/// The traits among the attributes of users or items, each of which has a row of `weights`.
fn attribute_traits(training: &Training, scope: Scope, weights: &Dense) -> Vec<Vec<Trait<String>>> {
    let (columns, present) = (training.snapshot.columns(scope), training.snapshot.present());
    let value = |row: usize, name: &str| columns.get(name).at(Some(row), present);
    let is_saved =
        |name: &str| columns.get(name).values(present).all(|value| super::is_segment_name(&value.to_string()));
    let fields = training.schema.usable(scope).filter(|field| field.kind != Kind::Text && !is_saved(&field.name));
    let vocabulary = Vocabulary::fit(fields, weights.rows(), |row, field| value(row, &field.name));
    let held: Vec<_> =
        (0..weights.rows()).into_par_iter().map(|row| vocabulary.counts(|field| value(row, &field.name))).collect();
    let sums = Sparse::from_rows(vocabulary.names.len(), held).transpose().times(weights);
    let name = |feature: usize| vocabulary.names[feature].split_once('.').map_or("", |(_, name)| name).to_owned();
    traits(&sums, &weights.column_sums(), name)
}

/// Fills in the segments' traits. `items` has each item's weight in each segment.
pub(super) fn draw(found: &mut Segmentation, items: &Dense, training: &Training) {
    let all = itertools::izip!(
        &mut found.segments,
        traits(items, &items.column_sums(), ItemIx::new),
        attribute_traits(training, Scope::Item, items)
    );
    for (segment, items, attributes) in all {
        (segment.items, segment.item_attributes) = (items, attributes);
    }
    if found.side == Side::User {
        let mut users = Dense::zeros(training.snapshot.users.ids.len(), found.segments.len());
        for member in &found.members {
            member.segment.iter().for_each(|&segment| users.row_mut(member.index)[segment] = 1.0);
        }
        let all = found.segments.iter_mut().zip(attribute_traits(training, Scope::User, &users));
        all.for_each(|(segment, attributes)| segment.user_attributes = attributes);
    }
    let totals = items.column_sums();
    for item in found.telling_items() {
        let shares =
            items.row(item.get()).iter().zip(&totals).map(|(weight, total)| weight / total.max(1e-20)).collect_vec();
        let sum: f32 = shares.iter().sum();
        found.segments.iter_mut().zip(shares).for_each(|(segment, share)| segment.item_shares.push(share / sum));
    }
}

/// One side of a factorisation, with its columns in the segments' order, each times the sum of the other side's.
pub(super) fn weights(side: &Dense, other: &Dense, segments: &[(usize, Segment)]) -> Dense {
    let scales = other.column_sums();
    Dense::from_rows(side.rows(), segments.len(), |n, row| {
        row.iter_mut()
            .zip(segments)
            .for_each(|(cell, (column, _))| *cell = side.row(n)[*column].max(0.0) * scales[*column].max(0.0));
    })
}
