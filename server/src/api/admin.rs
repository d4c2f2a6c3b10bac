use kindred_feature_store::{Error, Result, Spool, limits};
use kindred_proto::v1;
use kindred_proto::v1::admin_service_server::AdminService;
use tonic::{Request, Response, Streaming};

use super::{Api, Replies, Reply, status};
use crate::host::SCRUB;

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
                let hosted = access.dataset(&r.dataset)?;
                hosted.flush_log().ok();
                let mut backup = access.host.workers.aside(|| hosted.dataset.back_up())?;
                Ok(std::io::copy(&mut backup, out).map(drop)?)
            },
        )
    }

    async fn restore(&self, request: Request<Streaming<v1::RestoreRequest>>) -> Reply<v1::RestoreResponse> {
        let (api, mut messages) = self.open(request);
        let v1::RestoreRequest { dataset, replace, mut data } = messages.message().await?.unwrap_or_default();
        let name = dataset.clone();
        api.blocking(move |access| access.location(&name)).await?;
        let mut spool = Spool::new().map_err(status)?;
        loop {
            spool.append(&data).map_err(status)?;
            let Some(message) = messages.message().await? else { break };
            data = message.data;
        }
        let restored = api.blocking(move |access| {
            let backup = spool.finish()?;
            let restored = access.dataset_or_new(&dataset).and_then(|hosted| {
                hosted.flush_log()?;
                hosted.dataset.restore(backup.clone(), replace)
            });
            match restored {
                Err(Error::Damaged(_)) if replace => access.location(&dataset)?.restore_over_damage(&backup),
                Err(Error::Damaged(cause)) => {
                    Err(Error::Damaged(format!("{cause}; to restore over it, say to replace it")))
                }
                other => other,
            }?;
            let hosted = access.dataset(&dataset)?;
            hosted.dataset.catch_up()?;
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
            let [users, items, events] = hosted.dataset.erase(r.users, r.items, SCRUB)?.map(|count| count as u32);
            Ok(v1::EraseResponse { users, items, events })
        })
        .await
    }
}
