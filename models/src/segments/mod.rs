//! Who the customers are and what the catalogue is about: NMF's parts, topics of text, and clusters.

mod clusters;
mod parts;
mod portrait;
mod topics;

pub use clusters::Clusters;
use itertools::Itertools;
use kindred_feature_store::{Error, Index, ItemIx, Result, Side, Snapshot};
pub use parts::Parts;
pub use topics::Topics;

use crate::entry::Entry;
use crate::maths::Dense;
use crate::{Model, Scorer, Settings, Thing, ThingKind, Training};

/// The most segments, topics or components.
const MOST: usize = 200;

#[derive(Debug, Clone)]
pub struct Segmentation {
    /// Whether the members are users or items.
    pub side: Side,
    /// Largest first.
    pub segments: Vec<Segment>,
    /// What a member's scores are for: the segments or, for clusters, the mixture's components.
    pub columns: Vec<String>,
    pub members: Vec<Member>,
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Segment {
    /// Such as `segment-1`: see [`is_segment_name`].
    pub name: String,
    pub size: usize,
    /// What sets it apart, most telling first.
    pub items: Vec<Trait<ItemIx>>,
    pub item_attributes: Vec<Trait<String>>,
    pub user_attributes: Vec<Trait<String>>,
    pub words: Vec<Trait<String>>,
    /// For each item in [`Segmentation::telling_items`], the part of its weight that falls to this segment.
    pub item_shares: Vec<f32>,
}

#[derive(Debug, Clone)]
pub struct Trait<T> {
    pub what: T,
    /// Of the segment's weight or members.
    pub share: f32,
    /// That share over everyone's.
    pub lift: f32,
}

#[derive(Debug, Clone)]
pub struct Member {
    /// A user's or an item's position.
    pub index: usize,
    /// `None` for one that fits no cluster.
    pub segment: Option<usize>,
    /// They add up to one.
    pub scores: Vec<f32>,
}

impl Segmentation {
    /// The first few items of each segment, for a heat map.
    pub fn telling_items(&self) -> Vec<ItemIx> {
        let each = (48 / self.segments.len().max(1)).clamp(1, 6);
        self.segments
            .iter()
            .flat_map(|segment| segment.items.iter().take(each))
            .map(|item| item.what)
            .unique()
            .collect()
    }
}

#[derive(Clone, Copy, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
enum Noun {
    Segment,
    Topic,
    Cluster,
}

/// Whether the text is a name that segments get, so that saving new ones over it loses nothing of the user's own.
pub fn is_segment_name(text: &str) -> bool {
    text.split_once('-').is_some_and(|(noun, number)| noun.parse::<Noun>().is_ok() && number.parse::<u32>().is_ok())
}

/// Numbers the segments by size, largest first, in `members`. Returns them, each with its former position.
fn by_size(members: &mut [Member], count: usize, noun: Noun) -> Vec<(usize, Segment)> {
    let sizes = members.iter().filter_map(|member| member.segment).counts();
    let size = |n: usize| sizes.get(&n).copied().unwrap_or(0);
    let order = (0..count).sorted_by_key(|&n| !size(n)).collect_vec();
    members.iter_mut().for_each(|member| member.segment = order.iter().position(|&n| Some(n) == member.segment));
    let segment = |(n, place): (usize, usize)| {
        (n, Segment { name: format!("{noun}-{place}"), size: size(n), ..Segment::default() })
    };
    order.into_iter().zip(1..).map(segment).collect()
}

/// Segments as the parts of a factorisation. Each row that is not all zeros is a member of the part that it has most
/// of. `other` is the factorisation's other side. Each segment comes with its column.
fn of_parts(rows: &Dense, other: &Dense, noun: Noun) -> (Vec<Member>, Vec<(usize, Segment)>) {
    // A part's scale may sit on either side, so a row's weight counts by how much of the data it explains.
    let (scales, count) = (other.column_sums(), rows.columns());
    let member = |index: usize| {
        let weights = rows
            .row(index)
            .iter()
            .zip(&scales)
            .take(count)
            .map(|(weight, scale)| weight.max(0.0) * scale)
            .collect_vec();
        let (total, segment) = (weights.iter().sum::<f32>(), weights.iter().position_max_by(|a, b| a.total_cmp(b)));
        (total > 1e-9).then(|| Member { index, segment, scores: weights.iter().map(|weight| weight / total).collect() })
    };
    let mut members = (0..rows.rows()).filter_map(member).collect_vec();
    let segments = by_size(&mut members, count, noun);
    members
        .iter_mut()
        .for_each(|member| member.scores = segments.iter().map(|(column, _)| member.scores[*column]).collect());
    (members, segments)
}

fn fitted(algorithm: &Entry, settings: serde_json::Value, training: &Training, until: f32) -> Result<Model> {
    algorithm.ready(settings.as_object().unwrap_or(&Settings::new()), &training.part(0.0, until))
}

/// The tastes of all users or items. One that has none gets zeros.
pub(crate) fn vectors(model: &Model, snapshot: &Snapshot, kind: ThingKind) -> Result<Dense> {
    let embeddings = model
        .scorer()
        .and_then(Scorer::embeddings)
        .ok_or_else(|| Error::Precondition("model: it has no vectors".into()))?;
    Ok(Dense::from_rows(embeddings.count(snapshot, kind), embeddings.dimensions().1, |n, row| {
        let exists = if kind == ThingKind::Item {
            snapshot.items.exists(Index::new(n))
        } else {
            snapshot.users.exists(Index::new(n))
        };
        if let Some(vector) = embeddings.vector(snapshot, Thing(kind, n)).ok().flatten().filter(|_| exists) {
            row.copy_from_slice(&vector[..row.len()]);
        }
    }))
}

fn no_members(method: &str) -> Error {
    crate::algorithm::lacking(method, "users with events", "user")
}
