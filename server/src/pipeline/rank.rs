use foldhash::HashSet;
use itertools::Itertools;
use kindred_feature_store::schema::Scope;
use kindred_feature_store::{Candidate, ItemIx, Record, Result, limits};
use kindred_models::Task;
use kindred_proto::v1::{ExcludedItem, Exclusion, RankRequest, RankResponse};

use super::request::{Asked, address, asker, conformed};
use super::{Question, Target};
use crate::limits::check_count;

/// One of the caller's candidates.
pub(super) struct Offered {
    id: String,
    item: Option<ItemIx>,
    attributes: Record,
}

impl Offered {
    pub fn candidate(&self) -> Candidate<'_> {
        Candidate { item: self.item, attributes: Some(&self.attributes).filter(|a| !a.is_empty()), hide_history: false }
    }
}

/// Also returns the candidates of the reply's items.
pub(super) fn rank(request: RankRequest, target: &Target) -> Result<(RankResponse, Asked, Vec<Offered>)> {
    let snapshot = &target.snapshot;
    check_count("the number of candidates", request.candidates.len())?;
    let requested: HashSet<String> = request.exclude.into_iter().chain(request.cart.iter().cloned()).collect();
    let asked = Asked::new(snapshot, asker!(request))?;
    let offered = request.candidates.into_iter().enumerate().map(|(n, candidate)| {
        let checked = limits::check_id("id", &candidate.id)
            .and_then(|()| conformed(snapshot, Scope::Item, "attributes", candidate.attributes));
        let attributes = checked.map_err(|error| error.within(format_args!("candidates[{n}]")))?;
        Ok(Offered { item: snapshot.items.ids.find(&candidate.id), id: candidate.id, attributes })
    });
    let offered: Vec<Offered> = offered.collect::<Result<_>>()?;
    let filter =
        asked.filter(snapshot, &request.filter, &|name| offered.iter().any(|one| one.attributes.contains_key(name)))?;
    let unseen =
        (request.allow_seen == Some(false)).then(|| target.served.model.eligible(snapshot, &asked.query, Some(false)));

    let mut ids = HashSet::with_capacity_and_hasher(offered.len(), Default::default());
    let reasons = offered.iter().map(|one| match one.item {
        _ if !ids.insert(one.id.as_str()) => Some(Exclusion::Duplicate),
        _ if requested.contains(&one.id) => Some(Exclusion::Requested),
        Some(item) if !snapshot.items.exists(item) || snapshot.items.is_hidden(item, snapshot.now()) => {
            Some(Exclusion::Deleted)
        }
        Some(item) if unseen.as_ref().is_some_and(|unseen| !unseen.contains(item)) => Some(Exclusion::Seen),
        _ => filter.as_ref().filter(|filter| !filter.passes(&one.id, &one.candidate())).map(|_| Exclusion::Filter),
    });
    let reasons = reasons.collect_vec();
    let exclude = |one: Offered, reason: Exclusion| ExcludedItem { id: one.id, reason: reason.into() };
    let (mut excluded, kept): (Vec<_>, Vec<_>) =
        offered.into_iter().zip(reasons).partition_map(|(one, reason)| match reason {
            Some(reason) => itertools::Either::Left(exclude(one, reason)),
            None => itertools::Either::Right(one),
        });

    let scores = target.scorer()?.score(snapshot, &asked.query, &kept.iter().map(Offered::candidate).collect_vec())?;
    let mut ranked = kept.into_iter().zip(scores).sorted_by(|a, b| b.1.total_cmp(&a.1)).collect_vec();
    let k = if request.k == 0 { ranked.len() } else { ranked.len().min(request.k as usize) };
    excluded.extend(ranked.drain(k..).map(|(one, _)| exclude(one, Exclusion::BeyondK)));
    let present = target.presenter(&request.return_attributes)?;
    let items = ranked.iter().map(|(one, score)| present(&one.id, &one.candidate(), *score)).collect();
    let response = RankResponse { items, info: Some(asked.info(target, filter.as_ref())), excluded };
    Ok((response, asked, ranked.into_iter().map(|(one, _)| one).collect()))
}

impl Question for RankRequest {
    const TASK: Task = Task::Ranking;
    type Answer = RankResponse;

    address!();

    fn answer_from(self, target: &Target) -> Result<RankResponse> {
        Ok(rank(self, target)?.0)
    }
}
