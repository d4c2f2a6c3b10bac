//! `kindred demo`: generated data, a real server, and the calls that a backend would make.

mod sample;
mod traffic;

use std::io::Cursor;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Context;
use jiff::civil::Weekday;
use jiff::tz::TimeZone;
use kindred_feature_store::{Storage, Time};
use kindred_proto::v1;
use kindred_proto::v1::explain_request::Request;
pub use sample::Sample;

use crate::cli::output::{number, print, table};
use crate::cli::{Client, Credentials, answers, import, training};
use crate::host::{Host, Lifetime};
use crate::samples::marketplace;
use crate::samples::rentals::Rentals;
use crate::serve::{Server, Settings};
use crate::wire;

const MARKETPLACE: &str = "demo-marketplace";
const RENTALS: &str = "demo-rentals";

/// Keeps its datasets in `folder`, or else in a temporary one. With a `console`, it serves there until it is stopped.
pub(crate) async fn run(folder: Option<PathBuf>, console: Option<SocketAddr>) -> anyhow::Result<()> {
    let temporary = tempfile::tempdir()?;
    let host = Host::new(Storage::Folder(folder.clone().unwrap_or_else(|| temporary.path().into())), Lifetime::Server)?;
    let has_keys = tokio::task::block_in_place(|| host.keys()?.are_required())?;
    anyhow::ensure!(!has_keys, "this data folder needs API keys: give the demo another with --data");
    let server = Server::bind(host, Settings::plain(console.unwrap_or(([127, 0, 0, 1], 0).into()))).await?;
    let address = server.address()?.to_string();
    let client = async |dataset| Client::remote(&address, dataset, &Credentials::default()).await;
    print(format_args!(
        "Started a server on {address}. Everything below goes over gRPC, and all the data is synthetic."
    ))?;
    let (finished, stop) = tokio::sync::oneshot::channel::<()>();
    let server = tokio::spawn(server.run(async { _ = stop.await }));
    let toured = async {
        tour_marketplace(&client(MARKETPLACE).await?).await?;
        tour_rentals(&client(RENTALS).await?).await
    };
    let toured = tokio::select! {
        toured = toured => toured,
        _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("the demo was interrupted")),
    };
    if toured.is_ok() && console.is_some() {
        traffic::experiment(&client(MARKETPLACE).await?).await?;
        let stop = crate::cli::stop_signal()?;
        print(format_args!("\nThe console is at http://{address}/ until you press Ctrl-C."))?;
        stop.await;
    }
    drop(finished);
    server.await??;
    toured?;
    let (keep, folder) = match &folder {
        Some(folder) => (String::new(), folder.display().to_string()),
        None => ("  kindred demo --data playground\n".into(), "playground".into()),
    };
    print(format_args!(
        "\nTo carry on with this data:\n{keep}  \
         kindred recommend --data {folder} --dataset {MARKETPLACE} --context work=writing --context budget=high\n  \
         kindred serve --data {folder}\n\n\
         With your own:\n  \
         kindred import events events.csv\n  \
         kindred train my-model\n  \
         kindred evaluate --model my-model"
    ))
}

/// Imports the files, unless an earlier demo has, and trains.
async fn prepare(client: &Client, model: &str, sample: Sample) -> anyhow::Result<()> {
    let stats = async || {
        client
            .data()
            .get_stats(v1::GetStatsRequest { dataset: client.dataset.clone() })
            .await
            .map(|stats| stats.into_inner().events)
    };
    if stats().await.unwrap_or(0) == 0 {
        for (table, csv) in sample.files() {
            let (options, length) = (
                v1::ImportOptions { table: table.into(), file_name: "generated".into(), ..Default::default() },
                csv.len() as u64,
            );
            import::send(client, options, (Box::new(Cursor::new(csv)), length)).await?;
        }
    }
    let trained = training::train(client, model.into(), v1::Recipe::default(), v1::Promotion::Unspecified).await?;
    let seconds = trained.figures.get("seconds").copied().unwrap_or_default();
    print(format_args!("Imported {} events, and trained `{model}` with no settings in {seconds:.1} s.", stats().await?))
}

async fn evaluate(client: &Client, model: &str) -> anyhow::Result<()> {
    let request = v1::EvaluateRequest { dataset: client.dataset.clone(), model: model.into(), ..Default::default() };
    print(format_args!(
        "\nHow good is it?\n{}",
        crate::cli::evaluate::describe(client.evaluations().evaluate(request).await?.get_ref())
    ))
}

