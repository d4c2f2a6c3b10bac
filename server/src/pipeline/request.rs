//! What the requests share: turning ids into a query, and saying what was lacking.

use itertools::Itertools;
use kindred_feature_store::filter::{Filter, ItemFilter};
use kindred_feature_store::schema::Scope;
use kindred_feature_store::{Candidate, Error, ItemIx, ItemSet, Place, Query, Record, Result, Snapshot, limits};
use kindred_models::{Scorer, Task};
use kindred_proto::v1::{Fallback, ReplyInfo, ScoredItem};

use super::Target;
use crate::host::unique;
use crate::limits::check_count;
use crate::wire::{self, Fields};

/// The fields that say who asks and in what situation.
#[derive(Default)]
pub struct Asker {
    pub user: String,
    pub user_attributes: Fields,
    pub context: Fields,
    pub time: Option<prost_types::Timestamp>,
    pub group: String,
    pub history: Vec<String>,
    pub cart: Vec<String>,
}

/// Implements `Question::address`, for messages that share field names but no type.
macro_rules! address {
    () => {
        fn address(&self) -> super::Address<'_> {
            super::Address {
                dataset: &self.dataset,
                model: &self.model,
                version: self.version,
                as_of: self.as_of,
                placement: "",
            }
        }
    };
}

/// Takes an [`Asker`] out of such a message, or out of one without a history, given the other fields.
macro_rules! asker {
    ($request:ident, $($rest:tt)*) => {
        super::request::Asker {
            user: $request.user,
            user_attributes: $request.user_attributes,
            context: $request.context,
            time: $request.time,
            $($rest)*
        }
    };
    ($request:ident) => {
        asker!($request, group: $request.group, history: $request.history, cart: $request.cart)
    };
}
pub(super) use {address, asker};

pub fn request_id() -> String {
    format!("r{:016x}{:08x}", unique().0, unique().0 as u32)
}

/// Values as the schema reads them.
pub fn conformed(snapshot: &Snapshot, scope: Scope, place: &str, fields: Fields) -> Result<Record> {
    if fields.len() > limits::FIELDS {
        return Err(Error::invalid(place, format!("has {} fields; the limit is {}", fields.len(), limits::FIELDS)));
    }
    let mut record = wire::record(place, fields)?;
    snapshot.declared.conform(scope, &mut record).map_err(|error| error.within(place))?;
    Ok(record)
}

/// A request with its ids looked up.
pub struct Asked {
    pub query: Query,
    pub user: String,
    unknown_items: usize,
}

impl Asked {
    pub fn new(snapshot: &Snapshot, asker: Asker) -> Result<Self> {
        check_count("the length of history", asker.history.len())?;
        check_count("the length of cart", asker.cart.len())?;
        let items = |ids: &[String]| ids.iter().filter_map(|id| snapshot.items.ids.find(id)).collect_vec();
        let mut query = Query {
            user: snapshot.users.find(&asker.user),
            group: snapshot.groups.find(&asker.group),
            history: items(&asker.history),
            cart: items(&asker.cart),
            context: conformed(snapshot, Scope::Event, "context", asker.context)?,
            user_attributes: conformed(snapshot, Scope::User, "user_attributes", asker.user_attributes)?,
            time: wire::time("time", asker.time)?,
            ..Query::default()
        };
        query.context.retain(|_, value| !value.is_missing());
        let unknown_items = asker.history.len() + asker.cart.len() - query.history.len() - query.cart.len();
        Ok(Self { query, user: asker.user, unknown_items })
    }

