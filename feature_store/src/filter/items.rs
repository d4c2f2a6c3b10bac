//! Filters over items.

use std::borrow::Cow;
use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;

use super::bind::constant;
use super::{Expression, Filter, Name};
use crate::schema::Scope;
use crate::{Candidate, Column, Index, ItemIx, ItemSet, Kind, Query, Snapshot, Time, Value};

const CACHED_FILTERS: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Leaf {
    Id,
    /// A position in [`ItemFilter::columns`].
    Attribute(usize),
}

/// A filter with a request's values filled in.
pub struct ItemFilter<'a> {
    snapshot: &'a Arc<Snapshot>,
    present: Time,
    expression: Expression<Leaf>,
    columns: Vec<(String, &'a Column)>,
    /// The `context.` and `user.` names that the filter reads, and whether the request had a value for each.
    pub parameters: Vec<(String, bool)>,
}

impl Filter {
    /// Refuses a name that is neither an attribute of items nor among the `inline` ones, as it is surely a slip.
    pub fn for_items<'a>(
        &self,
        snapshot: &'a Arc<Snapshot>,
        query: &Query,
        user_id: Option<&str>,
        inline: &dyn Fn(&str) -> bool,
    ) -> Result<ItemFilter<'a>, String> {
        let (declared, present) = (&snapshot.declared, snapshot.present());
        let (mut columns, mut parameters) = (Vec::new(), Vec::new());
        let expression = self.bind(declared.zone(), &mut |name| {
            let value = match name {
                Name::Now => return Ok(constant(Value::Time(query.time.unwrap_or(present)))),
                Name::Bare(name) | Name::Item(name) => {
                    let known = || declared.fields_of(Scope::Item).map(|(known, _)| known);
                    return match declared.spelling(Scope::Item, name).or_else(|| inline(name).then_some(name)) {
                        Some(name) => {
                            columns.push((name.to_owned(), snapshot.items.attributes.get(name)));
                            Ok((Expression::Leaf(Leaf::Attribute(columns.len() - 1)), declared.kind(Scope::Item, name)))
                        }
                        None if name.eq_ignore_ascii_case("id") => {
                            Ok((Expression::Leaf(Leaf::Id), Some(Kind::Category)))
                        }
                        None => Err(format!(
                            "items have no attribute {name:?}; they have {}",
                            ["id"].into_iter().chain(known()).join(", ")
                        )),
                    };
                }
                Name::User(name) if name == "id" => user_id.map(Value::text).unwrap_or_default(),
                Name::User(name) => {
                    let name = declared.spelling(Scope::User, name).unwrap_or(name);
                    query.user_attribute(name, snapshot.users.attributes.get(name), present).clone()
                }
                Name::Context(name) => {
                    let given = query.context.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
                    given.map(|(_, value)| value.clone()).unwrap_or_default()
                }
            };
            parameters.push((name.to_string(), !value.is_missing()));
            Ok(constant(value))
        })?;
        Ok(ItemFilter { snapshot, present, expression, columns, parameters })
    }
}

impl ItemFilter<'_> {
    pub fn passes(&self, id: &str, candidate: &Candidate<'_>) -> bool {
        self.passes_lazily(|| id, candidate)
    }

    #[inline]
    fn passes_lazily<'a>(&self, id: impl Fn() -> &'a str, candidate: &Candidate<'_>) -> bool {
        self.expression.passes(self.snapshot.declared.zone(), &|leaf| match *leaf {
            Leaf::Id => Cow::Owned(Value::text(id())),
            Leaf::Attribute(n) => {
                Cow::Borrowed(candidate.attribute(&self.columns[n].0, self.columns[n].1, self.present))
            }
        })
    }

    fn update(&self, passing: &mut ItemSet, items: impl Iterator<Item = usize>) {
        for item in items.map(ItemIx::new) {
            if self.passes_lazily(|| self.snapshot.items.ids.name(item), &item.into()) {
                passing.insert(item);
            } else {
                passing.remove(item);
            }
        }
    }
}

struct Cached {
    expression: Expression<Leaf>,
    names: Vec<String>,
    snapshot: Arc<Snapshot>,
    present: Time,
    passing: Arc<ItemSet>,
}

/// The items that passed recent filters. After a write, only the items that it changed are tested again.
#[derive(Default)]
pub struct FilterCache(Mutex<Vec<Arc<Cached>>>);

impl FilterCache {
    pub fn passing(&self, filter: &ItemFilter<'_>) -> Arc<ItemSet> {
        let (snapshot, items) = (filter.snapshot, &filter.snapshot.items);
        let names = || filter.columns.iter().map(|(name, _)| name);
        let is_same = |cached: &Cached| cached.expression == filter.expression && cached.names.iter().eq(names());
        let cached = self.0.lock().iter().find(|cached| is_same(cached)).cloned();
        let mut passing = ItemSet::default();
        match cached
            .as_ref()
            .and_then(|cached| Some((cached, snapshot.items_changed_since(&cached.snapshot, cached.present)?)))
        {
            Some((cached, _)) if cached.snapshot.sequence == snapshot.sequence => return cached.passing.clone(),
            Some((cached, changed)) => {
                passing.clone_from(&cached.passing);
                filter.update(&mut passing, changed);
            }
            // From the last item down, so that the set is allocated once.
            None => filter.update(&mut passing, (0..items.ids.len()).rev()),
        }
        let passing = Arc::new(passing);
        let entry = Cached {
            expression: filter.expression.clone(),
            names: names().cloned().collect(),
            snapshot: snapshot.clone(),
            present: filter.present,
            passing: passing.clone(),
        };
        let mut entries = self.0.lock();
        entries.retain(|cached| !is_same(cached));
        entries.truncate(CACHED_FILTERS - 1);
        entries.insert(0, Arc::new(entry));
        passing
    }
}
