//! Queries and truth, from files or from flags.

use std::path::{Path, PathBuf};

use anyhow::anyhow;
use clap::Args;
use itertools::Itertools;
use jiff::tz::TimeZone;
use kindred_feature_store::schema::Zone;
use kindred_feature_store::{Error, Kind, Time, Value, parse_number};
use kindred_proto::v1::{self, PredictRequest, RecommendRequest};

use super::arguments::pair;
use super::format::Format;
use super::{Client, import};
use crate::files::{Cells, Expected, Field, Sheet};
use crate::wire::{self, Fields};

#[derive(Args)]
pub struct Audience {
    /// In place of a model: a placement, whose impressions are not logged here
    #[arg(long, conflicts_with = "model")]
    pub placement: Option<String>,
    /// In place of queries: every user
    #[arg(long, conflicts_with_all = ["queries", "user", "explain"])]
    pub all_users: bool,
}

#[derive(Args)]
pub struct Queries {
    /// The model [default: the only one of its kind]
    #[arg(long)]
    pub model: Option<String>,
    /// CSV with a `query` label, and any of user, item, time, history, cart, group and context columns
    #[arg(long, value_name = "FILE", conflicts_with = "OneQuery")]
    pub queries: Option<PathBuf>,
    /// Print the features behind each answer instead
    #[arg(long)]
    pub explain: bool,
    #[command(flatten)]
    pub one: OneQuery,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct OneQuery {
    /// The user of a single query
    #[arg(long)]
    pub user: Option<String>,
    /// Its item
    #[arg(long)]
    pub item: Option<String>,
    /// Its time
    #[arg(long)]
    pub time: Option<String>,
    /// Items that follow the user's stored history, oldest first
    #[arg(long, value_name = "A|B", value_delimiter = '|')]
    pub history: Vec<String>,
    /// The items in its cart
    #[arg(long, value_name = "A|B", value_delimiter = '|')]
    pub cart: Vec<String>,
    /// Its session or basket in progress
    #[arg(long)]
    pub group: Option<String>,
    /// A part of its context; a|b is a list
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub context: Vec<(String, String)>,
}

#[derive(Args)]
#[command(next_help_heading = "For rankings")]
pub struct Listing {
    /// The length of each list [default: 10]
    #[arg(short, value_parser = clap::value_parser!(u32).range(1..))]
    pub k: Option<u32>,
    /// Recommend items that the user has had
    #[arg(long)]
    allow_seen: bool,
    /// Leave those items out
    #[arg(long, conflicts_with = "allow_seen")]
    exclude_seen: bool,
    /// A SQL condition on item attributes, such as "price <= context.budget"
    #[arg(long, value_name = "EXPRESSION")]
    pub filter: Option<String>,
}

impl Listing {
    pub fn allow_seen(&self) -> Option<bool> {
        (self.allow_seen || self.exclude_seen).then_some(self.allow_seen)
    }
}

/// One query, as both kinds of request need it.
#[derive(Default)]
pub struct Query {
    pub label: String,
    pub user: String,
    pub item: String,
    pub group: String,
    pub time: Option<prost_types::Timestamp>,
    pub history: Vec<String>,
    pub cart: Vec<String>,
    pub context: Fields,
}

impl Query {
    pub fn recommend(self, base: &RecommendRequest) -> RecommendRequest {
        let Self { user, group, time, history, cart, context, .. } = self;
        RecommendRequest { user, group, time, history, cart, context, ..base.clone() }
    }

    pub fn predict(self, base: &PredictRequest) -> PredictRequest {
        PredictRequest { user: self.user, item: self.item, time: self.time, context: self.context, ..base.clone() }
    }
}

/// Reads queries the way that the dataset read its events.
pub struct QueryReader {
    zone: TimeZone,
    fields: Vec<v1::Field>,
}

impl QueryReader {
    pub async fn new(client: &Client) -> anyhow::Result<Self> {
        let request = v1::GetSchemaRequest { dataset: client.dataset.clone(), declared_only: true };
        let mut schema = client.data().get_schema(request).await?.into_inner().schema.unwrap_or_default();
        schema.fields.retain(|field| field.scope() == v1::Scope::Event);
        Ok(Self { zone: Zone::try_from(schema.time_zone).map_err(|error| anyhow!(error))?.0, fields: schema.fields })
    }

    fn kind(&self, name: &str) -> Option<Kind> {
        self.fields
            .iter()
            .find(|field| field.name.eq_ignore_ascii_case(name))
            .and_then(|field| wire::kind(field.kind()))
    }

