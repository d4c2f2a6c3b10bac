//! Topics, by a non-negative factorisation of the TF-IDF of a text attribute.

use kindred_feature_store::schema::Scope;
use kindred_feature_store::{Error, Index, ItemIx, Kind, Result, Side};

use super::{MOST, Noun, Segmentation, of_parts, portrait};
use crate::algorithm::check_range;
use crate::algorithms::Nmf;
use crate::maths::Sparse;
use crate::vocabulary::{Vocabulary, bare, stop_words};
use crate::{Training, attributes};

pub struct Topics<'a> {
    /// Without it, the text attribute with the most text or, if there is none, such a list.
    pub attribute: Option<&'a str>,
    pub count: usize,
    /// Whose stop words are left out, and further words to leave out.
    pub language: &'a str,
    pub stop_words: &'a [String],
    pub seed: u64,
}

impl Topics<'_> {
    pub fn find(&self, training: &Training) -> Result<Segmentation> {
        check_range("count", self.count, 1..=MOST)?;
        let (snapshot, schema) = (&*training.snapshot, &training.schema);
        let length = |name: &str| {
            snapshot
                .items
                .attributes
                .get(name)
                .values(snapshot.present())
                .map(|text| text.to_string().len())
                .sum::<usize>()
        };
        let mut field = match self.attribute {
            Some(name) => attributes::named(schema, Scope::Item, name, "attribute")?,
            None => schema
                .usable(Scope::Item)
                .filter(|field| matches!(field.kind, Kind::Text | Kind::List))
                .max_by_key(|field| (field.kind == Kind::Text, length(&field.name)))
                .ok_or_else(|| {
                    Error::Precondition(
                        "topics need text, and items have no column of it, such as `description`".into(),
                    )
                })?,
        }
        .clone();
        if field.kind == Kind::Category {
            field.kind = Kind::Text;
        }
        let mut unwanted = stop_words(self.language)?;
        unwanted.extend(
            self.stop_words
                .iter()
                .flat_map(|phrase| phrase.split_whitespace().chain([&**phrase]))
                .map(str::to_lowercase),
        );
        let mut vocabulary = Vocabulary::of_items(snapshot, [&field].into_iter());
        let is_number = |word: &&str| field.kind == Kind::Text && !word.contains(char::is_alphabetic);
        unwanted.extend(vocabulary.names.iter().map(|name| bare(name)).filter(is_number).map(String::from));
        vocabulary = vocabulary.without(&unwanted);
        if vocabulary.names.is_empty() {
            return Err(Error::Precondition(format!(
                "topics need words that recur among items, and `{}` has none",
                field.name
            )));
        }
        let counts = vocabulary.documents(snapshot);
        let row = |(item, counts): (usize, &[_])| {
            if snapshot.items.exists(ItemIx::new(item)) { vocabulary.weigh(counts.to_vec()) } else { Vec::new() }
        };
        let matrix = Sparse::from_rows(counts.columns(), counts.iter().enumerate().map(row));
        let [items, words] = Nmf::parts(&matrix, self.count, self.seed, &training.progress.part(0.1, 0.9))?;

        let (members, segments) = of_parts(&items, &words, Noun::Topic);
        let [item_weights, word_weights] =
            [portrait::weights(&items, &words, &segments), portrait::weights(&words, &items, &segments)];
        let (columns, segments) = segments.into_iter().map(|(_, segment)| (segment.name.clone(), segment)).unzip();
        let notes = vec![format!("Topics of `{}`, from {} words.", field.name, vocabulary.names.len())];
        let mut found = Segmentation { side: Side::Item, segments, columns, members, notes };
        let telling = portrait::traits(&word_weights, &word_weights.column_sums(), |word| {
            bare(&vocabulary.names[word]).to_owned()
        });
        found.segments.iter_mut().zip(telling).for_each(|(topic, words)| topic.words = words);
        portrait::draw(&mut found, &item_weights, training);
        Ok(found)
    }
}
