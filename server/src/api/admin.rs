use std::io::Write;

use kindred_feature_store::{Result, limits};
use kindred_models::registry;
use kindred_proto::v1;
use kindred_proto::v1::admin_service_server::AdminService;
use tonic::{Request, Response, Streaming};

use super::{Api, Replies, Reply, status};

#[tonic::async_trait]
impl AdminService for Api {
    async fn create_key(&self, request: Request<v1::CreateKeyRequest>) -> Reply<v1::CreateKeyResponse> {
        self.unary(request, |access, r| {
            Ok(v1::CreateKeyResponse { secret: access.keys()?.create(r.key.unwrap_or_default())? })
        })
        .await
    }

    async fn list_keys(&self, request: Request<v1::ListKeysRequest>) -> Reply<v1::ListKeysResponse> {
        self.unary(request, |access, _| Ok(v1::ListKeysResponse { keys: access.keys()?.list()? })).await
    }

    async fn delete_key(&self, request: Request<v1::DeleteKeyRequest>) -> Reply<v1::DeleteKeyResponse> {
        self.unary(request, |access, r| access.keys()?.delete(r.name).map(|()| v1::DeleteKeyResponse {})).await
    }

    type BackupStream = Replies<v1::BackupResponse>;

    async fn backup(&self, request: Request<v1::BackupRequest>) -> Reply<Self::BackupStream> {
        let (api, r) = self.open(request);
        api.download(
            |data| v1::BackupResponse { data },
            move |access, out| {
                // Copied whole first, so that a slow client holds no transaction open.
                let (hosted, folder) = (access.dataset(&r.dataset)?, tempfile::tempdir()?);
                let path = folder.path().join("backup");
                hosted.flush_log().ok();
                access.host.workers.aside(|| hosted.dataset.back_up(&path))?;
                Ok(std::io::copy(&mut std::fs::File::open(path)?, out).map(drop)?)
            },
        )
    }

    async fn restore(&self, request: Request<Streaming<v1::RestoreRequest>>) -> Reply<v1::RestoreResponse> {
        let (api, mut messages) = self.open(request);
        let v1::RestoreRequest { dataset, replace, mut data } = messages.message().await?.unwrap_or_default();
        let (name, folder) = (dataset.clone(), tempfile::tempdir()?);
        api.blocking(move |access| access.dataset_if_any(&name)).await?;
        let path = folder.path().join("the file");
        let mut file = std::fs::File::create_new(&path)?;
        loop {
            file.write_all(&data).map_err(|error| status(error.into()))?;
            let Some(message) = messages.message().await? else { break };
            data = message.data;
        }
        let restored = api.blocking(move |access| {
            let (hosted, _kept) = (access.dataset_or_new(&dataset)?, folder);
            hosted.flush_log()?;
            hosted.dataset.restore(&path, replace)?;
            Ok(v1::RestoreResponse { events: hosted.dataset.counts()?.events })
        });
        restored.await.map(Response::new)
    }

    async fn erase(&self, request: Request<v1::EraseRequest>) -> Reply<v1::EraseResponse> {
        self.unary(request, |access, r| -> Result<_> {
            limits::check_batch("users", r.users.len()).and(limits::check_batch("items", r.items.len()))?;
            let hosted = access.dataset(&r.dataset)?;
            hosted.flush_log()?;
            hosted.unpin(&r.items)?;
            let [users, items, events] =
                hosted.dataset.erase(r.users, r.items, registry::scrub)?.map(|count| count as u32);
            Ok(v1::EraseResponse { users, items, events })
        })
        .await
    }
}
