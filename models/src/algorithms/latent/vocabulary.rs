//! Attributes and context as weighted features: numbers and times are binned, and lists and text are split.

use foldhash::HashMap;
use itertools::Itertools;
use kindred_feature_store::schema::{FieldSchema, Scope};
use kindred_feature_store::{Kind, Time, Token, Value};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::maths::Entry;

const BINS: usize = 16;
const FEATURES: usize = 50_000;
/// Of a longer text, only the first words count.
const WORDS: usize = 300;

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Field {
    schema: FieldSchema,
    /// Where each bin after the first begins.
    edges: Vec<f64>,
}

fn magnitude(value: &Value) -> Option<f64> {
    match value {
        Value::Number(number) => Some(*number),
        Value::Time(time) => Some(time.0 as f64),
        _ => None,
    }
}

impl Field {
    /// The names of a value's features.
    fn features(&self, value: &Value) -> Vec<String> {
        let FieldSchema { scope, name, kind, .. } = &self.schema;
        let parts = match (magnitude(value), kind) {
            (Some(magnitude), _) => {
                let bin = self.edges.partition_point(|edge| *edge <= magnitude);
                let show =
                    |edge: &f64| if *kind == Kind::Time { Time(*edge as i64).to_string() } else { edge.to_string() };
                let edge = |n: Option<usize>| n.and_then(|n| self.edges.get(n)).map(show).unwrap_or_default();
                vec![format!("{}..{}", edge(bin.checked_sub(1)), edge(Some(bin)))]
            }
            (_, Kind::Text) => {
                let text = value.to_string().to_lowercase();
                text.split(|c: char| !c.is_alphanumeric())
                    .filter(|word| word.len() > 1)
                    .take(WORDS)
                    .map(String::from)
                    .collect()
            }
            _ => value.words().iter().map(|word| word.as_str().into()).collect(),
        };
        let owner = if *scope == Scope::Event { "context".into() } else { scope.to_string() };
        parts.into_iter().unique().map(|part| format!("{owner}.{name}={part}")).collect()
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Vocabulary {
    fields: Vec<Field>,
    /// In order, with the name and the rarity of each.
    tokens: Vec<Token>,
    pub names: Vec<String>,
    rarities: Vec<f32>,
}

impl Vocabulary {
    /// Keeps the features that recur among some rows. `value` gives a row's value of a field.
    pub fn fit<'a>(
        fields: impl Iterator<Item = &'a FieldSchema>,
        rows: usize,
        value: impl Fn(usize, &FieldSchema) -> &'a Value + Sync,
    ) -> Self {
        let field = |schema: &FieldSchema| {
            let sorted =
                (0..rows).filter_map(|row| magnitude(value(row, schema))).sorted_by(f64::total_cmp).collect_vec();
            let mut edges = sorted.iter().copied().dedup().skip(1).take(BINS).collect_vec();
            if edges.len() == BINS {
                edges = (1..BINS).map(|bin| sorted[bin * sorted.len() / BINS]).dedup().collect();
            }
            Field { schema: schema.clone(), edges }
        };
        let fields = fields.map(field).collect_vec();
        let count = |field: &Field| {
            let mut counts = HashMap::<String, usize>::default();
            (0..rows)
                .flat_map(|row| field.features(value(row, &field.schema)))
                .for_each(|name| *counts.entry(name).or_default() += 1);
            counts.into_iter().filter(|(_, count)| (2..rows).contains(count)).collect_vec()
        };
        let counted: Vec<_> = fields.par_iter().flat_map_iter(count).collect();
        let commonest = counted.into_iter().sorted_by(|a, b| b.1.cmp(&a.1).then(a.0.cmp(&b.0))).take(FEATURES);
        let features = commonest.map(|(name, count)| (Token::of(&name), name, 1.0 + (rows as f32 / count as f32).ln()));
        let (tokens, names, rarities) = features.sorted_by_key(|(token, ..)| *token).multiunzip();
        Self { fields, tokens, names, rarities }
    }

    /// Features weighted by rarity, to a length of one. Unknown ones are left out.
    pub fn encode<'a>(&self, value: impl Fn(&FieldSchema) -> &'a Value) -> Vec<Entry> {
        let names = self.fields.iter().flat_map(|field| field.features(value(&field.schema)));
        let known = names.filter_map(|name| self.tokens.binary_search(&Token::of(&name)).ok());
        let mut entries = known.map(|n| Entry::new(n, self.rarities[n])).collect_vec();
        let length = entries.iter().map(|entry| entry.value * entry.value).sum::<f32>().sqrt();
        entries.iter_mut().for_each(|entry| entry.value /= length);
        entries
    }
}
