//! A page token holds the items of all the earlier pages, so any server can go on from it, whatever has changed since.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use kindred_feature_store::{Error, Index, ItemIx, Result, Token};

/// Paging ends after this many items.
const DEEPEST: usize = 10_000;

/// The items of the earlier pages.
#[derive(Default)]
pub struct Page(pub Vec<ItemIx>);

fn checksum(dataset: &str, items: impl Iterator<Item = u32>) -> u32 {
    items.fold(Token::of(dataset), |sum, item| sum.with(Token(item.into()))).0 as u32
}

impl Page {
    pub fn parse(token: &str, dataset: &str) -> Result<Self> {
        if token.is_empty() {
            return Ok(Self::default());
        }
        let bytes = Some(token)
            .filter(|token| token.len() <= 6 * (DEEPEST + 1))
            .and_then(|token| URL_SAFE_NO_PAD.decode(token).ok())
            .unwrap_or_default();
        let words: Vec<u32> = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        match words.split_last() {
            Some((sum, items)) if *sum == checksum(dataset, items.iter().copied()) => {
                Ok(Self(items.iter().map(|&item| ItemIx::new(item as usize)).collect()))
            }
            _ => Err(Error::invalid("page_token", "is not one that this dataset gave")),
        }
    }

    /// The token for what follows `items`. Empty at the deepest page.
    pub fn next(&self, items: impl Iterator<Item = ItemIx>, dataset: &str) -> String {
        let mut words: Vec<u32> = self.0.iter().copied().chain(items).map(|item| item.get() as u32).collect();
        if words.len() >= DEEPEST {
            return String::new();
        }
        words.push(checksum(dataset, words.iter().copied()));
        URL_SAFE_NO_PAD.encode(words.into_iter().flat_map(u32::to_le_bytes).collect::<Vec<_>>())
    }
}
