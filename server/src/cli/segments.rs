//! `segments`, `topics`, `clusters` and `bundles`.

use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, Subcommand};
use itertools::Itertools;
use kindred_proto::v1;
use kindred_proto::v1::find_segments_request::Method;

use super::{Client, output};

/// The traits of one kind that a table shows.
const SHOWN: usize = 5;

#[derive(Subcommand)]
pub enum Command {
    /// Divide users into segments by what they choose
    #[command(after_help = "Example: kindred segments --count 6 --save-as segment --heat-maps maps")]
    Segments {
        /// How many [default: 8]
        #[arg(long)]
        count: Option<u32>,
        /// Use the parts of this nmf model
        #[arg(long, conflicts_with = "count")]
        model: Option<String>,
        #[command(flatten)]
        common: Common,
    },
    /// Find the topics of items' text
    #[command(after_help = "Example: kindred topics --attribute description --stop-words acme,ltd --save-as topic")]
    Topics {
        /// How many [default: 10]
        #[arg(long)]
        count: Option<u32>,
        /// The item attribute to read [default: the one with the most text]
        #[arg(long)]
        attribute: Option<String>,
        /// Whose stop words to leave out, or none [default: en]
        #[arg(long, value_name = "CODE")]
        language: Option<String>,
        /// Further words to leave out
        #[arg(long, value_name = "WORD,...", value_delimiter = ',')]
        stop_words: Vec<String>,
        #[command(flatten)]
        common: Common,
    },
    /// Find dense clusters of users, which may leave some users out
    Clusters {
        /// Use this model's item vectors [default: fit item2vec]
        #[arg(long)]
        model: Option<String>,
        /// The components of the mixture over items [default: 16]
        #[arg(long)]
        components: Option<u32>,
        /// Take the log of users' probabilities
        #[arg(long)]
        log: bool,
        /// Then standardise them
        #[arg(long, alias = "standardize")]
        standardise: bool,
        /// Leave out the most popular items
        #[arg(long, value_name = "COUNT", default_value_t = 0)]
        drop_popular: u32,
        /// The fewest users in a cluster [default: 2% of them, or fewer if that finds none]
        #[arg(long, value_name = "USERS")]
        min_size: Option<u32>,
        #[command(flatten)]
        common: Common,
    },
    /// List the items that are worth offering together, from a complements model
    Bundles {
        /// The model [default: the only one that ranks]
        #[arg(long)]
        model: Option<String>,
        /// Only bundles with this item
        #[arg(long)]
        item: Option<String>,
        /// A SQL condition that every item must pass
        #[arg(long, value_name = "EXPRESSION")]
        filter: Option<String>,
        /// How many to list
        #[arg(short, default_value_t = 10)]
        k: u32,
    },
}

#[derive(Args)]
pub struct Common {
    /// Store each member's segment in this attribute
    #[arg(long, value_name = "ATTRIBUTE")]
    save_as: Option<String>,
    /// Write every member with its scores, as CSV
    #[arg(long, value_name = "FILE")]
    members: Option<PathBuf>,
    /// Write the heat maps members.svg and items.svg here
    #[arg(long, value_name = "DIR")]
    heat_maps: Option<PathBuf>,
    /// The events that count, such as "type = 'purchase'"
    #[arg(long, value_name = "EXPRESSION")]
    event_filter: Option<String>,
    #[arg(long, default_value_t = 0)]
    seed: u32,
}