async fn explain(client: &Client, title: &str, request: Request) -> anyhow::Result<()> {
    let reply = client
        .recommendations()
        .explain(v1::ExplainRequest { dataset: client.dataset.clone(), request: Some(request) })
        .await?;
    print(format_args!(
        "\n{title}\n{}",
        answers::explanation(reply.get_ref().explanations.first().context("nothing was explained")?)
    ))
}

async fn tour_marketplace(client: &Client) -> anyhow::Result<()> {
    print(
        "\n== A freelancer marketplace ==\nEach job was shown to some freelancers, of whom a few were messaged, and one was hired and rated.",
    )?;
    prepare(client, "matches", Sample::Marketplace).await?;

    let job = [("work", "photography"), ("scope", "medium"), ("budget", "medium")];
    let context: wire::Fields = job.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
    let request = v1::RecommendRequest {
        dataset: client.dataset.clone(),
        context: context.clone(),
        k: 5,
        return_attributes: vec!["*".into()],
        ..Default::default()
    };
    let ranked = client.recommendations().recommend(request.clone()).await?.into_inner().items;
    let rows = ranked.iter().zip(1..).map(|(item, rank): (_, u32)| {
        let attribute = |name| {
            item.attributes.get(name).cloned().and_then(|value| wire::json(value).ok()).unwrap_or_default().to_string()
        };
        [
            rank.to_string(),
            item.id.clone(),
            number(item.score.into()),
            attribute("experience_years"),
            attribute("hourly_rate"),
        ]
    });
    print(format_args!(
        "\nWho should do a medium-scope, medium-budget photography job?\n{}",
        table(["Rank", "Freelancer", "Score", "Years", "Rate"], rows)
    ))?;

    let best = ranked.first().context("nobody was recommended")?.id.clone();
    let features =
        v1::GetFeaturesRequest { dataset: client.dataset.clone(), item: best.clone(), context, ..Default::default() };
    let features = client.data().get_features(features).await?.into_inner();
    let rows = marketplace::WORKS.map(|work| {
        let [rate, rating] =
            ["rate[type=hired]", "mean_value"].map(|stem| features.item.get(&format!("{stem}:work={work}")).copied());
        let kept = if work == job[0].1 { "kept for this job" } else { "" };
        [
            format!("work={work}"),
            rate.map(number).unwrap_or_default(),
            rating.map_or("never rated".into(), number),
            kept.into(),
        ]
    });
    print(format_args!(
        "\nSome of {best}'s {} features:\n{}",
        features.item.len(),
        table(["", "rate[type=hired]", "mean_value", ""], rows)
    ))?;
    explain(client, &format!("Why {best} is first:"), Request::Recommend(request)).await?;
    evaluate(client, "matches").await
}

async fn tour_rentals(client: &Client) -> anyhow::Result<()> {
    print("\n== A rental platform ==\nEach flat has had a price for every night.")?;
    let (rentals, today) = (Rentals::new(sample::FLATS, sample::SEED), Time::now().local(&TimeZone::UTC).date());
    prepare(client, "prices", Sample::Rentals).await?;

    let flat = &rentals.listings[0];
    let described: wire::Fields =
        [("district".into(), flat.district.into()), ("bedrooms".into(), flat.bedrooms.into())].into();
    let ask = |weekday, is_new: bool| -> anyhow::Result<_> {
        let night = today.nth_weekday(1, weekday)?;
        let time = Time::from_local(night.into(), &TimeZone::UTC).map(wire::timestamp);
        let (user, user_attributes) =
            if is_new { (String::new(), described.clone()) } else { (flat.id.clone(), wire::Fields::new()) };
        Ok((
            night,
            v1::PredictRequest { dataset: client.dataset.clone(), user, user_attributes, time, ..Default::default() },
        ))
    };
    let mut rows = Vec::new();
    for (weekday, is_new) in [(Weekday::Tuesday, false), (Weekday::Saturday, false), (Weekday::Saturday, true)] {
        let (night, request) = ask(weekday, is_new)?;
        let price = client.recommendations().predict(request).await?.into_inner();
        let listing = if is_new { "a new flat like it".into() } else { flat.id.clone() };
        rows.push([
            listing,
            night.strftime("%A %-d %B").to_string(),
            format!("{:.0}", price.value),
            format!("{:.0} to {:.0}", price.low, price.high),
        ]);
    }
    let title = format!("What should {} ({} bedrooms, {}) cost?", flat.id, flat.bedrooms, flat.district);
    print(format_args!("\n{title}\n{}", table(["Listing", "Night", "Price", "80% interval"], rows)))?;
    explain(client, "Why the new flat costs that on Saturday:", Request::Predict(ask(Weekday::Saturday, true)?.1))
        .await?;
    evaluate(client, "prices").await
}
