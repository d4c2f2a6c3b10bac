//! `import-factors`.

use std::path::PathBuf;

use clap::Args;
use itertools::Itertools;
use jiff::tz::TimeZone;
use kindred_feature_store::{Error, Kind, Value};
use kindred_proto::v1;

use super::arguments::pair;
use super::training::Recipe;
use super::{Client, import, output, training};
use crate::files::{Cells, Expected, Field, Sheet};

const NUMBERS_PER_MESSAGE: usize = 1 << 18;

#[derive(Args)]
pub struct ImportFactors {
    /// The model's name
    name: String,
    /// Files with an `id`, and a vector in one column or a number in each
    #[arg(long, required = true, num_args = 1.., value_name = "FILE")]
    users: Vec<PathBuf>,
    /// The same for items
    #[arg(long, required = true, num_args = 1.., value_name = "FILE")]
    items: Vec<PathBuf>,
    /// The alpha or regularization that they were trained with [default: found from the vectors]
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    set: Vec<(String, String)>,
}

fn read(paths: &[PathBuf]) -> anyhow::Result<Vec<v1::Vector>> {
    let (mut vectors, zone) = (Vec::new(), TimeZone::UTC);
    for path in paths {
        let (name, format, ids) = (&import::file_name(path), v1::FileFormat::default(), &[Field::Id]);
        let expected = Expected { name, format, fields: ids, needed: ids, named: &[], keeps_rejects: false };
        let sheet = Sheet::read(import::open(path)?.0, &expected, |_| Ok(()))?;
        let kind = if sheet.layout.others().count() == 1 { Kind::Vector } else { Kind::Number };
        sheet.for_each_chunk(|chunk| {
            let cells = Cells::new(&sheet, chunk, &zone);
            let (ids, columns): (_, Vec<_>) = (
                cells.ids(Field::Id)?,
                sheet.layout.others().map(|n| cells.values(n, kind)).try_collect::<_, _, Error>()?,
            );
            for row in cells.rows() {
                let values = columns.iter().map(|column| match column.get(row)? {
                    Value::Vector(numbers) => Some(numbers.to_vec()),
                    other => Some(vec![other.number()? as f32]),
                });
                match ids.get(row).zip(values.collect::<Option<Vec<_>>>()) {
                    Some((id, values)) => vectors.push(v1::Vector { id: id.to_string(), values: values.concat() }),
                    None => cells.spoil(row, "has an empty cell"),
                }
            }
            cells.check()
        })?;
    }
    Ok(vectors)
}

pub async fn import(
    client: &Client,
    ImportFactors { name, users, items, set }: ImportFactors,
    json: bool,
) -> anyhow::Result<()> {
    let recipe = v1::Recipe::from(Recipe { algorithm: None, set, target: None, event_filter: None, tune: None });
    let mut messages = vec![v1::ImportFactorsRequest {
        dataset: client.dataset.clone(),
        model: name.clone(),
        settings: recipe.settings,
        ..Default::default()
    }];
    let [users, items] = tokio::task::block_in_place(|| [read(&users), read(&items)]);
    let (users, items) = (users?, items?);
    let step = NUMBERS_PER_MESSAGE.div_ceil(items.first().map_or(0, |item| item.values.len()) + 8);
    messages
        .extend(users.chunks(step).map(|users| v1::ImportFactorsRequest { users: users.into(), ..Default::default() }));
    messages
        .extend(items.chunks(step).map(|items| v1::ImportFactorsRequest { items: items.into(), ..Default::default() }));
    let job = client.models().import_factors(futures::stream::iter(messages)).await?.into_inner().job;
    output::reply(json, &training::finish(client, name, job.unwrap_or_default()).await?, training::describe_model)
}
