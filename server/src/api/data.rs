use std::sync::Arc;

use kindred_feature_store::records::EventSelector;
use kindred_feature_store::{Error, Result, Side, Snapshot, Time};
use kindred_proto::v1;
use kindred_proto::v1::data_service_server::DataService;
use kindred_proto::v1::merge_guest_request::Guest;
use tonic::{Request, Streaming};

use super::entities::{self, Page};
use super::{Api, Replies, Reply, schema};
use crate::host::Access;
use crate::{export, pipeline, wire};

/// A dataset's users and items, and the time at which to read their attributes.
fn catalog(access: &Access, dataset: &str, as_of: Option<prost_types::Timestamp>) -> Result<(Arc<Snapshot>, Time)> {
    let catalog = access.dataset(dataset)?.dataset.catalog()?;
    let time = wire::time("as_of", as_of)?.unwrap_or_else(|| catalog.present());
    Ok((catalog, time))
}

#[tonic::async_trait]
impl DataService for Api {
    async fn record_events(&self, request: Request<v1::RecordEventsRequest>) -> Reply<v1::RecordEventsResponse> {
        self.unary(request, |access, r| {
            let (events, hosted) = (entities::events(r.events)?, access.dataset_or_new(&r.dataset)?);
            let recorded = hosted.dataset.record_events(events)?;
            crate::metrics::count_events(&hosted.name, recorded.stored as u64);
            let (stored, duplicates) = (recorded.stored as u32, recorded.duplicates as u32);
            Ok(v1::RecordEventsResponse { stored, duplicates, conflicts: recorded.conflicts })
        })
        .await
    }

    async fn upsert_events(&self, request: Request<v1::UpsertEventsRequest>) -> Reply<v1::UpsertEventsResponse> {
        self.unary(request, |access, r| {
            let (events, edit) = (entities::events(r.events)?, entities::edit_of(r.patch));
            Ok(v1::UpsertEventsResponse {
                stored: access.dataset_or_new(&r.dataset)?.dataset.rewrite_events(events, edit)?.stored as u32,
            })
        })
        .await
    }

    async fn get_event(&self, request: Request<v1::GetEventRequest>) -> Reply<v1::GetEventResponse> {
        self.unary(request, |access, r| {
            let selector = EventSelector { id: Some(r.id.clone()), ..EventSelector::default() };
            let found = access.dataset(&r.dataset)?.dataset.events(&selector, 0, 1)?.pop();
            let (_, event) = found.ok_or_else(|| Error::NotFound(format!("id: there is no event {:?}", r.id)))?;
            Ok(v1::GetEventResponse { event: Some(entities::event_message(event)) })
        })
        .await
    }

    async fn list_events(&self, request: Request<v1::ListEventsRequest>) -> Reply<v1::ListEventsResponse> {
        self.unary(request, |access, r| {
            let (page, selector) =
                (Page::new(r.page_size, &r.page_token)?, entities::selector(r.selector.unwrap_or_default()));
            let found = access.dataset(&r.dataset)?.dataset.events(&selector, page.from, page.size + 1)?;
            let (events, next_page_token) =
                page.fill(found.into_iter().map(|(index, event)| (index, entities::event_message(event))));
            Ok(v1::ListEventsResponse { events, next_page_token })
        })
        .await
    }

    async fn delete_events(&self, request: Request<v1::DeleteEventsRequest>) -> Reply<v1::DeleteEventsResponse> {
        self.unary(request, |access, r| {
            let selectors: Vec<_> = r.selectors.into_iter().map(entities::selector).collect();
            Ok(v1::DeleteEventsResponse {
                deleted: access.dataset(&r.dataset)?.dataset.delete_events(selectors)? as u32,
            })
        })
        .await
    }

    async fn merge_guest(&self, request: Request<v1::MergeGuestRequest>) -> Reply<v1::MergeGuestResponse> {
        self.unary(request, |access, r| {
            let guest = match r.guest {
                Some(Guest::GuestUser(user)) => EventSelector { user: Some(user), ..EventSelector::default() },
                Some(Guest::GuestGroup(group)) => EventSelector { group: Some(group), ..EventSelector::default() },
                None => EventSelector::default(),
            };
            Ok(v1::MergeGuestResponse {
                events: access.dataset(&r.dataset)?.dataset.merge_events(guest, r.user)? as u32,
            })
        })
        .await
    }

    async fn upsert_users(&self, request: Request<v1::UpsertUsersRequest>) -> Reply<v1::UpsertUsersResponse> {
        self.unary(request, |access, r| {
            Ok(v1::UpsertUsersResponse { changed: entities::upsert(access, &r.dataset, Side::User, r.users, r.patch)? })
        })
        .await
    }

    async fn get_user(&self, request: Request<v1::GetUserRequest>) -> Reply<v1::GetUserResponse> {
        self.unary(request, |access, r| {
            let (catalog, time) = catalog(access, &r.dataset, r.as_of)?;
            Ok(v1::GetUserResponse { user: Some(entities::get(&catalog.users, Side::User, &r.id, time)?) })
        })
        .await
    }

