//! Every user's list, a message at a time.

use std::sync::Arc;

use kindred_feature_store::{Error, Index, Result, Snapshot, UserIx};
use kindred_proto::v1::{ExportRecommendationsResponse, RecommendRequest, UserItems};

use super::batch::Answers;
use super::{Address, Question, Target};
use crate::host::Access;
use crate::limits::list_length;

/// The lists of one message. Even with the longest ids of users, it is within the 4 MiB that clients accept by default.
const LIST_BYTES: usize = 256 << 10;

fn user_ids(snapshot: Arc<Snapshot>) -> impl Iterator<Item = String> {
    let all = (0..snapshot.users.ids.len()).map(UserIx::new);
    all.filter_map(move |user| {
        Some(user).filter(|&user| snapshot.users.exists(user)).map(|user| snapshot.users.ids.name(user).into())
    })
}

/// All the messages come from one snapshot and one version of the model.
pub fn everyone(
    access: &Access,
    request: RecommendRequest,
) -> Result<impl Iterator<Item = Result<ExportRecommendationsResponse>> + use<>> {
    if !request.user.is_empty() || !request.request_id.is_empty() {
        return Err(Error::invalid("request", "is for every user, so it takes no user and no request_id"));
    }
    let target = Target::find(access, RecommendRequest::TASK, request.address())?;
    list_length(request.k)?;
    let requests =
        user_ids(target.snapshot.clone()).map(move |user| RecommendRequest { user, dry_run: true, ..request.clone() });
    let mut users = user_ids(target.snapshot.clone());
    let lists = Answers::new(requests, 0, move |_: Address<'_>| Ok(target.clone()), LIST_BYTES);
    Ok(lists.map(move |replies| {
        let lists = replies?.into_iter().zip(&mut users).map(|(reply, user)| UserItems { user, items: reply.items });
        Ok(ExportRecommendationsResponse { users: lists.collect() })
    }))
}
