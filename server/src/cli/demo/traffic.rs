//! Simulated clients of the marketplace, so that the console has an experiment to show.

use kindred_proto::v1;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::sample::{FREELANCERS, SEED};
use crate::cli::Client;
use crate::samples::marketplace::Marketplace;

const EXPERIMENT: &str = "matches-or-popular";
const VISITS: usize = 600;

pub(super) async fn experiment(client: &Client) -> anyhow::Result<()> {
    let (mut placements, dataset) = (client.placements(), || client.dataset.clone());
    let known = placements.list_experiments(v1::ListExperimentsRequest { dataset: dataset() }).await?;
    if known.get_ref().experiments.iter().any(|experiment| experiment.name == EXPERIMENT) {
        return Ok(());
    }
    let matches = v1::Source { model: "matches".into(), ..Default::default() };
    for (name, sources) in [("popular", vec![]), ("matched", vec![matches])] {
        let placement = Some(v1::Placement { name: name.into(), sources, k: 5, ..Default::default() });
        placements.set_placement(v1::SetPlacementRequest { dataset: dataset(), placement }).await?;
    }
    let challengers = vec!["matched".into()];
    let experiment =
        v1::Experiment { name: EXPERIMENT.into(), placement: "popular".into(), challengers, ..Default::default() };
    placements
        .start_experiment(v1::StartExperimentRequest { dataset: dataset(), experiment: Some(experiment) })
        .await?;

    let (mut market, mut random, mut events) =
        (Marketplace::new(FREELANCERS, SEED), Xoshiro256PlusPlus::seed_from_u64(SEED), Vec::new());
    for visit in 0..VISITS {
        let (job, user) = (market.job(), format!("client-{visit}"));
        let parts = [("work", job.work), ("scope", job.scope), ("budget", job.budget)];
        let context: crate::wire::Fields = parts.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        let request = v1::RecommendRequest {
            dataset: dataset(),
            placement: "popular".into(),
            user: user.clone(),
            context: context.clone(),
            ..Default::default()
        };
        let reply = client.recommendations().recommend(request).await?.into_inner();
        for one in market.freelancers.iter().filter(|one| reply.items.iter().any(|item| item.id == one.id)) {
            if random.random_bool((0.04 * one.suitability(&job)).clamp(0.0, 1.0)) {
                let request_id = reply.info.clone().unwrap_or_default().request_id;
                let (user, item, context) = (user.clone(), one.id.clone(), context.clone());
                events.push(v1::Event {
                    r#type: "messaged".into(),
                    user,
                    item,
                    context,
                    request_id,
                    ..Default::default()
                });
            }
        }
    }
    client.data().record_events(v1::RecordEventsRequest { dataset: dataset(), events }).await?;
    Ok(())
}
