//! Bounds on requests. Those on what is stored are the feature store's.

use kindred_feature_store::{Error, Result};

pub const MESSAGE_BYTES: usize = 64 << 20;
/// The most items in a reply, and in any list of a request.
pub const MOST_ITEMS: usize = 10_000;

pub fn check_count(place: &str, count: usize) -> Result<()> {
    if count > MOST_ITEMS {
        Err(Error::invalid(place, format!("is {count}; the limit is {MOST_ITEMS}")))
    } else {
        Ok(())
    }
}

const DEFAULT_K: usize = 10;

/// The number of items that a request's `k` asks for.
pub fn list_length(k: u32) -> Result<usize> {
    check_count("k", k as usize)?;
    Ok(if k == 0 { DEFAULT_K } else { k as usize })
}
