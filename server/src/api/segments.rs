//! Finding, saving and sending segments.

use futures::StreamExt;
use itertools::Itertools;
use kindred_feature_store::filter::Filter;
use kindred_feature_store::records::{Edit, EntityRecord};
use kindred_feature_store::{Error, Index, Place, Result, Side, Snapshot, Time, Value, limits};
use kindred_models::segments::{Clusters, Parts, Segmentation, Topics, Trait, is_segment_name};
use kindred_models::{Progress, Training, labeller};
use kindred_proto::v1;
use kindred_proto::v1::find_segments_request::Method;
use kindred_proto::v1::segment_service_server::SegmentService;
use tonic::{Request, Response};

use super::{Api, Replies, Reply, status};
use crate::host::Hosted;
use crate::{reports, wire};

/// Keeps a message within the 4 MiB that clients accept by default.
const SCORES_PER_MESSAGE: usize = 1 << 18;

fn or(count: u32, default: usize) -> usize {
    if count == 0 { default } else { count as usize }
}

fn find(hosted: &Hosted, method: &Method, seed: u64, training: &Training) -> Result<Segmentation> {
    let served = |name: &str| wire::given(name).map(|name| hosted.model(&training.snapshot, name, 0)).transpose();
    match method {
        Method::Parts(parts) => {
            Parts { model: served(&parts.model)?.as_ref().map(|served| &served.model), count: or(parts.count, 8), seed }
                .find(training)
        }
        Method::Topics(topics) => Topics {
            attribute: wire::given(&*topics.attribute),
            count: or(topics.count, 10),
            language: wire::given(&*topics.language).unwrap_or("en"),
            stop_words: &topics.stop_words,
            seed,
        }
        .find(training),
        Method::Clusters(clusters) => Clusters {
            model: served(&clusters.model)?.as_ref().map(|served| &served.model),
            components: or(clusters.components, 16),
            log: clusters.log,
            standardise: clusters.standardise,
            drop_popular: clusters.drop_popular as usize,
            min_size: (clusters.min_size > 0).then_some(clusters.min_size as usize),
            seed,
        }
        .find(training),
    }
}

fn id(snapshot: &Snapshot, side: Side, index: usize) -> &str {
    match side {
        Side::User => snapshot.users.ids.name(Index::new(index)),
        Side::Item => snapshot.items.ids.name(Index::new(index)),
    }
}

/// The attribute's spelling, if segments can be saved in it without replacing anything else.
fn check_attribute<'a>(snapshot: &'a Snapshot, side: Side, name: &'a str) -> Result<&'a str> {
    limits::check_id("save_as", name)?;
    let name = snapshot.declared.spelling(side.into(), name).unwrap_or(name);
    match snapshot.columns(side.into()).get(name).values(Time::MAX).find(|value| !is_segment_name(&value.to_string())) {
        Some(value) => Err(Error::invalid(
            "save_as",
            format!("{side}s already have `{name}`, with values such as {:?}", value.to_string()),
        )),
        None => Ok(name),
    }
}

fn save(hosted: &Hosted, name: &str, found: &Segmentation) -> Result<String> {
    let (snapshot, side) = (hosted.dataset.snapshot()?, found.side);
    let name = check_attribute(&snapshot, side, name)?;
    let mut values =
        vec![Value::Missing; if side == Side::User { snapshot.users.ids.len() } else { snapshot.items.ids.len() }];
    for member in &found.members {
        member.segment.iter().for_each(|&n| values[member.index] = Value::text(&found.segments[n].name));
    }
    // A user's segment comes from its events, so models that replay the past must not see it there.
    let (time, column) = ((side == Side::User).then(Time::now), snapshot.columns(side.into()).get(name));
    let exists = |n: usize| {
        if side == Side::User { snapshot.users.exists(Index::new(n)) } else { snapshot.items.exists(Index::new(n)) }
    };
    let changed =
        values.into_iter().enumerate().filter(|(n, value)| exists(*n) && column.at(Some(*n), Time::MAX) != value);
    let record = |(n, value)| EntityRecord {
        id: id(&snapshot, side, n).into(),
        time,
        attributes: [(name.into(), value)].into(),
    };
    hosted.dataset.edit_entities(side, Edit::Patch, changed.map(record).collect())?;
    Ok(format!("Saved as the {side} attribute `{name}`."))
}

