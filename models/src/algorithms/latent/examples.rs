//! What the latent models learn from: requests and items as ids and features, and the events between them.

use itertools::Itertools;
use kindred_feature_store::features::{Fact, Lens};
use kindred_feature_store::schema::{FieldSchema, Scope};
use kindred_feature_store::{ContextIx, Error, Index, Result, Token};
use rayon::prelude::*;

use crate::maths::{Entry, Sparse};
use crate::vocabulary::Vocabulary;

const BARE_ONE_IN: u64 = 5;

/// Which fields become features.
#[derive(Clone, Copy)]
pub(super) struct Uses {
    pub attributes: bool,
    pub context: bool,
}

pub(super) struct Examples {
    /// For each request, its owner: a user or, after the users, a group. `None` where context alone describes it.
    pub owners: Vec<Option<u32>>,
    pub owner_count: usize,
    /// For each request, its items in order: each with a weight, which a dislike makes negative, or with a target.
    /// The last column stands for no item.
    pub pairs: Sparse,
    pub request_features: Sparse,
    pub item_features: Sparse,
    pub request_vocabulary: Vocabulary,
    pub item_vocabulary: Vocabulary,
}

impl Examples {
    /// `amount` is a fact's weight or target. `settle` turns a request's entries, in order of item, into its pairs.
    pub fn new(
        lens: &Lens<'_>,
        facts: &[Fact],
        uses: Uses,
        amount: impl Fn(&Fact) -> Option<f32> + Sync,
        settle: impl Fn(Vec<Entry>) -> Vec<Entry> + Sync,
    ) -> Result<Self> {
        let (snapshot, present) = (lens.snapshot, lens.snapshot.present());
        let (users, items) = (snapshot.users.ids.len(), snapshot.items.ids.len());
        let fields = |scope| {
            lens.schema
                .usable(scope)
                .filter(move |_| if scope == Scope::Event { uses.context } else { uses.attributes })
        };
        let has_context = fields(Scope::Event).next().is_some();
        // A group's id would only memorise it, and no request brings that id again. Its context can serve instead.
        let group = |fact: &Fact| fact.event.group.filter(|_| !has_context).map(|group| users + group.get());
        let mut requests =
            indexmap::IndexMap::<(Option<u32>, Option<ContextIx>), Vec<Entry>, foldhash::fast::RandomState>::default();
        let key = |fact: &Fact| {
            let owner = fact.event.user.map(Index::get).or_else(|| group(fact));
            // Some of a user's events lose their context, so that a request without any is answered well too.
            let is_bare =
                owner.is_some() && Token(fact.index.get() as u64).with(Token(0)).0.is_multiple_of(BARE_ONE_IN);
            (owner.map(|owner| owner as u32), fact.event.context.filter(|_| has_context && !is_bare))
        };
        for run in facts.chunk_by(|a, b| key(a) == key(b)) {
            let entries = run
                .iter()
                .filter_map(|fact| Some(Entry::new(fact.event.item.map_or(items, Index::get), amount(fact)?)));
            requests.entry(key(&run[0])).or_default().extend(entries);
        }
        let (keys, entries): (Vec<_>, Vec<_>) = requests.into_iter().filter(|(_, entries)| !entries.is_empty()).unzip();
        if keys.is_empty() {
            return Err(Error::Precondition("no event has any weight to learn from".into()));
        }
        let pairs = Sparse::from_rows(items + 1, entries.into_par_iter().map(&settle).collect::<Vec<_>>());

        let of_request = |request: usize, field: &FieldSchema| {
            let (owner, context) = keys[request];
            let row = if field.scope == Scope::Event {
                context.map(Index::get)
            } else {
                owner.map(|o| o as usize).filter(|&o| o < users)
            };
            snapshot.columns(field.scope).get(&field.name).at(row, present)
        };
        let of_item =
            |item: usize, field: &FieldSchema| snapshot.items.attributes.get(&field.name).at(Some(item), present);
        let request_vocabulary =
            Vocabulary::fit(fields(Scope::User).chain(fields(Scope::Event)), keys.len(), of_request);
        let item_vocabulary = Vocabulary::fit(fields(Scope::Item), items, of_item);
        let request_rows: Vec<_> =
            (0..keys.len()).into_par_iter().map(|n| request_vocabulary.encode(|field| of_request(n, field))).collect();
        let item_rows: Vec<_> =
            (0..=items).into_par_iter().map(|n| item_vocabulary.encode(|field| of_item(n, field))).collect();
        let owners = keys.iter().map(|(owner, _)| *owner).collect_vec();
        Ok(Self {
            owner_count: owners.iter().flatten().max().map_or(0, |&last| last as usize + 1).max(users),
            owners,
            pairs,
            request_features: Sparse::from_rows(request_vocabulary.names.len(), request_rows),
            item_features: Sparse::from_rows(item_vocabulary.names.len(), item_rows),
            request_vocabulary,
            item_vocabulary,
        })
    }
}
