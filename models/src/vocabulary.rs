//! Attributes and context as weighted features: numbers and times are binned, and lists and text are split.

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use kindred_feature_store::Erased;
use kindred_feature_store::schema::{FieldSchema, Scope};
use kindred_feature_store::{Candidate, Error, Index, ItemIx, Kind, Result, Snapshot, Time, Token, Value};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use unicode_segmentation::UnicodeSegmentation;

use crate::maths::{Entry, Sparse, clear};

const BINS: usize = 16;
pub(crate) const FEATURES: usize = 50_000;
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
    /// The names of a value's features. A word comes as often as it is used.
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
                text.unicode_words().filter(|word| word.len() > 1).take(WORDS).map(String::from).collect()
            }
            _ => value.words().iter().map(|word| word.as_str().into()).collect(),
        };
        let owner = if *scope == Scope::Event { "context".into() } else { scope.to_string() };
        parts.into_iter().map(|part| format!("{owner}.{name}={part}")).collect()
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Vocabulary {
    fields: Vec<Field>,
    /// In order, with the name and the rarity of each.
    tokens: Vec<Token>,
    pub names: Vec<String>,
    pub rarities: Vec<f32>,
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
                .flat_map(|row| field.features(value(row, &field.schema)).into_iter().unique())
                .for_each(|name| *counts.entry(name).or_default() += 1);
            counts.into_iter().filter(|(_, count)| (2..rows).contains(count)).collect_vec()
        };
        let counted: Vec<_> = fields.par_iter().flat_map_iter(count).collect();
        let commonest = counted.into_iter().sorted_by(|a, b| b.1.cmp(&a.1).then(a.0.cmp(&b.0))).take(FEATURES);
        let features = commonest.map(|(name, count)| (Token::of(&name), name, 1.0 + (rows as f32 / count as f32).ln()));
        let (tokens, names, rarities) = features.sorted_by_key(|(token, ..)| *token).multiunzip();
        Self { fields, tokens, names, rarities }
    }

    pub fn of_items<'a>(snapshot: &'a Snapshot, fields: impl Iterator<Item = &'a FieldSchema>) -> Self {
        let present = snapshot.present();
        Self::fit(fields, snapshot.items.ids.len(), |item, field| {
            snapshot.items.attributes.get(&field.name).at(Some(item), present)
        })
    }

    /// Every item's counts.
    pub fn documents(&self, snapshot: &Snapshot) -> Sparse {
        let counts = |item| self.counts(attribute_of(snapshot, &ItemIx::new(item).into()));
        Sparse::from_rows(
            self.names.len(),
            (0..snapshot.items.ids.len()).into_par_iter().map(counts).collect::<Vec<_>>(),
        )
    }

    /// Forgets the features whose word or category is one of these, which are in lower case.
    pub fn without(self, unwanted: &HashSet<String>) -> Self {
        let features = itertools::izip!(self.tokens, self.names, self.rarities);
        let (tokens, names, rarities) =
            features.filter(|(_, name, _)| !unwanted.contains(&bare(name).to_lowercase())).multiunzip();
        Self { fields: self.fields, tokens, names, rarities }
    }

    /// Blanks the features that only the erased had, and returns their positions, in order.
    pub fn forget(&mut self, erased: &Erased) -> Vec<usize> {
        let of_field = |field: &Field| {
            let values = erased.remaining_column(field.schema.scope, &field.schema.name).all_values();
            let tokens = values.flat_map(|value| field.features(value)).map(|name| Token::of(&name));
            tokens.filter(|token| self.tokens.binary_search(token).is_ok()).collect::<HashSet<_>>()
        };
        let remaining = self.fields.iter().flat_map(of_field).collect();
        let gone = Erased::blank_tokens(&mut self.tokens, &remaining);
        clear(&mut self.names, &gone);
        gone
    }

    pub fn fields(&self) -> impl Iterator<Item = &FieldSchema> {
        self.fields.iter().map(|field| &field.schema)
    }

    /// How often each known feature occurs.
    pub fn counts<'a>(&self, value: impl Fn(&FieldSchema) -> &'a Value) -> Vec<Entry> {
        let names = self.fields.iter().flat_map(|field| field.features(value(&field.schema)));
        let known = names.filter_map(|name| self.tokens.binary_search(&Token::of(&name)).ok());
        Entry::merged(known.map(|n| Entry::new(n, 1.0)).collect())
    }

    /// TF-IDF with a logarithmic term frequency, to a length of one.
    pub fn weigh(&self, mut counts: Vec<Entry>) -> Vec<Entry> {
        counts.iter_mut().for_each(|entry| entry.value = (1.0 + entry.value.ln()) * self.rarities[entry.at()]);
        Entry::unit(counts)
    }

    pub fn encode<'a>(&self, value: impl Fn(&FieldSchema) -> &'a Value) -> Vec<Entry> {
        self.weigh(self.counts(value))
    }
}

/// A feature's name without its field's.
pub(crate) fn bare(name: &str) -> &str {
    name.split_once('=').map_or(name, |(_, word)| word)
}

/// Reads an item's attributes as they are now.
pub(crate) fn attribute_of<'a>(
    snapshot: &'a Snapshot,
    item: &Candidate<'a>,
) -> impl Fn(&FieldSchema) -> &'a Value + use<'a> {
    let (item, present) = (*item, snapshot.present());
    move |field| item.attribute(&field.name, snapshot.items.attributes.get(&field.name), present)
}

/// NLTK's list for a language's code, or nothing for `none`.
pub(crate) fn stop_words(language: &str) -> Result<HashSet<String>> {
    let words = stop_words::lookup(language.to_lowercase()).or((language == "none").then_some(&[]));
    let unknown = || {
        Error::invalid(
            "language",
            format!("there are no stop words for {language:?}: give a code such as en or de, or none"),
        )
    };
    Ok(words.ok_or_else(unknown)?.iter().map(|word| word.to_string()).collect())
}
