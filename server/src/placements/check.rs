//! Refusing a placement or an experiment that could not work, before any request meets it.

use std::sync::Arc;

use itertools::Itertools;
use kindred_feature_store::filter::Filter;
use kindred_feature_store::schema::Scope;
use kindred_feature_store::{Error, Kind, Place, Query, Result, Snapshot};
use kindred_proto::v1::boost::By;
use kindred_proto::v1::{Experiment, Placement};

use super::{Arm, retention};
use crate::host::{Configuration, Hosted, check_name};
use crate::limits::list_length;
use crate::wire::given;

const ENTRIES: usize = 100;
const CHALLENGERS: usize = 9;

fn require(holds: bool, place: &str, cause: &str) -> Result<()> {
    holds.ok_or_else(|| Error::invalid(place, cause))
}

pub fn check_placement(hosted: &Hosted, snapshot: &Arc<Snapshot>, placement: &Arc<Placement>) -> Result<()> {
    let (Placement { sources, fallbacks, values, .. }, policy) =
        (&**placement, placement.policy.clone().unwrap_or_default());
    check_name("name", &placement.name)?;
    list_length(placement.k)?;
    retention(placement)?;
    let lengths = [
        sources.len(),
        fallbacks.len(),
        values.len(),
        policy.boosts.len(),
        policy.pins.len(),
        policy.caps.len(),
        policy.alike_by.len(),
    ];
    require(lengths.iter().all(|length| *length <= ENTRIES), "placement", "has a list of more than 100 entries")?;
    let filter = |place: &str, text: &str| {
        given(text)
            .map(|text| Filter::parse(text)?.for_items(snapshot, &Query::default(), None, &|_| false))
            .transpose()
            .at(place)
            .map(drop)
    };
    let attribute = |place: &str, name: &str| {
        let kind =
            snapshot.declared.spelling(Scope::Item, name).and_then(|name| snapshot.declared.kind(Scope::Item, name));
        kind.ok_or_else(|| Error::invalid(place, format!("items have no attribute {name:?}")))
    };
    let amount =
        |place: &str, amount: f32| require(amount.abs() <= 1e9, place, "must be a number between -1e9 and 1e9");
    filter("filter", &placement.filter)?;
    for source in sources {
        filter("sources.filter", &source.filter)?;
        require(source.weight.is_none_or(|weight| weight > 0.0 && weight <= 1e9), "sources.weight", "must be above 0")?;
    }
    for boost in &policy.boosts {
        amount("policy.boosts.amount", boost.amount)?;
        match &boost.by {
            Some(By::Condition(text)) if !text.is_empty() => filter("policy.boosts.condition", text)?,
            Some(By::Attribute(name)) => {
                require(
                    matches!(attribute("policy.boosts.attribute", name)?, Kind::Number | Kind::Boolean),
                    "policy.boosts.attribute",
                    "must be a number",
                )?;
            }
            _ => return Err(Error::invalid("policy.boosts", "give an attribute or a condition")),
        }
    }
    for pin in &policy.pins {
        require(pin.position > 0, "policy.pins.position", "counts from 1")?;
        require(
            snapshot.items.ids.find(&pin.item).is_some(),
            "policy.pins.item",
            &format!("there is no item {:?}", pin.item),
        )?;
    }
    let are_distinct =
        policy.pins.iter().map(|pin| pin.position).all_unique() && policy.pins.iter().map(|pin| &pin.item).all_unique();
    require(are_distinct, "policy.pins", "two have the same item or position")?;
    for cap in &policy.caps {
        attribute("policy.caps.attribute", &cap.attribute)?;
        require(cap.most > 0, "policy.caps.most", "must be at least 1")?;
    }
    policy.alike_by.iter().try_for_each(|name| attribute("policy.alike_by", name).map(drop))?;
    amount("policy.diversity", policy.diversity)?;
    amount("policy.unexpectedness", policy.unexpectedness)?;
    amount("policy.fatigue.penalty", policy.fatigue.unwrap_or_default().penalty)?;
    let exploration = policy.exploration.unwrap_or_default();
    require((0.0..=1.0).contains(&exploration.share), "policy.exploration.share", "must be from 0 to 1")?;
    given(&exploration.category).map(|name| attribute("policy.exploration.category", name)).transpose()?;

    let arm = Arm::load(hosted, snapshot, placement)?;
    require(arm.notices.is_empty(), "sources", &arm.notices.join(" "))?;
    let outcomes = arm
        .sources
        .iter()
        .filter_map(|(_, served)| served.model.scorer())
        .flat_map(|scorer| scorer.outcomes())
        .collect_vec();
    values.iter().try_for_each(|(name, value)| {
        require(
            outcomes.contains(&name),
            "values",
            &format!("{name:?} is not one of the sources' outcomes: {}", outcomes.iter().join(", ")),
        )?;
        amount("values", *value)
    })
}

pub fn check_experiment(experiment: &Experiment, configuration: &Configuration) -> Result<()> {
    check_name("name", &experiment.name)?;
    let most = if experiment.interleave { 1 } else { CHALLENGERS };
    require(
        (1..=most).contains(&experiment.challengers.len()),
        "challengers",
        &format!("give at least 1 and at most {most}"),
    )?;
    require(
        experiment.share.is_none_or(|share| share > 0.0 && share <= 1.0),
        "share",
        "must be above 0 and at most 1",
    )?;
    experiment.challengers.iter().try_for_each(|name| configuration.placement(name).map(drop))?;
    require(
        retention(configuration.placement(&experiment.placement)?)?.0 > 0,
        "placement",
        "logs no impressions, so there would be no results",
    )?;
    match (configuration.experiments.get(&experiment.name), configuration.running_on(&experiment.placement)) {
        (Some(_), _) => Err(Error::Precondition(format!("name: there has been an experiment {:?}", experiment.name))),
        (_, Some(other)) => Err(Error::Precondition(format!("placement: stop its experiment {:?} first", other.name))),
        _ => Ok(()),
    }
}
