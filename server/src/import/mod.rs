//! Storing a file of events, users or items. Every row is checked before the first is stored.

use std::io::Read;

use foldhash::HashMap;
use itertools::Itertools;
use jiff::tz::TimeZone;
use kindred_feature_store::records::{Edit, EntityRecord};
use kindred_feature_store::schema::{Declared, Scope};
use kindred_feature_store::{
    Dataset, Error, EventBatch, EventRow, ImportPlan, Kind, Place, Record, Result, Side, Value,
};
use kindred_proto::v1::{ImportOptions, ImportResponse, ImportedColumn};

use crate::files::{Cells, Chunk, Coded, Expected, Field, Rejects, Sheet};
use crate::wire;

pub const EVENT_FIELDS: [Field; 7] =
    [Field::Id, Field::Type, Field::User, Field::Item, Field::Time, Field::Value, Field::Group];
const CONFLICTS_NAMED: usize = 10;

/// A column that is stored under a name.
struct Further {
    column: usize,
    name: String,
    kind: Kind,
}

struct Import {
    sheet: Sheet,
    zone: TimeZone,
    further: Vec<Further>,
}

/// `report` hears of progress, and may stop the import. A dry run needs no dataset.
pub fn import(
    dataset: Option<&Dataset>,
    options: ImportOptions,
    bytes: impl Read + Send,
    mut report: impl FnMut(&ImportResponse) -> Result<()>,
) -> Result<()> {
    let scope = wire::scope(options.table()).ok_or("is required").at("options.table")?;
    let (fields, needed): (&[Field], &[Field]) = match scope {
        Scope::Event => (&EVENT_FIELDS, &[Field::User, Field::Item, Field::Value]),
        Scope::User => (&[Field::Id, Field::User, Field::Time], &[Field::Id, Field::User]),
        Scope::Item => (&[Field::Id, Field::Item, Field::Time], &[Field::Id, Field::Item]),
    };
    let named = options.columns.iter().map(|(field, column)| {
        let known = field.parse().ok().filter(|field| fields.contains(field));
        Ok((known.ok_or_else(|| format!("{scope}s have no field {field:?}")).at("options.columns")?, column.clone()))
    });
    let named: Vec<(Field, String)> = named.collect::<Result<_>>()?;
    let name = if options.file_name.is_empty() { "the file" } else { &options.file_name };
    let expected = Expected {
        name,
        format: options.format.clone().unwrap_or_default(),
        fields,
        needed,
        named: &named,
        keeps_rejects: options.reject_bad_rows,
    };
    let mut sheet =
        Sheet::read(bytes, &expected, |rows| report(&ImportResponse { rows: rows as u64, ..Default::default() }))?;
    if scope != Scope::Event {
        settle_entity_columns(&mut sheet, &named);
    }

    let declared = dataset.map(Dataset::declared).transpose()?.unwrap_or_default();
    let further = further_columns(&sheet, &declared, scope);
    let mut progress = ImportResponse {
        rows: (sheet.rows + sheet.rejects.count()) as u64,
        columns: describe(&sheet, &further),
        ..Default::default()
    };
    let mut rejects = std::mem::take(&mut sheet.rejects);
    let import = Import { sheet, zone: declared.zone().clone(), further };
    let plan = match scope {
        Scope::Event => import.check_events(name, &mut rejects)?,
        _ => import
            .sheet
            .map_chunks(|chunk| Ok(import.entities(chunk, false)?.1.rejects().collect()), |bad| rejects.add(bad))
            .map(|()| ImportPlan::default())?,
    };
    progress.rejected = rejects.count() as u64;
    rejects.send(&import.sheet.layout.headers, |rejects| report(&ImportResponse { rejects, ..progress.clone() }))?;
    if let Some(dataset) = dataset.filter(|_| !options.dry_run) {
        import.declare(dataset, scope)?;
        match scope {
            Scope::Event => import.store_events(dataset, plan, &mut progress, &mut report)?,
            Scope::User => import.store_entities(dataset, Side::User, &mut progress, &mut report)?,
            Scope::Item => import.store_entities(dataset, Side::Item, &mut progress, &mut report)?,
        }
    }
    report(&ImportResponse { done: true, ..progress })
}

