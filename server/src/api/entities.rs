//! What the calls for events, users and items share.

use kindred_feature_store::records::{Edit, EntityRecord, EventRecord, EventSelector, REQUEST_ID};
use kindred_feature_store::{Entities, Error, Index, Place, Result, Side, Time, Value, limits};
use kindred_proto::v1;

use crate::host::Access;
use crate::wire::{self, given};

const DEFAULT_PAGE: usize = 100;
const LONGEST_PAGE: usize = 10_000;

pub fn edit_of(patch: bool) -> Edit {
    if patch { Edit::Patch } else { Edit::Upsert }
}

pub fn events(messages: Vec<v1::Event>) -> Result<Vec<EventRecord>> {
    let convert = |event: v1::Event| {
        let mut context = wire::record("context", event.context)?;
        context.extend(given(&event.request_id).map(|id| (REQUEST_ID.into(), Value::text(id))));
        Ok(EventRecord {
            id: given(event.id),
            kind: given(event.r#type),
            user: given(event.user),
            item: given(event.item),
            group: given(event.group),
            time: wire::time("time", event.time)?,
            value: event.value,
            context,
        })
    };
    each("events", messages, convert)
}

fn each<M, T>(place: &str, messages: Vec<M>, convert: impl Fn(M) -> Result<T>) -> Result<Vec<T>> {
    limits::check_batch(place, messages.len())?;
    let placed = |(n, message)| convert(message).map_err(|error: Error| error.within(format_args!("{place}[{n}]")));
    messages.into_iter().enumerate().map(placed).collect()
}

pub fn event_message(mut event: EventRecord) -> v1::Event {
    v1::Event {
        request_id: event.context.remove(REQUEST_ID).unwrap_or_default().to_string(),
        id: event.id.unwrap_or_default(),
        r#type: event.kind.unwrap_or_default(),
        user: event.user.unwrap_or_default(),
        item: event.item.unwrap_or_default(),
        group: event.group.unwrap_or_default(),
        time: event.time.map(wire::timestamp),
        value: event.value,
        context: wire::fields(event.context),
    }
}

pub fn selector(message: v1::EventSelector) -> EventSelector {
    EventSelector {
        id: given(message.id),
        user: given(message.user),
        item: given(message.item),
        group: given(message.group),
    }
}

pub fn upsert(access: &Access, dataset: &str, side: Side, messages: Vec<v1::Entity>, patch: bool) -> Result<u32> {
    let convert = |entity: v1::Entity| {
        Ok(EntityRecord {
            id: entity.id,
            time: wire::time("time", entity.time)?,
            attributes: wire::record("attributes", entity.attributes)?,
        })
    };
    let entities = each(&format!("{side}s"), messages, convert)?;
    Ok(access.dataset_or_new(dataset)?.dataset.edit_entities(side, edit_of(patch), entities)? as u32)
}

pub fn delete(access: &Access, dataset: &str, side: Side, mut ids: Vec<String>) -> Result<u32> {
    limits::check_batch("ids", ids.len())?;
    ids.sort_unstable();
    ids.dedup();
    let entities = ids.into_iter().map(|id| EntityRecord { id, ..EntityRecord::default() }).collect();
    Ok(access.dataset(dataset)?.dataset.edit_entities(side, Edit::Delete, entities)? as u32)
}

fn message<I: Index>(entities: &Entities<I>, index: I, time: Time) -> v1::Entity {
    let attributes = wire::fields(entities.attributes.record(Some(index.get()), time));
    v1::Entity { id: entities.ids.name(index).into(), attributes, time: None }
}

pub fn get<I: Index>(entities: &Entities<I>, side: Side, id: &str, time: Time) -> Result<v1::Entity> {
    let index = entities.find(id).ok_or_else(|| Error::NotFound(format!("id: there is no {side} {id:?}")))?;
    Ok(message(entities, index, time))
}

pub fn list<I: Index>(entities: &Entities<I>, page: Page, time: Time) -> (Vec<v1::Entity>, String) {
    let existing = (page.from..entities.ids.len()).map(I::new).filter(|&index| entities.exists(index));
    page.fill(existing.map(|index| (index, message(entities, index, time))))
}

/// Indices are never reused, so the next one makes a token that stays right under writes.
#[derive(Clone, Copy)]
pub struct Page {
    pub from: usize,
    pub size: usize,
}

impl Page {
    pub fn new(size: u32, token: &str) -> Result<Self> {
        let from: u32 =
            given(token).map_or(Ok(0), str::parse).or(Err("is not one that a reply gave")).at("page_token")?;
        match size as usize {
            0 => Ok(Self { from: from as usize, size: DEFAULT_PAGE }),
            size @ ..=LONGEST_PAGE => Ok(Self { from: from as usize, size }),
            size => Err(Error::invalid("page_size", format!("is {size}; the limit is {LONGEST_PAGE}"))),
        }
    }

    /// The page's entries, and the token of the next.
    pub fn fill<I: Index, T>(self, mut entries: impl Iterator<Item = (I, T)>) -> (Vec<T>, String) {
        let page = entries.by_ref().take(self.size).map(|(_, entry)| entry).collect();
        (page, entries.next().map(|(index, _)| index.get().to_string()).unwrap_or_default())
    }
}
