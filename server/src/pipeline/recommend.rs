use std::sync::Arc;

use kindred_feature_store::records::{Reply, Shown, Version};
use kindred_feature_store::{Error, Index, ItemSet, Query, Result, Scored, Time, Token, limits};
use kindred_models::{Retrieval, Task};
use kindred_proto::v1::{Origin, RecommendRequest, RecommendResponse, ReplyInfo, ScoredItem};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use super::request::{Asked, asker, request_id};
use super::{Address, Question, Target, placed};
use crate::limits::list_length;
use crate::metrics::{self, Stage, timed};
use crate::placements::{Assignment, Occasion, Page, Route, Slot, interleave, retention};
use crate::wire::given;

/// A request that has been checked, and awaits its items.
pub(super) struct Listing {
    /// With the model of the arm that it is assigned to.
    pub target: Target,
    pub asked: Asked,
    assignment: Assignment,
    group: String,
    allow_seen: Option<bool>,
    /// What the request rules out: by its filter, by name, and on earlier pages.
    passing: Option<Arc<ItemSet>>,
    excluded: Vec<kindred_feature_store::ItemIx>,
    page: Page,
    k: usize,
    return_attributes: Vec<String>,
    is_logged: bool,
    info: ReplyInfo,
}

impl Listing {
    pub fn new(request: RecommendRequest, target: &Target) -> Result<Self> {
        let (snapshot, mut target, group) = (&target.snapshot, target.clone(), request.group.clone());
        let id = given(request.request_id).unwrap_or_else(request_id);
        limits::check_id("request_id", &id)?;
        let unit = [&request.user, &group].into_iter().find_map(given).unwrap_or(&id);
        let assignment = target.route.as_ref().map_or(Assignment::Outside, |route| route.assign(unit));
        let arm =
            target.route.as_ref().map(|route| &route.arms[if let Assignment::Arm(arm) = assignment { arm } else { 0 }]);
        let k = list_length(arm.filter(|_| request.k == 0).map_or(request.k, |arm| arm.placement.k))?;
        target.served = arm.map_or(target.served.clone(), |arm| arm.lead.clone());

        let asked = Asked::new(snapshot, asker!(request))?;
        let filter = asked.filter(snapshot, &request.filter, &|_| false)?;
        let mut info = ReplyInfo { request_id: id, ..asked.findings(&target, filter.as_ref()) };
        if let Some((route, arm)) = target.route.as_ref().zip(arm) {
            info.placement.clone_from(&arm.placement.name);
            info.experiment = route
                .experiment
                .iter()
                .filter(|_| assignment != Assignment::Outside)
                .map(|experiment| &*experiment.name)
                .collect();
            info.notices.extend_from_slice(&arm.notices);
        }
        Ok(Self {
            passing: filter.map(|filter| target.hosted.filters.passing(&filter)),
            excluded: request.exclude.iter().filter_map(|id| snapshot.items.ids.find(id)).collect(),
            page: Page::parse(&request.page_token, &target.hosted.name)?,
            is_logged: !request.dry_run && request.as_of.is_none(),
            return_attributes: request.return_attributes,
            allow_seen: request.allow_seen,
            target,
            asked,
            assignment,
            group,
            k,
            info,
        })
    }

    fn eligible(&self, model: &kindred_models::Model, allow_seen: Option<bool>) -> ItemSet {
        let mut eligible = model.eligible(&self.target.snapshot, &self.asked.query, self.allow_seen.or(allow_seen));
        self.excluded.iter().chain(&self.page.0).for_each(|&item| eligible.remove(item));
        self.passing.iter().for_each(|passing| eligible.intersect(passing));
        eligible
    }

    fn plain(&self, best: Vec<Scored>) -> Vec<Slot> {
        let origin = if self.target.served.identity.is_none() { Origin::Fallback } else { Origin::Unspecified };
        best.into_iter().map(|scored| Slot::new(scored, origin)).collect()
    }

    pub fn retrieve(&mut self) -> Result<Vec<Slot>> {
        let Target { hosted, snapshot, served, route } = self.target.clone();
        let Some(route) = route else {
            return Ok(self.plain(self.target.scorer()?.retrieve(
                &snapshot,
                &self.asked.query,
                &self.eligible(&served.model, None),
                self.k,
            )?));
        };
        let (mut random, assignment) =
            (Xoshiro256PlusPlus::seed_from_u64(Token::of(&self.info.request_id).0), self.assignment);
        let mut compose = |arm: usize| {
            let arm = &route.arms[arm];
            self.asked.query.values.clone_from(&arm.placement.values);
            let filter = |text: &str| {
                Ok(self.asked.stored_filter(&snapshot, text)?.map(|filter| hosted.filters.passing(&filter)))
            };
            let (query, viewer) = (&self.asked.query, given(&self.asked.user).unwrap_or(&self.group));
            let occasion = Occasion {
                hosted: &hosted,
                snapshot: &snapshot,
                query,
                viewer,
                filter: &filter,
                k: self.k,
                offset: self.page.0.len(),
            };
            occasion.compose(arm, self.eligible(&arm.lead.model, arm.placement.allow_seen), &mut random)
        };
        match assignment {
            Assignment::Outside => compose(0),
            Assignment::Arm(arm) => compose(arm),
            Assignment::Interleaved => {
                let (challenger, baseline) = (compose(1)?, compose(0)?);
                Ok(interleave([baseline, challenger], self.k, &mut random))
            }
        }
    }