    pub fn time(&self, flag: &str, text: Option<&str>) -> anyhow::Result<Option<prost_types::Timestamp>> {
        let time =
            text.map(|text| Time::parse(text, &self.zone)).transpose().map_err(|cause| anyhow!("{flag}: {cause}"))?;
        Ok(time.map(wire::timestamp))
    }

    pub fn one(&self, flags: OneQuery) -> anyhow::Result<Query> {
        let value = |(name, text): (String, String)| {
            let value = match (self.kind(&name), parse_number(&text)) {
                (None, _) if text.contains('|') => Value::split(&text),
                (None, Some(number)) => Value::Number(number),
                _ => Value::text(&text),
            };
            (name, wire::value_message(&value))
        };
        Ok(Query {
            label: flags.user.clone().or(flags.item.clone()).unwrap_or_else(|| "1".into()),
            user: flags.user.unwrap_or_default(),
            item: flags.item.unwrap_or_default(),
            time: self.time("--time", flags.time.as_deref())?,
            context: flags.context.into_iter().map(value).collect(),
            history: flags.history,
            cart: flags.cart,
            group: flags.group.unwrap_or_default(),
        })
    }

    pub fn file(&self, path: &Path, format: &Format) -> anyhow::Result<Vec<Query>> {
        let sheet = read(
            path,
            format,
            &[Field::Query, Field::User, Field::Item, Field::Group, Field::Time, Field::History, Field::Cart],
        )?;
        let kind = |column| sheet.kind_given(column, self.kind(sheet.layout.name(column))).unwrap_or(Kind::Category);
        let mut queries = Vec::with_capacity(sheet.rows);
        sheet.for_each_chunk(|chunk| {
            let cells = Cells::new(&sheet, chunk, &self.zone);
            let (labels, users, items, groups) =
                (cells.ids(Field::Query)?, cells.ids(Field::User)?, cells.ids(Field::Item)?, cells.ids(Field::Group)?);
            let (histories, carts) = (cells.id_lists(Field::History)?, cells.id_lists(Field::Cart)?);
            let times = cells.times(sheet.layout.column(Field::Time))?;
            let context: Vec<_> = sheet
                .layout
                .others()
                .map(|n| Ok::<_, Error>((sheet.layout.name(n), cells.values(n, kind(n))?)))
                .try_collect()?;
            for row in cells.rows() {
                let [label, user, item, group] = [&labels, &users, &items, &groups]
                    .map(|ids| ids.get(row).map(ToString::to_string).unwrap_or_default());
                if label.is_empty() {
                    return Err(Error::invalid(sheet.row_place(chunk, row), "has no query label"));
                }
                let [history, cart] = [&histories, &carts].map(|lists| lists.get(row).cloned().unwrap_or_default());
                let context = context
                    .iter()
                    .filter_map(|(name, values)| Some(((*name).to_owned(), wire::value_message(values.get(row)?))));
                let time = times.get(row).copied().map(wire::timestamp);
                queries.push(Query { label, user, item, group, time, history, cart, context: context.collect() });
            }
            cells.check()
        })?;
        Ok(queries)
    }
}

fn read(path: &Path, format: &Format, fields: &[Field]) -> anyhow::Result<Sheet> {
    let expected = Expected {
        name: &import::file_name(path),
        format: format.message(),
        fields,
        needed: &[Field::Query],
        named: &[],
        keeps_rejects: false,
    };
    Ok(Sheet::read(import::open(path)?.0, &expected, |_| Ok(()))?)
}

/// Each query's rows, by its label.
pub fn truth(path: &Path, format: &Format) -> anyhow::Result<foldhash::HashMap<String, Vec<v1::Truth>>> {
    let sheet = read(path, format, &[Field::Query, Field::Item, Field::Value])?;
    let propensity = sheet.layout.others().find(|&n| sheet.layout.headers[n].eq_ignore_ascii_case("propensity"));
    let (mut truth, utc) = (foldhash::HashMap::<_, Vec<_>>::default(), TimeZone::UTC);
    sheet.for_each_chunk(|chunk| {
        let cells = Cells::new(&sheet, chunk, &utc);
        let (labels, items) = (cells.ids(Field::Query)?, cells.ids(Field::Item)?);
        let (values, chances) = (cells.numbers(sheet.layout.column(Field::Value))?, cells.numbers(propensity)?);
        for row in cells.rows() {
            let label =
                labels.get(row).ok_or_else(|| Error::invalid(sheet.row_place(chunk, row), "has no query label"))?;
            let item = items.get(row).map(ToString::to_string).unwrap_or_default();
            truth.entry(label.to_string()).or_default().push(v1::Truth {
                item,
                value: values.get(row).copied(),
                propensity: chances.get(row).copied(),
            });
        }
        cells.check()
    })?;
    Ok(truth)
}