    /// `inline` says whether some candidate brings an attribute of its own.
    pub fn filter<'a>(
        &self,
        snapshot: &'a std::sync::Arc<Snapshot>,
        text: &str,
        inline: &dyn Fn(&str) -> bool,
    ) -> Result<Option<ItemFilter<'a>>> {
        self.bind_filter(snapshot, text, Filter::parse, inline)
    }

    /// A placement's filter, which was checked when it was set.
    pub fn stored_filter<'a>(
        &self,
        snapshot: &'a std::sync::Arc<Snapshot>,
        text: &str,
    ) -> Result<Option<ItemFilter<'a>>> {
        self.bind_filter(snapshot, text, Filter::stored, &|_| false)
    }

    fn bind_filter<'a>(
        &self,
        snapshot: &'a std::sync::Arc<Snapshot>,
        text: &str,
        parse: fn(&str) -> Result<Filter, String>,
        inline: &dyn Fn(&str) -> bool,
    ) -> Result<Option<ItemFilter<'a>>> {
        let bind =
            |text| parse(text)?.for_items(snapshot, &self.query, wire::given(&self.user).map(|id| &**id), inline);
        wire::given(text.trim()).map(bind).transpose().at("filter")
    }

    pub fn info(&self, target: &Target, filter: Option<&ItemFilter<'_>>) -> ReplyInfo {
        ReplyInfo { request_id: request_id(), ..self.findings(target, filter) }
    }

    /// The same, without an id.
    pub fn findings(&self, target: &Target, filter: Option<&ItemFilter<'_>>) -> ReplyInfo {
        let (model, context) = (&target.served.model, &self.query.context);
        let mut info = ReplyInfo::default();
        let parameters = filter.iter().flat_map(|filter| &filter.parameters);
        let filtered = || parameters.clone().filter_map(|(name, _)| name.strip_prefix("context."));
        let features = model.features().into_iter().flat_map(|features| &features.plan().context);
        let read = features.map(String::as_str).chain(filtered());
        let is_given = |name: &&str| context.keys().any(|key| key.eq_ignore_ascii_case(name));
        info.missing_context = read.filter(|name| !is_given(name)).unique().map(String::from).collect();
        let is_known = |key: &&String| {
            model.schema.usable(Scope::Event).any(|field| field.name == **key)
                || filtered().any(|name| name.eq_ignore_ascii_case(key))
        };
        info.unknown_context = context.keys().filter(|key| !is_known(key)).cloned().collect();

        if !self.user.is_empty() && self.query.user.is_none() {
            info.set_fallback(Fallback::UnknownUser);
            info.notices.push("The user is unknown, and is treated as a newcomer.".into());
        }
        match (&target.served.identity, model.task()) {
            (Some((name, version)), _) => (info.model, info.version) = (name.clone(), version.0),
            (None, _) if target.route.is_some() => {}
            (None, task) => {
                info.set_fallback(Fallback::NoModel);
                let answer = if task == Task::Ranking {
                    "these are the popular items"
                } else {
                    "this is the last or the median value"
                };
                info.notices.push(format!("No such model is trained, so {answer}."));
            }
        }
        let unset =
            parameters.clone().filter(|(name, is_given)| !is_given && name.starts_with("user.")).map(|(name, _)| name);
        for (names, sentence) in [
            (info.missing_context.join(", "), "The request lacks this context"),
            (info.unknown_context.join(", "), "Nothing reads this context"),
            (unset.unique().join(", "), "The filter reads what this user lacks"),
        ] {
            info.notices.extend(wire::given(names).map(|names| format!("{sentence}: {names}.")));
        }
        if self.unknown_items > 0 {
            info.notices.push("Unknown items in the history or the cart were skipped.".into());
        }
        info
    }
}

impl Target {
    pub(super) fn scorer(&self) -> Result<&dyn Scorer> {
        self.served.model.scorer().ok_or_else(|| Error::Precondition("model: it predicts values; call Predict".into()))
    }

    /// The items that pass a filter which reads no user and no context.
    pub(super) fn passing(&self, filter: &str) -> Result<ItemSet> {
        let mut items = self.snapshot.catalogue();
        let filter = Asked::new(&self.snapshot, Asker::default())?.filter(&self.snapshot, filter, &|_| false)?;
        filter.iter().for_each(|filter| items.intersect(&self.hosted.filters.passing(filter)));
        Ok(items)
    }

    pub(super) fn item_id(&self, item: ItemIx) -> &str {
        self.snapshot.items.ids.name(item)
    }

    /// Makes replies' items, with the attributes that are `wanted`.
    pub(super) fn presenter<'a>(
        &'a self,
        wanted: &'a [String],
    ) -> Result<impl Fn(&str, &Candidate<'_>, f32) -> ScoredItem + 'a> {
        let (snapshot, mut names) = (&*self.snapshot, Vec::new());
        for name in wanted.iter().unique() {
            match snapshot.declared.spelling(Scope::Item, name) {
                _ if name == "*" => names.extend(snapshot.declared.fields_of(Scope::Item).map(|(name, _)| name)),
                Some(name) => names.push(name),
                None => return Err(Error::invalid("return_attributes", format!("items have no attribute {name:?}"))),
            }
        }
        let present = snapshot.present();
        Ok(move |id: &str, candidate: &Candidate<'_>, score| {
            let values = names
                .iter()
                .map(|name| (name, candidate.attribute(name, snapshot.items.attributes.get(name), present)));
            let attributes = values
                .filter(|(_, value)| !value.is_missing())
                .map(|(name, value)| ((*name).into(), wire::value_message(value)));
            ScoredItem {
                id: id.into(),
                score,
                attributes: attributes.collect(),
                unknown: candidate.item.is_none(),
                ..ScoredItem::default()
            }
        })
    }
}
