//! How alike two items are, and how much a user wants something unlike its latest.

use itertools::Itertools;
use kindred_feature_store::schema::Scope;
use kindred_feature_store::{Column, Duration, Index, ItemIx, Kind, Query, Snapshot, Time, Token};
use kindred_models::{Embeddings, Model, Thing, ThingKind};

/// The latest events that show a user's taste for variety, and those of them that the next item is compared with.
const HISTORY: usize = 30;
const LATEST: usize = 3;
/// A longer pause ends a session.
const PAUSE: Duration = Duration(3 * Duration::HOUR.0);
const ALIKE: f32 = 0.5;

/// An item's categories in order, or its taste at a length of one.
#[derive(Default)]
pub(super) struct Signature(Vec<Token>, Vec<f32>);

impl Signature {
    /// From 0 to 1.
    pub fn likeness(&self, other: &Self) -> f32 {
        let shared = self.0.iter().filter(|token| other.0.binary_search(token).is_ok()).count();
        let cosine: f32 = self.1.iter().zip(&other.1).map(|(a, b)| a * b).sum();
        shared as f32 / (self.0.len() + other.0.len() - shared).max(1) as f32 + cosine.max(0.0)
    }
}

pub(super) struct Comparer<'a> {
    snapshot: &'a Snapshot,
    vectors: Option<&'a dyn Embeddings>,
    columns: Vec<&'a Column>,
    present: Time,
}

/// What a user has just had, and from -1 to 1 how much it wants something else.
#[derive(Default)]
pub(super) struct Appetite {
    latest: Vec<Signature>,
    for_change: f32,
}

impl Appetite {
    pub fn gain(&self, item: &Signature) -> f32 {
        self.for_change * (1.0 - self.latest.iter().map(|had| had.likeness(item)).fold(0.0, f32::max))
    }
}

impl<'a> Comparer<'a> {
    pub fn new(snapshot: &'a Snapshot, model: &'a Model, attributes: &[String]) -> Self {
        let vectors = model.scorer().and_then(|scorer| scorer.embeddings()).filter(|_| attributes.is_empty());
        let fields = snapshot.declared.fields_of(Scope::Item).filter(|(name, field)| match attributes {
            [] => vectors.is_none() && matches!(field.kind, Kind::Category | Kind::List),
            _ => attributes.iter().any(|wanted| wanted.eq_ignore_ascii_case(name)),
        });
        Self {
            snapshot,
            vectors,
            columns: fields.map(|(name, _)| snapshot.items.attributes.get(name)).collect(),
            present: snapshot.present(),
        }
    }

    pub fn signature(&self, item: ItemIx) -> Signature {
        let of_column = |(column, n): (&&Column, u64)| {
            column
                .at(Some(item.get()), self.present)
                .words()
                .iter()
                .map(|word| Token(n).with(word.token()))
                .collect_vec()
        };
        let taste = self.vectors.and_then(|vectors| {
            let vector = vectors.vector(self.snapshot, Thing(ThingKind::Item, item.get())).ok()??;
            let taste = &vector[..vectors.dimensions().1];
            let length = taste.iter().map(|value| value * value).sum::<f32>().sqrt();
            Some(taste.iter().map(|value| value / length).collect())
        });
        Signature(
            self.columns.iter().zip(0..).flat_map(of_column).sorted().dedup().collect(),
            taste.unwrap_or_default(),
        )
    }

    /// After Li et al., "PURS" (2020): it comes from how much the user's items vary, and from the session. One
    /// item of a kind calls for the next, and a run of them for a change.
    pub fn appetite(&self, query: &Query, model: &Model) -> Appetite {
        let (snapshot, now, meanings) =
            (self.snapshot, query.time.unwrap_or(self.present), model.schema.meanings(self.snapshot));
        let stored = snapshot
            .own_events(query)
            .filter_map(|index| snapshot.history.get(index))
            .filter(|event| event.kind.is_none_or(|kind| meanings[kind.get()].weight > 0.0));
        let stored = stored
            .filter_map(|event| Some((event.time, event.item?)))
            .take(HISTORY)
            .sorted_by_key(|(time, _)| std::cmp::Reverse(*time));
        let stated = query.history.iter().rev().map(|&item| (now, item));
        let had = stated.chain(stored).take(HISTORY).map(|(time, item)| (time, self.signature(item))).collect_vec();
        let Some((latest, _)) = had.first() else { return Appetite::default() };
        let steps = had
            .iter()
            .tuple_windows()
            .map(|(later, earlier)| (later.0 - earlier.0, later.1.likeness(&earlier.1)))
            .collect_vec();
        // Two imagined steps keep a short history near the middle.
        let variety = (1.0 + steps.iter().map(|(_, likeness)| 1.0 - likeness).sum::<f32>()) / (2 + steps.len()) as f32;
        let run = 1 + steps.iter().take_while(|(pause, likeness)| *pause < PAUSE && *likeness >= ALIKE).count();
        let boredom = if now - *latest < PAUSE { (run as f32 - 2.5) / 2.0 } else { 0.0 };
        let for_change = (variety - 0.5 + boredom.clamp(-0.75, 1.25)).clamp(-1.0, 1.0);
        Appetite { latest: had.into_iter().take(run.min(LATEST)).map(|(_, signature)| signature).collect(), for_change }
    }
}