    async fn list_users(&self, request: Request<v1::ListUsersRequest>) -> Reply<v1::ListUsersResponse> {
        self.unary(request, |access, r| {
            let (catalog, time) = catalog(access, &r.dataset, None)?;
            let (users, next_page_token) = entities::list(&catalog.users, Page::new(r.page_size, &r.page_token)?, time);
            Ok(v1::ListUsersResponse { users, next_page_token })
        })
        .await
    }

    async fn delete_users(&self, request: Request<v1::DeleteUsersRequest>) -> Reply<v1::DeleteUsersResponse> {
        self.unary(request, |access, r| {
            Ok(v1::DeleteUsersResponse { deleted: entities::delete(access, &r.dataset, Side::User, r.ids)? })
        })
        .await
    }

    async fn upsert_items(&self, request: Request<v1::UpsertItemsRequest>) -> Reply<v1::UpsertItemsResponse> {
        self.unary(request, |access, r| {
            Ok(v1::UpsertItemsResponse { changed: entities::upsert(access, &r.dataset, Side::Item, r.items, r.patch)? })
        })
        .await
    }

    async fn get_item(&self, request: Request<v1::GetItemRequest>) -> Reply<v1::GetItemResponse> {
        self.unary(request, |access, r| {
            let (catalog, time) = catalog(access, &r.dataset, r.as_of)?;
            Ok(v1::GetItemResponse { item: Some(entities::get(&catalog.items, Side::Item, &r.id, time)?) })
        })
        .await
    }

    async fn list_items(&self, request: Request<v1::ListItemsRequest>) -> Reply<v1::ListItemsResponse> {
        self.unary(request, |access, r| {
            let (catalog, time) = catalog(access, &r.dataset, None)?;
            let (items, next_page_token) = entities::list(&catalog.items, Page::new(r.page_size, &r.page_token)?, time);
            Ok(v1::ListItemsResponse { items, next_page_token })
        })
        .await
    }

    async fn delete_items(&self, request: Request<v1::DeleteItemsRequest>) -> Reply<v1::DeleteItemsResponse> {
        self.unary(request, |access, r| {
            Ok(v1::DeleteItemsResponse { deleted: entities::delete(access, &r.dataset, Side::Item, r.ids)? })
        })
        .await
    }

    type ImportStream = Replies<v1::ImportResponse>;

    async fn import(&self, request: Request<Streaming<v1::ImportRequest>>) -> Reply<Self::ImportStream> {
        let (api, messages) = self.open(request);
        api.import_file(messages).await
    }

    type ExportStream = Replies<v1::ExportResponse>;

    async fn export(&self, request: Request<v1::ExportRequest>) -> Reply<Self::ExportStream> {
        let (api, r) = self.open(request);
        api.download(
            |data| v1::ExportResponse { data },
            move |access, out| export::export(&access.dataset(&r.dataset)?.dataset, &r, out),
        )
    }

    async fn get_schema(&self, request: Request<v1::GetSchemaRequest>) -> Reply<v1::GetSchemaResponse> {
        self.unary(request, |access, r| {
            let dataset = &access.dataset(&r.dataset)?.dataset;
            let snapshot = match r.declared_only {
                true => Arc::new(Snapshot::declaring(dataset.declared()?)),
                false => dataset.snapshot()?,
            };
            Ok(v1::GetSchemaResponse { schema: Some(schema::describe(&snapshot)) })
        })
        .await
    }

    async fn update_schema(&self, request: Request<v1::UpdateSchemaRequest>) -> Reply<v1::UpdateSchemaResponse> {
        self.unary(request, |access, r| {
            let dataset = &access.dataset_or_new(&r.dataset)?.dataset;
            dataset.declare(move |declared| schema::update(declared, &r.reset, r.schema.unwrap_or_default()))?;
            Ok(v1::UpdateSchemaResponse { schema: Some(schema::describe(&*dataset.snapshot()?)) })
        })
        .await
    }

    async fn get_stats(&self, request: Request<v1::GetStatsRequest>) -> Reply<v1::GetStatsResponse> {
        self.unary(request, |access, r| {
            let dataset = &access.dataset(&r.dataset)?.dataset;
            let counts = dataset.counts()?;
            Ok(v1::GetStatsResponse {
                events: counts.events,
                users: counts.users,
                items: counts.items,
                groups: counts.groups,
                models: dataset.catalog()?.serving.len() as u64,
                sequence: counts.sequence,
                first_event: counts.first_event.map(wire::timestamp),
                last_event: counts.last_event.map(wire::timestamp),
            })
        })
        .await
    }

    async fn list_datasets(&self, request: Request<v1::ListDatasetsRequest>) -> Reply<v1::ListDatasetsResponse> {
        self.unary(request, |access, _| Ok(v1::ListDatasetsResponse { datasets: access.names()? })).await
    }

    async fn get_features(&self, request: Request<v1::GetFeaturesRequest>) -> Reply<v1::GetFeaturesResponse> {
        self.unary(request, pipeline::features).await
    }
}