/// A column named `user` or `item` is the id if nothing else is. One named `time` dates the attributes only if it
/// holds dates, since it may as well be a duration.
fn settle_entity_columns(sheet: &mut Sheet, named: &[(Field, String)]) {
    let is_named = |field| named.iter().any(|(named, _)| *named == field);
    let columns = [Field::Id, Field::User, Field::Item].into_iter().sorted_by_key(|&field| !is_named(field));
    for (n, column) in columns.filter_map(|field| sheet.layout.column(field)).collect_vec().into_iter().enumerate() {
        sheet.layout.fields[column] = (n == 0).then_some(Field::Id);
    }
    if let Some(column) =
        sheet.layout.column(Field::Time).filter(|&c| !is_named(Field::Time) && sheet.kind(c) != Some(Kind::Time))
    {
        sheet.layout.fields[column] = None;
    }
}

/// A field that the dataset has keeps its spelling and its kind, whatever this file suggests.
fn further_columns(sheet: &Sheet, declared: &Declared, scope: Scope) -> Vec<Further> {
    let further = |column: usize| {
        let header = sheet.layout.name(column);
        let name = declared.spelling(scope, header).unwrap_or(header).to_owned();
        let kind = sheet.kind_given(column, declared.kind(scope, &name))?;
        Some(Further { column, name, kind })
    };
    sheet.layout.others().filter_map(further).collect()
}

fn describe(sheet: &Sheet, further: &[Further]) -> Vec<ImportedColumn> {
    let describe = |(column, header): (usize, &String)| {
        let stored = further.iter().find(|further| further.column == column);
        let field =
            sheet.layout.fields[column].map(|field| field.to_string()).or(stored.map(|further| further.name.clone()));
        let kind = stored.map_or(0, |further| wire::kind_message(further.kind).into());
        ImportedColumn { header: header.clone(), field: field.unwrap_or_default(), kind }
    };
    sheet.layout.headers.iter().enumerate().map(describe).collect()
}

impl Import {
    fn cells<'a>(&'a self, chunk: &'a Chunk) -> Cells<'a> {
        Cells::new(&self.sheet, chunk, &self.zone)
    }

