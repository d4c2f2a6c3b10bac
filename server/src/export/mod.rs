//! A table as a file that an import reads back.

mod columns;
mod parquet;
mod text;

use std::io::Write;

use itertools::Itertools;
use kindred_feature_store::schema::Scope;
use kindred_feature_store::{Dataset, Dictionary, Entities, Index, Place, Result, StoredEvent, Time, Value};
use kindred_proto::v1::{ExportRequest, FileType};

use crate::files::Field;
use crate::import::EVENT_FIELDS;
use crate::wire;
use columns::Column;

const PAGE_ROWS: usize = 1 << 15;
/// A wide table has fewer rows in a page.
const PAGE_CELLS: usize = 1 << 20;

/// Rows end to end.
type Page = Vec<Value>;

pub fn export(dataset: &Dataset, request: &ExportRequest, out: impl Write + Send) -> Result<()> {
    let (scope, catalog) = (wire::scope(request.table()).ok_or("is required").at("table")?, dataset.catalog()?);
    let further = catalog.declared.fields_of(scope).map(|(name, _)| name).collect_vec();
    let present = (!request.history).then(|| catalog.present());
    let fields: &[Field] = match scope {
        Scope::Event => &EVENT_FIELDS,
        _ if request.history => &[Field::Id, Field::Time],
        _ => &[Field::Id],
    };
    let mut columns = fields.iter().map(Column::from).collect_vec();
    for (name, field) in catalog.declared.fields_of(scope) {
        let values: Box<dyn Iterator<Item = &Value>> = match (scope, present) {
            (Scope::Event, _) | (_, None) => Box::new(catalog.columns(scope).get(name).all_values()),
            (Scope::User, Some(time)) => Box::new(present_values(&catalog.users, name, time)),
            (Scope::Item, Some(time)) => Box::new(present_values(&catalog.items, name, time)),
        };
        columns.push(Column::further(&catalog.declared, scope, name, field.kind, values));
    }
    let page_rows = PAGE_ROWS.min(PAGE_CELLS / columns.len());
    let pages: Box<dyn Iterator<Item = Result<Page>> + Send> = match scope {
        Scope::Event => Box::new(events(dataset, &further, page_rows)),
        Scope::User => Box::new(entities(&catalog.users, &further, present, page_rows)),
        Scope::Item => Box::new(entities(&catalog.items, &further, present, page_rows)),
    };
    std::thread::scope(|scope| {
        // The next page is read while the last is written.
        let ((sender, read), mut pages) = (std::sync::mpsc::sync_channel(1), pages);
        scope.spawn(move || pages.try_for_each(|page| sender.send(page)));
        match request.r#type() {
            FileType::Unspecified => text::csv(&columns, read.into_iter(), out),
            FileType::JsonLines => text::json_lines(&columns, read.into_iter(), out),
            FileType::Parquet => parquet::write(&columns, read.into_iter(), out),
        }
    })
}

fn events<'a>(dataset: &'a Dataset, further: &'a [&str], page_rows: usize) -> impl Iterator<Item = Result<Page>> + 'a {
    fn id<I: Index>(ids: &Dictionary<I>, index: Option<I>) -> Value {
        index.map(|index| Value::text(ids.name(index))).unwrap_or_default()
    }
    let mut from = 0;
    std::iter::from_fn(move || {
        let page = dataset.stored_events(from, page_rows).map(|(events, catalog)| {
            from = events.last()?.0.get() + 1;
            let columns = further.iter().map(|name| catalog.contexts.get(name)).collect_vec();
            let mut page = Page::with_capacity(events.len() * (EVENT_FIELDS.len() + further.len()));
            for (_, own, StoredEvent { time, user, item, group, context, kind, value }) in events {
                page.extend([
                    own.map(|id| Value::text(&id)).unwrap_or_default(),
                    id(&catalog.types, kind),
                    id(&catalog.users.ids, user),
                    id(&catalog.items.ids, item),
                    time.map(Value::Time).unwrap_or_default(),
                    value.map(Value::Number).unwrap_or_default(),
                    id(&catalog.groups, group),
                ]);
                page.extend(columns.iter().map(|column| column.at(context.map(Index::get), Time::MAX).clone()));
            }
            Some(page)
        });
        page.transpose()
    })
}

fn existing<I: Index>(all: &Entities<I>) -> impl Iterator<Item = I> + '_ {
    (0..all.ids.len()).map(I::new).filter(|&index| all.exists(index))
}

fn present_values<'a, I: Index>(
    all: &'a Entities<I>,
    name: &str,
    time: Time,
) -> impl Iterator<Item = &'a Value> + use<'a, I> {
    let column = all.attributes.get(name);
    existing(all).map(move |index| column.at(Some(index.get()), time))
}

/// Without a `present`, each entity has a row for what has held from the start, and one for each change.
fn entities<'a, I: Index>(
    all: &'a Entities<I>,
    further: &[&str],
    present: Option<Time>,
    page_rows: usize,
) -> impl Iterator<Item = Result<Page>> + use<'a, I> {
    let columns = further.iter().map(|name| all.attributes.get(name)).collect_vec();
    let mut rows = existing(all).flat_map(move |index| {
        let times = present.map_or_else(|| all.change_times(index), |time| vec![time]);
        times.into_iter().map(move |time| (index, time))
    });
    std::iter::from_fn(move || {
        let mut page = Page::new();
        for (index, time) in rows.by_ref().take(page_rows) {
            page.push(Value::text(all.ids.name(index)));
            page.extend(present.is_none().then_some(if time == Time::MIN {
                Value::Missing
            } else {
                Value::Time(time)
            }));
            page.extend(columns.iter().map(|column| column.at(Some(index.get()), time).clone()));
        }
        (!page.is_empty()).then_some(Ok(page))
    })
}
