use kindred_feature_store::{Error, Result};

/// A model is held about this many times over while it is encoded and stored.
const COPIES: f64 = 4.0;

/// Refuses work that would not fit in the memory that is free, given the 4-byte numbers that its model holds and those
/// that it needs besides. `setting` is the one to lower.
pub fn check_memory(model: f64, besides: f64, setting: &str) -> Result<()> {
    // Where the system does not say what is free, the work is tried.
    let Ok(mut system) = sysinfo::System::new() else { return Ok(()) };
    system.refresh_memory();
    let limit = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory.saturating_sub(limits.rss));
    let (needed, free) = (4.0 * (COPIES * model + besides), system.available_memory().min(limit) as f64);
    if needed <= free {
        return Ok(());
    }
    let [needed, free] = [needed, free].map(|bytes| bytes / f64::from(1 << 30));
    Err(Error::Precondition(format!(
        "this needs about {needed:.1} GiB of memory, and {free:.1} GiB is free: lower `{setting}`"
    )))
}