    fn log(&self, route: &Route, slots: &[Slot]) -> Result<()> {
        // An experiment's arms all keep their impressions as long as its baseline does.
        let (kept, time, Query { context, history, cart, .. }) =
            (retention(&route.arms[0].placement)?, Time::now(), &self.asked.query);
        let positions = |items: &[kindred_feature_store::ItemIx]| items.iter().map(|item| item.get() as u32).collect();
        let shown = |(slot, position): (&Slot, u32)| Shown {
            item: slot.scored.item.get() as u32,
            position,
            propensity: slot.propensity,
            team: slot.team,
        };
        if kept.0 > 0 {
            self.target.hosted.log.add(
                self.target.snapshot.clone(),
                Reply {
                    id: self.info.request_id.clone(),
                    time,
                    expires: time + kept,
                    writer: self.target.hosted.log.writer,
                    user: given(self.asked.user.clone()),
                    group: given(self.group.clone()),
                    placement: self.info.placement.clone(),
                    experiment: given(self.info.experiment.clone()),
                    arm: if let Assignment::Arm(arm) = self.assignment { arm as u32 } else { 0 },
                    model: self.info.model.clone(),
                    version: Version(self.info.version),
                    context: context.clone(),
                    history: positions(history),
                    cart: positions(cart),
                    items: slots.iter().zip(self.page.0.len() as u32 + 1..).map(shown).collect(),
                },
            );
        }
        Ok(())
    }

    pub fn respond(self, slots: &[Slot]) -> Result<RecommendResponse> {
        let present = self.target.presenter(&self.return_attributes)?;
        let item = |&Slot { scored, origin, propensity, .. }: &Slot| ScoredItem {
            origin: origin.into(),
            propensity,
            ..present(self.target.item_id(scored.item), &scored.item.into(), scored.score)
        };
        let items = slots.iter().map(item).collect();
        drop(present);
        self.target.route.iter().filter(|_| self.is_logged).try_for_each(|route| self.log(route, slots))?;
        metrics::count_list(
            &self.target.hosted.name,
            self.info.fallback(),
            slots.iter().any(|slot| slot.origin == Origin::Fallback),
        );
        // Caps may cut a page short while more items wait.
        let may_go_on = slots.len() == self.k || (self.target.route.is_some() && !slots.is_empty());
        let next =
            may_go_on.then(|| self.page.next(slots.iter().map(|slot| slot.scored.item), &self.target.hosted.name));
        Ok(RecommendResponse { items, info: Some(self.info), next_page_token: next.unwrap_or_default() })
    }
}

impl Question for RecommendRequest {
    const TASK: Task = Task::Ranking;
    type Answer = RecommendResponse;

    fn address(&self) -> Address<'_> {
        Address {
            dataset: &self.dataset,
            model: &self.model,
            version: self.version,
            as_of: self.as_of,
            placement: &self.placement,
        }
    }

    fn answer_from(self, target: &Target) -> Result<RecommendResponse> {
        let mut listing = timed(Stage::Prepare, || Listing::new(self, target))?;
        let slots = timed(Stage::Retrieve, || listing.retrieve())?;
        timed(Stage::Respond, || listing.respond(&slots))
    }

    fn answer_chunk(requests: Vec<Self>, target: &Target, first: usize) -> Result<Vec<RecommendResponse>> {
        let numbered = (first..).zip(requests);
        if target.route.is_some() {
            return numbered
                .map(|(n, request)| request.answer_from(target).map_err(|error| placed(error, n)))
                .collect();
        }
        let listings: Vec<Listing> = numbered
            .map(|(n, request)| Listing::new(request, target).map_err(|error| placed(error, n)))
            .collect::<Result<_>>()?;
        let eligible: Vec<_> = listings.iter().map(|listing| listing.eligible(&target.served.model, None)).collect();
        let wanted: Vec<_> = listings
            .iter()
            .zip(&eligible)
            .map(|(one, eligible)| Retrieval { query: &one.asked.query, eligible, k: one.k })
            .collect();
        let lists = target.scorer()?.retrieve_all(&target.snapshot, &wanted)?;
        let respond = |(n, listing, best): (usize, Listing, _)| {
            let slots = listing.plain(best);
            listing.respond(&slots).map_err(|error: Error| placed(error, n))
        };
        itertools::izip!(first.., listings, lists).map(respond).collect()
    }
}
