//! `schema` and `stats`.

use anyhow::{Context, anyhow, bail};
use itertools::Itertools;
use kindred_proto::v1;

use super::{Client, output};

pub const KEYS: &str = "\
Keys:
  event.NAME, user.NAME, item.NAME   a role (context, outcome, ignored), a kind (number, category, list, vector, text,
                                     boolean, time), or both: event.discount=number,outcome
  type.NAME                          a weight, `consumes` or `keeps`, or both: type.viewed=0.5,keeps
  value                              rating, quantity or amount
  group                              request, basket or session
  allow_seen                         true or false
  time_zone                          such as Europe/Paris
  attribute_history                  how long replaced attribute values are kept, such as 90d
  special_date.NAME                  dates or ranges: special_date.fair=2026-05-01,2027-04-30..2027-05-02
  aggregate                          aggregate='item.mean_value[half_life=30d]:work*budget'; reset as aggregate.NAME";

pub async fn schema(
    client: &Client,
    settings: Vec<(String, String)>,
    reset: Vec<String>,
    json: bool,
) -> anyhow::Result<()> {
    let dataset = client.dataset.clone();
    let schema = if settings.is_empty() && reset.is_empty() {
        client.data().get_schema(v1::GetSchemaRequest { dataset, declared_only: false }).await?.into_inner().schema
    } else {
        let mut change = v1::Schema::default();
        for (key, value) in &settings {
            set(&mut change, key, value).with_context(|| format!("--set {key}={value}"))?;
        }
        client
            .data()
            .update_schema(v1::UpdateSchemaRequest { dataset, schema: Some(change), reset })
            .await?
            .into_inner()
            .schema
    };
    output::reply(json, &schema.unwrap_or_default(), describe)
}

fn set(schema: &mut v1::Schema, key: &str, value: &str) -> anyhow::Result<()> {
    let variant = |prefix: &str, word: &str| format!("{prefix}_{}", word.to_uppercase());
    let words = || value.split(',').map(str::trim);
    match key.split_once('.').unwrap_or((key, "")) {
        ("value", "") => schema.set_value(
            v1::ValueMeaning::from_str_name(&variant("VALUE_MEANING", value))
                .context("say rating, quantity or amount")?,
        ),
        ("group", "") => schema.set_group(
            v1::GroupKind::from_str_name(&variant("GROUP_KIND", value)).context("say request, basket or session")?,
        ),
        ("allow_seen", "") => schema.allow_seen = Some(value.parse()?),
        ("time_zone", "") => schema.time_zone = value.into(),
        ("attribute_history", "") => schema.attribute_history = value.into(),
        ("aggregate", "") => schema.aggregates.push(value.into()),
        ("special_date", name) => schema.special_dates.extend(words().map(|dates| {
            let (first, last) = dates.split_once("..").unwrap_or((dates, ""));
            v1::SpecialDate { name: name.into(), first: first.into(), last: last.into() }
        })),
        ("type", name) => {
            let mut meaning = v1::EventType { name: name.into(), ..Default::default() };
            for word in words() {
                match word {
                    "consumes" | "keeps" => meaning.consumes = Some(word == "consumes"),
                    _ => {
                        meaning.weight = Some(word.parse().map_err(|_| anyhow!("say a weight, `consumes` or `keeps`"))?)
                    }
                }
            }
            schema.event_types.push(meaning);
        }
        (scope, name) => {
            let scope =
                v1::Scope::from_str_name(&variant("SCOPE", scope)).context("`kindred schema --help` lists the keys")?;
            let mut field = v1::Field { scope: scope.into(), name: name.into(), ..Default::default() };
            for word in words() {
                match (v1::Kind::from_str_name(&variant("KIND", word)), v1::Role::from_str_name(&variant("ROLE", word)))
                {
                    (Some(kind), _) => field.set_kind(kind),
                    (_, Some(role)) => field.set_role(role),
                    _ => bail!("{word:?} is not a role or a kind; `kindred schema --help` lists them"),
                }
            }
            schema.fields.push(field);
        }
    }
    Ok(())
}

fn describe(schema: &v1::Schema) -> String {
    let or_none = |word: String| if word.is_empty() { "none".into() } else { word };
    let seen = format!("{} ({:.1}% of choices are repeats)", schema.allow_seen(), 100.0 * schema.repeat_rate);
    let general = [
        ["value".into(), or_none(output::word(schema.value().as_str_name()))],
        ["group".into(), or_none(output::word(schema.group().as_str_name()))],
        ["allow_seen".into(), seen],
        [
            "time_zone".into(),
            if schema.timed { schema.time_zone.clone() } else { "none: order stands in for time".into() },
        ],
    ];
    let retention =
        (!schema.attribute_history.is_empty()).then(|| ["attribute_history".into(), schema.attribute_history.clone()]);
    let fields = schema.fields.iter().map(|field| {
        let [scope, kind, role] =
            [field.scope().as_str_name(), field.kind().as_str_name(), field.role().as_str_name()].map(output::word);
        [format!("{scope}.{}", field.name), format!("{kind}, {role}")]
    });
    let types = schema.event_types.iter();
    let types = types.map(|t| {
        [format!("type.{}", t.name), format!("{}, {}", t.weight(), if t.consumes() { "consumes" } else { "keeps" })]
    });
    let dates = schema
        .special_dates
        .iter()
        .map(|date| [format!("special_date.{}", date.name), [&date.first, &date.last].iter().dedup().join("..")]);
    let aggregates = schema.aggregates.iter().map(|name| ["aggregate".into(), name.clone()]);
    output::table(
        ["Key", "Value"],
        general.into_iter().chain(retention).chain(types).chain(fields).chain(dates).chain(aggregates),
    )
}

pub async fn stats(client: &Client, json: bool) -> anyhow::Result<()> {
    output::reply(
        json,
        client.data().get_stats(v1::GetStatsRequest { dataset: client.dataset.clone() }).await?.get_ref(),
        |stats| {
            let counts = [
                ("events", stats.events),
                ("users", stats.users),
                ("items", stats.items),
                ("groups", stats.groups),
                ("models", stats.models),
            ];
            let times = [("first event", stats.first_event), ("last event", stats.last_event)]
                .into_iter()
                .filter(|(_, time)| time.is_some());
            let rows = counts
                .map(|(name, count)| [name.into(), count.to_string()])
                .into_iter()
                .chain(times.map(|(name, time)| [name.into(), output::time(time)]));
            output::table(["Dataset", &client.dataset], rows)
        },
    )
}