    fn values<'a>(&self, cells: &Cells<'a>) -> Result<Vec<Coded<'a, Value>>> {
        self.further.iter().map(|further| cells.values(further.column, further.kind)).collect()
    }

    fn record(&self, values: &[Coded<'_, Value>], row: usize) -> Record {
        let value = |(further, values): (&Further, &Coded<'_, Value>)| {
            (further.name.clone(), values.get(row).cloned().unwrap_or_default())
        };
        self.further.iter().zip(values).map(value).collect()
    }

    fn declare(&self, dataset: &Dataset, scope: Scope) -> Result<()> {
        let fields = self.further.iter().map(|further| (further.name.clone(), further.kind)).collect_vec();
        dataset.declare(move |declared| {
            fields.iter().try_for_each(|(name, kind)| declared.declare(scope, name, *kind).map(drop))
        })
    }

    fn check_events(&self, name: &str, rejects: &mut Rejects) -> Result<ImportPlan> {
        let mut plan = ImportPlan::new(name, self.further.iter().map(|further| further.name.clone()).collect());
        let mut kinds = foldhash::HashSet::default();
        let read =
            |chunk: &Chunk| self.batch(chunk, &self.zone).map(|(batch, cells)| (batch, cells.rejects().collect()));
        self.sheet.map_chunks(read, |(batch, bad)| {
            rejects.add(bad)?;
            kinds.extend(batch.kinds.iter().cloned());
            plan.add(&batch);
            let limit = kindred_feature_store::limits::EVENT_TYPES;
            if kinds.len() > limit {
                Err(Error::invalid(name, format!("has over {limit} event types")))
            } else {
                Ok(())
            }
        })?;
        Ok(plan)
    }

    fn store_events(
        &self,
        dataset: &Dataset,
        plan: ImportPlan,
        progress: &mut ImportResponse,
        report: &mut impl FnMut(&ImportResponse) -> Result<()>,
    ) -> Result<()> {
        let mut import = dataset.import_events(plan)?;
        let former_zones = import.former_zones();
        self.sheet.map_chunks(
            |chunk| {
                let read = |zone| self.batch(chunk, zone).map(|(batch, _)| batch);
                Ok((read(&self.zone)?, former_zones.iter().map(read).collect::<Result<_>>()?))
            },
            |(batch, former)| {
                let recorded = import.add(batch, former)?;
                progress.updated += recorded.updated as u64;
                progress.stored += recorded.stored as u64;
                progress.duplicates += recorded.duplicates as u64;
                progress.conflicts += recorded.conflicts.len() as u64;
                progress.conflicting_ids.extend(recorded.conflicts);
                progress.conflicting_ids.truncate(CONFLICTS_NAMED);
                report(progress)
            },
        )
    }

    /// The good rows, and the cells that know the bad ones.
    fn batch<'a>(&'a self, chunk: &'a Chunk, zone: &'a TimeZone) -> Result<(EventBatch, Cells<'a>)> {
        let (cells, layout) = (Cells::new(&self.sheet, chunk, zone), &self.sheet.layout);
        let [ids, kinds, users, items, groups] =
            [Field::Id, Field::Type, Field::User, Field::Item, Field::Group].map(|f| cells.ids(f));
        let (ids, kinds, users, items, groups) = (ids?, kinds?, users?, items?, groups?);
        let (times, values) = (cells.times(layout.column(Field::Time))?, cells.numbers(layout.column(Field::Value))?);
        let further = self.values(&cells)?;
        let mut batch = EventBatch { rows: Vec::with_capacity(chunk.lines.len()), ..EventBatch::default() };
        let mut contexts = HashMap::<Vec<Option<u32>>, u32>::default();
        let (mut key, mut context) = (vec![None; further.len()], None);
        for row in cells.rows() {
            let mut changed = false;
            for (code, values) in key.iter_mut().zip(&further) {
                changed |= std::mem::replace(code, values.code(row)) != *code;
            }
            if changed {
                context = key.iter().any(Option::is_some).then(|| {
                    contexts.get(&key).copied().unwrap_or_else(|| {
                        let mut record = self.record(&further, row);
                        record.retain(|_, value| !value.is_missing());
                        batch.contexts.push(record);
                        *contexts.entry(key.clone()).or_insert(batch.contexts.len() as u32 - 1)
                    })
                });
            }
            let (id, kind, user, item, group) =
                (ids.code(row), kinds.code(row), users.code(row), items.code(row), groups.code(row));
            let event = EventRow {
                id,
                kind,
                user,
                item,
                group,
                context,
                time: times.get(row).copied(),
                value: values.get(row).copied(),
            };
            if event.is_empty() { cells.spoil(row, EventRow::EMPTY_CAUSE) } else { batch.rows.push(event) }
        }
        [batch.ids, batch.kinds, batch.users, batch.items, batch.groups] = [ids, kinds, users, items, groups]
            .map(|coded| coded.values.into_iter().map(Option::unwrap_or_default).collect());
        Ok((batch, cells))
    }

    /// The good rows if they are `wanted`, and the cells that know the bad ones.
    fn entities<'a>(&'a self, chunk: &'a Chunk, wanted: bool) -> Result<(Vec<EntityRecord>, Cells<'a>)> {
        let (cells, mut entities) = (self.cells(chunk), Vec::with_capacity(chunk.lines.len()));
        let (ids, times, further) =
            (cells.ids(Field::Id)?, cells.times(self.sheet.layout.column(Field::Time))?, self.values(&cells)?);
        for row in cells.rows() {
            match ids.get(row) {
                Some(_) if !wanted => {}
                Some(id) => entities.push(EntityRecord {
                    id: id.to_string(),
                    time: times.get(row).copied(),
                    attributes: self.record(&further, row),
                }),
                None => cells.spoil(row, "has no id"),
            }
        }
        Ok((entities, cells))
    }

    fn store_entities(
        &self,
        dataset: &Dataset,
        side: Side,
        progress: &mut ImportResponse,
        report: &mut impl FnMut(&ImportResponse) -> Result<()>,
    ) -> Result<()> {
        self.sheet.map_chunks(
            |chunk| Ok(self.entities(chunk, true)?.0),
            |entities| {
                dataset.make_room()?;
                let (rows, changed) = (entities.len(), dataset.edit_entities(side, Edit::Patch, entities)?);
                progress.stored += changed as u64;
                progress.duplicates += (rows - changed) as u64;
                report(progress)
            },
        )
    }
}
