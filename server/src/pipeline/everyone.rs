//! Every user's list, a message at a time.

use itertools::Itertools;
use kindred_feature_store::{Error, Index, Result, UserIx};
use kindred_proto::v1::{ExportRecommendationsResponse, RecommendRequest, UserItems};

use super::{Question, Target};
use crate::host::Access;
use crate::limits::list_length;

/// Keeps a message within the 4 MiB that clients accept by default, and memory bounded.
const ITEMS_PER_MESSAGE: usize = 10_240;

/// Gives the messages by number, until there are no more. All come from one snapshot and one version of the model.
pub fn everyone(
    access: &Access,
    request: RecommendRequest,
) -> Result<impl Fn(usize) -> Result<Option<ExportRecommendationsResponse>> + use<>> {
    if !request.user.is_empty() || !request.request_id.is_empty() {
        return Err(Error::invalid("request", "is for every user, so it takes no user and no request_id"));
    }
    let (target, request) = (
        Target::find(access, RecommendRequest::TASK, request.address())?,
        RecommendRequest { dry_run: true, ..request },
    );
    let k = target.route.as_ref().filter(|_| request.k == 0).map_or(request.k, |route| route.arms[0].placement.k);
    let step = ITEMS_PER_MESSAGE.div_ceil(list_length(k)? * (1 + 4 * request.return_attributes.len()));
    Ok(move |page: usize| {
        let users = &target.snapshot.users;
        let ids = (page * step..users.ids.len().min((page + 1) * step))
            .map(UserIx::new)
            .filter(|&user| users.exists(user))
            .map(|user| users.ids.name(user))
            .collect_vec();
        let requests = ids.iter().map(|&id| RecommendRequest { user: id.into(), ..request.clone() }).collect();
        let lists = RecommendRequest::answer_each(requests, 0, |_| Ok(target.clone()))?.into_iter().zip(ids);
        let users_items = lists.map(|(reply, user)| UserItems { user: user.into(), items: reply.items }).collect();
        Ok((page * step < users.ids.len()).then_some(ExportRecommendationsResponse { users: users_items }))
    })
}
