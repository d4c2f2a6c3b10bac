use kindred_feature_store::{Error, Result};
use kindred_proto::v1::{Bundle, ListBundlesRequest, ListBundlesResponse};

use super::similar::trained;
use crate::host::Access;
use crate::limits::list_length;

pub fn bundles(access: &Access, request: ListBundlesRequest) -> Result<ListBundlesResponse> {
    let (target, k) = (trained(access, &request.dataset, &request.model)?, list_length(request.k)?);
    let all =
        target.scorer()?.bundles().ok_or_else(|| Error::Precondition("model: only complements has bundles".into()))?;
    let find = |id| target.snapshot.items.find(id).ok_or_else(|| Error::NotFound(format!("there is no item {id:?}")));
    let (wanted, allowed) =
        (crate::wire::given(&*request.item).map(find).transpose()?, target.passing(&request.filter)?);
    let (present, label) = (
        target.presenter(&request.return_attributes)?,
        kindred_models::labeller(&target.served.model.schema, &target.snapshot),
    );
    let fitting = all.iter().filter(|bundle| {
        wanted.is_none_or(|item| bundle.items.contains(&item))
            && bundle.items.iter().all(|&item| allowed.contains(item))
    });
    let message = |bundle: &kindred_models::Bundle| Bundle {
        items: bundle.items.iter().map(|&item| present(target.item_id(item), &item.into(), 0.0)).collect(),
        labels: bundle.items.iter().map(|&item| label(item)).collect(),
        baskets: bundle.baskets,
        households: bundle.households,
        lift: bundle.lift,
    };
    Ok(ListBundlesResponse { bundles: fitting.take(k).map(message).collect() })
}