fn summary(found: &Segmentation, training: &Training, heat_maps: bool) -> v1::FindSegmentsResponse {
    let (items, label) = (&training.snapshot.items.ids, labeller(&training.schema, &training.snapshot));
    let named = |traits: &[Trait<String>]| {
        traits
            .iter()
            .map(|one| v1::Trait { name: one.what.clone(), label: String::new(), share: one.share, lift: one.lift })
            .collect()
    };
    let segments = found.segments.iter().map(|segment| v1::Segment {
        name: segment.name.clone(),
        size: segment.size as u32,
        items: segment
            .items
            .iter()
            .map(|one| v1::Trait {
                name: items.name(one.what).into(),
                label: label(one.what),
                share: one.share,
                lift: one.lift,
            })
            .collect(),
        item_attributes: named(&segment.item_attributes),
        user_attributes: named(&segment.user_attributes),
        words: named(&segment.words),
    });
    let mut message = v1::FindSegmentsResponse {
        segments: segments.collect(),
        columns: found.columns.clone(),
        notes: found.notes.clone(),
        ..Default::default()
    };
    if heat_maps {
        message.member_map = reports::member_map(found);
        message.item_map = reports::item_map(found, |item| format!("{} ({})", label(item), items.name(item)));
    }
    message
}

fn messages(
    hosted: &Hosted,
    request: v1::FindSegmentsRequest,
    progress: Progress,
) -> Result<Vec<v1::FindSegmentsResponse>> {
    let filter = wire::given(&*request.event_filter).map(Filter::parse).transpose().at("event_filter")?;
    let training = Training::new(hosted.dataset.snapshot()?, None, filter, progress)?;
    let (method, save_as) =
        (request.method.unwrap_or(Method::Parts(v1::Parts::default())), wire::given(&*request.save_as));
    let side = if matches!(method, Method::Topics(_)) { Side::Item } else { Side::User };
    save_as.map(|name| check_attribute(&training.snapshot, side, name)).transpose()?;
    let mut found = find(hosted, &method, request.seed.into(), &training)?;
    training.progress.check()?;
    let saved = save_as.map(|name| save(hosted, name, &found)).transpose()?;
    found.notes.extend(saved);
    let mut messages = vec![summary(&found, &training, request.heat_maps)];
    let members = found.members.into_iter().filter(|_| request.members).map(|member| v1::Member {
        id: id(&training.snapshot, side, member.index).into(),
        segment: member.segment.map(|n| found.segments[n].name.clone()).unwrap_or_default(),
        scores: member.scores,
    });
    for page in &members.chunks(SCORES_PER_MESSAGE / (found.columns.len() + 128)) {
        messages.push(v1::FindSegmentsResponse { members: page.collect(), ..Default::default() });
    }
    Ok(messages)
}

#[tonic::async_trait]
impl SegmentService for Api {
    type FindSegmentsStream = Replies<v1::FindSegmentsResponse>;

    async fn find_segments(&self, request: Request<v1::FindSegmentsRequest>) -> Reply<Self::FindSegmentsStream> {
        let ((api, request), progress) = (self.open(request), Progress::default());
        if !request.save_as.is_empty() {
            api.access.grant.require(v1::KeyScope::Write).map_err(status)?;
        }
        let dataset = request.dataset.clone();
        let hosted = api.blocking(move |access| access.dataset(&dataset)).await?;
        let messages = self.host().workers.in_turn(progress.clone(), move || messages(&hosted, request, progress));
        Ok(Response::new(futures::stream::iter(messages.await.map_err(status)?).map(Ok).boxed()))
    }
}
