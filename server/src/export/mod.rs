//! A table as a file that an import reads back.

mod parquet;
mod text;

use std::io::Write;

use itertools::Itertools;
use kindred_feature_store::schema::Scope;
use kindred_feature_store::{Dataset, Dictionary, Entities, Index, Kind, Place, Result, StoredEvent, Time, Value};
use kindred_proto::v1::{ExportRequest, FileType};

use crate::files::Field;
use crate::import::EVENT_FIELDS;
use crate::wire;

const PAGE_ROWS: usize = 1 << 15;

type Header = (String, Kind);
/// Rows end to end.
type Page = Vec<Value>;

pub fn export(dataset: &Dataset, request: &ExportRequest, out: impl Write + Send) -> Result<()> {
    let (scope, catalog) = (wire::scope(request.table()).ok_or("is required").at("table")?, dataset.catalog()?);
    let further = catalog.declared.fields_of(scope).map(|(name, _)| name).collect_vec();
    let (fields, wrapper): (&[Field], _) = match scope {
        Scope::Event => (&EVENT_FIELDS, "context"),
        _ if request.history => (&[Field::Id, Field::Time], "attributes"),
        _ => (&[Field::Id], "attributes"),
    };
    let own = fields.iter().map(|field| match field {
        Field::Time => (field.to_string(), Kind::Time),
        Field::Value => (field.to_string(), Kind::Number),
        _ => (field.to_string(), Kind::Category),
    });
    let wrapped = catalog.declared.fields_of(scope).map(|(name, field)| {
        (if Field::is_name(name) || name.contains('.') { format!("{wrapper}.{name}") } else { name.into() }, field.kind)
    });
    let (headers, present) = (own.chain(wrapped).collect_vec(), (!request.history).then(|| catalog.present()));
    let pages: Box<dyn Iterator<Item = Result<Page>> + Send> = match scope {
        Scope::Event => Box::new(events(dataset, &further)),
        Scope::User => Box::new(entities(&catalog.users, &further, present)),
        Scope::Item => Box::new(entities(&catalog.items, &further, present)),
    };
    std::thread::scope(|scope| {
        // The next page is read while the last is written.
        let ((sender, read), mut pages) = (std::sync::mpsc::sync_channel(1), pages);
        scope.spawn(move || pages.try_for_each(|page| sender.send(page)));
        match request.r#type() {
            FileType::Unspecified => text::csv(&headers, read.into_iter(), out),
            FileType::JsonLines => text::json_lines(&headers, read.into_iter(), out),
            FileType::Parquet => parquet::write(&headers, read.into_iter(), out),
        }
    })
}

fn events<'a>(dataset: &'a Dataset, further: &'a [&str]) -> impl Iterator<Item = Result<Page>> + 'a {
    fn id<I: Index>(ids: &Dictionary<I>, index: Option<I>) -> Value {
        index.map(|index| Value::text(ids.name(index))).unwrap_or_default()
    }
    let mut from = 0;
    std::iter::from_fn(move || {
        let page = dataset.stored_events(from, PAGE_ROWS).map(|(events, catalog)| {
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

/// Without a `present`, each entity has a row for what has held from the start, and one for each change.
fn entities<'a, I: Index>(
    all: &'a Entities<I>,
    further: &'a [&str],
    present: Option<Time>,
) -> impl Iterator<Item = Result<Page>> + 'a {
    let rows = move |index: I| {
        let row = |time: Time| {
            let stamp = present.is_none().then_some(if time == Time::MIN { Value::Missing } else { Value::Time(time) });
            let values = further.iter().map(|name| all.attributes.get(name).at(Some(index.get()), time).clone());
            [Value::text(all.ids.name(index))].into_iter().chain(stamp).chain(values).collect_vec()
        };
        present.map_or_else(|| all.change_times(index), |time| vec![time]).into_iter().flat_map(row).collect_vec()
    };
    let page = move |first: usize| {
        Ok((first..all.ids.len().min(first + PAGE_ROWS))
            .map(I::new)
            .filter(|&index| all.exists(index))
            .flat_map(rows)
            .collect())
    };
    (0..all.ids.len()).step_by(PAGE_ROWS).map(page)
}