pub async fn run(client: &Client, command: Command, json: bool) -> anyhow::Result<()> {
    let (text, number) = (Option::<String>::unwrap_or_default, Option::<u32>::unwrap_or_default);
    let (method, common) = match command {
        Command::Segments { count, model, common } => {
            (Method::Parts(v1::Parts { model: text(model), count: number(count) }), common)
        }
        Command::Topics { count, attribute, language, stop_words, common } => (
            Method::Topics(v1::Topics {
                attribute: text(attribute),
                count: number(count),
                language: text(language),
                stop_words,
            }),
            common,
        ),
        Command::Clusters { model, components, log, standardise, drop_popular, min_size, common } => {
            let (model, components, min_size) = (text(model), number(components), number(min_size));
            (Method::Clusters(v1::Clusters { model, components, log, standardise, drop_popular, min_size }), common)
        }
        Command::Bundles { model, item, filter, k } => {
            let (dataset, model, item, filter) = (client.dataset.clone(), text(model), text(item), text(filter));
            let request = v1::ListBundlesRequest { dataset, model, item, filter, k, return_attributes: Vec::new() };
            return output::reply(
                json,
                client.recommendations().list_bundles(request).await?.get_ref(),
                describe_bundles,
            );
        }
    };
    let request = v1::FindSegmentsRequest {
        dataset: client.dataset.clone(),
        method: Some(method),
        save_as: text(common.save_as),
        members: common.members.is_some(),
        heat_maps: common.heat_maps.is_some(),
        event_filter: text(common.event_filter),
        seed: common.seed,
    };
    let spinner = output::spinner("looking");
    let mut messages = client.segments().find_segments(request).await?.into_inner();
    let mut summary = messages.message().await?.unwrap_or_default();
    drop(spinner);
    if let Some(folder) = &common.heat_maps {
        for (name, map) in [("members.svg", &mut summary.member_map), ("items.svg", &mut summary.item_map)] {
            let written =
                std::fs::create_dir_all(folder).and_then(|()| std::fs::write(folder.join(name), std::mem::take(map)));
            written.with_context(|| format!("cannot write {}", folder.join(name).display()))?;
        }
    }
    if let Some(path) = &common.members {
        let mut csv = csv::Writer::from_path(path).with_context(|| format!("cannot write {}", path.display()))?;
        csv.write_record(["id", "segment"].into_iter().chain(summary.columns.iter().map(String::as_str)))?;
        while let Some(page) = messages.message().await? {
            for member in page.members {
                let scores = member.scores.iter().map(|score| format!("{score:.4}"));
                csv.write_record([output::inert(&member.id).into_owned(), member.segment].into_iter().chain(scores))?;
            }
        }
        csv.flush()?;
    }
    output::reply(json, &summary, describe)
}

fn describe(summary: &v1::FindSegmentsResponse) -> String {
    let row = |segment: &v1::Segment| {
        let lifted = |traits: &[v1::Trait]| {
            traits.iter().take(SHOWN).map(|one| format!("{} ({:.1}x)", one.name, one.lift)).join(", ")
        };
        let items = segment
            .items
            .iter()
            .take(SHOWN)
            .map(|item| format!("{} {}", item.name, item.label).trim().to_owned())
            .join(", ");
        let words = segment.words.iter().map(|word| &word.name).join(", ");
        let lines = [
            ("words", words),
            ("items", items),
            ("kinds", lifted(&segment.item_attributes)),
            ("users", lifted(&segment.user_attributes)),
        ];
        let mut heading = Some([segment.name.clone(), segment.size.to_string()]);
        lines.into_iter().filter(|(_, text)| !text.is_empty()).map(move |(kind, text)| {
            let [name, size] = heading.take().unwrap_or_default();
            [name, size, kind.into(), text]
        })
    };
    let table = output::table(["Name", "Size", "", "What sets it apart"], summary.segments.iter().flat_map(row));
    [table].iter().filter(|_| !summary.segments.is_empty()).chain(&summary.notes).join("\n")
}

fn describe_bundles(reply: &v1::ListBundlesResponse) -> String {
    let rows = reply.bundles.iter().map(|bundle| {
        let items = bundle
            .items
            .iter()
            .zip(&bundle.labels)
            .map(|(item, label)| format!("{} {label}", item.id).trim().to_owned())
            .join(" + ");
        [items, bundle.baskets.to_string(), bundle.households.to_string(), format!("{:.0}x", bundle.lift)]
    });
    output::table(["Items", "Baskets", "Households", "Lift"], rows)
}
