//! `similar` and `vectors`.

use clap::{Args, ValueEnum};
use kindred_proto::v1;

use super::{Client, output};

#[derive(Clone, Copy, ValueEnum)]
pub enum Things {
    Items,
    Users,
    Features,
}

impl From<Things> for v1::ThingKind {
    fn from(things: Things) -> Self {
        match things {
            Things::Items => Self::Item,
            Things::Users => Self::User,
            Things::Features => Self::Feature,
        }
    }
}

#[derive(Args)]
pub struct Similar {
    /// item:ID, user:ID or feature:NAME
    #[arg(required = true, value_parser = thing)]
    pub like: Vec<v1::Thing>,
    /// Taken away from the others
    #[arg(long, value_name = "THING", value_parser = thing)]
    pub unlike: Vec<v1::Thing>,
    /// What to find [default: the kind of the first]
    #[arg(long)]
    pub find: Option<Things>,
    /// The model [default: the only one that ranks]
    #[arg(long)]
    pub model: Option<String>,
    /// How many to find
    #[arg(short, default_value_t = 10)]
    pub k: u32,
    /// A SQL condition on items, or the start of features' names
    #[arg(long)]
    pub filter: Option<String>,
}

fn thing(text: &str) -> Result<v1::Thing, &'static str> {
    let parsed = text.split_once(':').and_then(|(kind, id)| {
        Some((v1::ThingKind::from_str_name(&format!("THING_KIND_{}", kind.to_uppercase()))?, id))
    });
    parsed
        .map(|(kind, id)| v1::Thing { kind: kind.into(), id: id.into() })
        .ok_or("write it as item:ID, user:ID or feature:NAME")
}

pub async fn similar(
    client: &Client,
    Similar { like, unlike, find, model, k, filter }: Similar,
    json: bool,
) -> anyhow::Result<()> {
    let (model, filter, find) = (
        model.unwrap_or_default(),
        filter.unwrap_or_default(),
        find.map_or(0, |kind| v1::ThingKind::from(kind).into()),
    );
    let request = v1::FindSimilarRequest { dataset: client.dataset.clone(), model, like, unlike, find, k, filter };
    let reply = client.recommendations().find_similar(request).await?.into_inner();
    if json {
        return output::print(format_args!("{:#}", crate::messages::to_json(&reply)?));
    }
    let mut csv = output::csv();
    csv.write_record(["rank", "id", "score"])?;
    for (found, rank) in reply.found.iter().zip(1u32..) {
        csv.write_record([&*rank.to_string(), &output::inert(&found.id), &found.score.to_string()])?;
    }
    Ok(csv.flush()?)
}

pub async fn export(client: &Client, model: Option<String>, kind: v1::ThingKind, json: bool) -> anyhow::Result<()> {
    let request = v1::ExportVectorsRequest {
        dataset: client.dataset.clone(),
        model: model.unwrap_or_default(),
        kind: kind.into(),
    };
    let mut pages = client.recommendations().export_vectors(request).await?.into_inner();
    let (mut csv, mut has_header) = (output::csv(), false);
    while let Some(page) = pages.message().await? {
        for vector in page.vectors {
            if json {
                output::print(crate::messages::to_json(&vector)?)?;
                continue;
            }
            if !std::mem::replace(&mut has_header, true) {
                csv.write_record(
                    std::iter::once("id".into()).chain((0..vector.values.len()).map(|n| format!("v{n}"))),
                )?;
            }
            csv.write_record(
                std::iter::once(output::inert(&vector.id).into_owned()).chain(vector.values.iter().map(f32::to_string)),
            )?;
        }
    }
    Ok(csv.flush()?)
}
