//! `similar` and `vectors`.

use kindred_proto::v1;

use super::arguments::Similar;
use super::{Client, output};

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
        return output::print(format_args!("{:#}", crate::api::to_json(&reply)?));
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
                output::print(crate::api::to_json(&vector)?)?;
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
