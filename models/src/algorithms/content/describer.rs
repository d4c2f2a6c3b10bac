//! An item's attributes as weighted terms, and as the vectors that its owner supplied.

use itertools::Itertools;
use kindred_feature_store::schema::FieldSchema;
use kindred_feature_store::{Candidate, Error, Index, ItemIx, Kind, Result, Snapshot, Token, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::maths::Entry;
use crate::maths::neighbours::bm25;
use crate::maths::simd::{LANES, normalise};
use crate::vocabulary::{Vocabulary, attribute_of};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Weighting {
    Tfidf,
    Bm25,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Description {
    /// In order of index.
    pub terms: Vec<Entry>,
    /// Each vector attribute in turn, at a length of one or else all zeros; then padding.
    pub vector: Vec<f32>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Describer {
    pub vocabulary: Vocabulary,
    weighting: Weighting,
    /// The mean number of terms in an item that has any.
    mean_length: f32,
    /// Each vector attribute, with the mean of its values, which says nothing about an item and is taken away.
    vectors: Vec<(FieldSchema, Vec<f32>)>,
}

fn direction(numbers: &[f32]) -> Vec<f32> {
    let mut direction = numbers.to_vec();
    normalise(&mut direction);
    direction
}

/// `None` if no item has the attribute.
fn mean_direction(snapshot: &Snapshot, field: &FieldSchema) -> Result<Option<Vec<f32>>> {
    let (column, present) = (snapshot.items.attributes.get(&field.name), snapshot.present());
    let vector = |item: ItemIx| {
        if let Value::Vector(numbers) = column.at(Some(item.get()), present) { Some((item, numbers)) } else { None }
    };
    let vectors = snapshot.catalogue().iter().filter_map(vector).collect_vec();
    let Some((first, length)) = vectors.first().map(|(item, numbers)| (*item, numbers.len())) else { return Ok(None) };
    let mut mean = vec![0.0; length];
    for (item, numbers) in &vectors {
        if numbers.len() != length {
            let [first, item] = [first, *item].map(|item| snapshot.items.ids.name(item));
            return Err(Error::Precondition(format!(
                "`{}` has {length} numbers for item {first:?}, and {} for item {item:?}",
                field.name,
                numbers.len()
            )));
        }
        // A few imagined vectors of zeros keep the mean of a tiny catalogue from cancelling its items.
        mean.iter_mut().zip(direction(numbers)).for_each(|(mean, value)| *mean += value / (vectors.len() + 5) as f32);
    }
    Ok(Some(mean))
}

impl Describer {
    pub fn fit(snapshot: &Snapshot, fields: &[&FieldSchema], weighting: Weighting) -> Result<Self> {
        let vocabulary = Vocabulary::of_items(snapshot, fields.iter().copied());
        let items = snapshot.items.ids.len();
        let length = |item| {
            vocabulary
                .counts(attribute_of(snapshot, &ItemIx::new(item).into()))
                .iter()
                .map(|term| term.value)
                .sum::<f32>()
        };
        let lengths = (0..items).step_by(items / 2_000 + 1).map(length).filter(|length| *length > 0.0).collect_vec();
        let mean_length = (lengths.iter().sum::<f32>() + 1.0) / (lengths.len() + 1) as f32;
        let mut vectors = Vec::new();
        for &field in fields.iter().filter(|field| field.kind == Kind::Vector) {
            vectors.extend(mean_direction(snapshot, field)?.map(|mean| (field.clone(), mean)));
        }
        Ok(Self { vocabulary, weighting, mean_length, vectors })
    }

    /// The length of a description's vector, without its padding.
    pub fn dimensions(&self) -> usize {
        self.vectors.iter().map(|(_, mean)| mean.len()).sum()
    }

    /// A vector of another length than training saw counts as missing.
    pub fn describe(&self, snapshot: &Snapshot, item: &Candidate<'_>) -> Description {
        let value = attribute_of(snapshot, item);
        let mut terms = self.vocabulary.counts(&value);
        if self.weighting == Weighting::Tfidf {
            terms = self.vocabulary.weigh(terms);
        } else {
            let length = terms.iter().map(|term| term.value).sum::<f32>() / self.mean_length;
            // The divisor is about a typical item's length, so that terms and vectors weigh alike.
            let scale = self.mean_length.sqrt() * (self.vocabulary.names.len() as f32 + 1.0).ln();
            terms
                .iter_mut()
                .for_each(|term| term.value = self.vocabulary.rarities[term.at()] * bm25(term.value, length) / scale);
        }
        let mut vector = Vec::new();
        for (field, mean) in &self.vectors {
            match value(field) {
                Value::Vector(numbers)
                    if numbers.len() == mean.len() && numbers.iter().any(|number| *number != 0.0) =>
                {
                    vector.extend(direction(
                        &direction(numbers).iter().zip(mean).map(|(value, mean)| value - mean).collect_vec(),
                    ));
                }
                _ => vector.resize(vector.len() + mean.len(), 0.0),
            }
        }
        vector.resize(vector.len().next_multiple_of(LANES), 0.0);
        Description { terms, vector }
    }

    /// Changes when anything that [`Describer::describe`] reads does.
    pub fn mark(&self, snapshot: &Snapshot, item: ItemIx) -> u64 {
        let with = |mark: Token, value: &Value| match value {
            Value::Vector(numbers) => {
                numbers.iter().fold(mark, |mark, number| mark.with(Token(number.to_bits().into())))
            }
            Value::Number(number) => mark.with(Token(number.to_bits())),
            other => other.words().iter().fold(mark, |mark, word| mark.with(word.token())),
        };
        self.vocabulary
            .fields()
            .map(attribute_of(snapshot, &item.into()))
            .fold(Token(0), |mark, value| with(mark.with(mark), value))
            .0
    }
}
