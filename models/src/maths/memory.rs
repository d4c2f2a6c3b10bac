use kindred_feature_store::{Error, Result};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// A model is held about this many times over while it is encoded and stored.
const COPIES: f64 = 4.0;

/// What the process's control group and its ancestors leave it, as under Docker's `--memory` or systemd's `MemoryMax`.
fn room_in_control_group(system: &mut System) -> Option<u64> {
    let pid = sysinfo::get_current_pid().ok()?;
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, ProcessRefreshKind::nothing());
    let limits = system.process(pid)?.cgroup_limits()?;
    // Its figure for free memory counts cached files as used, though they are given up on demand.
    Some(limits.total_memory.saturating_sub(limits.rss))
}

/// Refuses work that would not fit in the memory that is free, given the 4-byte numbers that its model holds and those
/// that it needs besides. `setting` is the one to lower.
pub fn check_memory(model: f64, besides: f64, setting: &str) -> Result<()> {
    // Where the system does not say what is free, the work is tried.
    let Ok(mut system) = System::new() else { return Ok(()) };
    system.refresh_memory();
    let limit = room_in_control_group(&mut system).unwrap_or(u64::MAX);
    let (needed, free) = (4.0 * (COPIES * model + besides), system.available_memory().min(limit) as f64);
    if needed <= free {
        return Ok(());
    }
    let [needed, free] = [needed, free].map(|bytes| bytes / f64::from(1 << 30));
    Err(Error::Precondition(format!(
        "this needs about {needed:.1} GiB of memory, and {free:.1} GiB is free: lower `{setting}`"
    )))
}
