//! The algorithms that learn from the data alone. Those that build on other models are in `stacking`.

mod als;
mod complements;
mod content;
mod ctr;
mod ease;
mod item2vec;
mod knn;
mod latent;
mod nmf;
mod outcomes;
mod popular;
mod random;
mod repeat;
mod segment;
mod session_knn;
mod svd;
mod value;

pub(crate) use als::Als;
pub use als::GivenFactors;
pub(crate) use complements::Complements;
pub(crate) use content::Content;
pub(crate) use ctr::Ctr;
pub(crate) use ease::Ease;
pub(crate) use item2vec::Item2Vec;
pub(crate) use knn::Knn;
pub(crate) use latent::{Fm, Hybrid};
pub(crate) use nmf::Nmf;
pub(crate) use outcomes::{Outcomes, VALUE_SUFFIX};
pub(crate) use popular::Popular;
pub(crate) use random::Random;
pub(crate) use repeat::Repeat;
pub(crate) use segment::Segment;
pub(crate) use session_knn::SessionKnn;
pub(crate) use svd::Svd;
pub(crate) use value::Value;

use crate::entry::Entry;

pub(crate) static ALL: &[Entry] = &[
    Entry::of::<Outcomes>(),
    Entry::of::<Value>(),
    Entry::of::<Als>(),
    Entry::of::<Nmf>(),
    Entry::of::<Svd>(),
    Entry::of::<Ease>(),
    Entry::of::<Knn>(),
    Entry::of::<Hybrid>(),
    Entry::of::<Fm>(),
    Entry::of::<Repeat>(),
    Entry::of::<Complements>(),
    Entry::of::<SessionKnn>(),
    Entry::of::<Item2Vec>(),
    Entry::of::<Content>(),
    Entry::of::<Ctr>(),
    Entry::of::<Segment>(),
    Entry::of::<Popular>(),
    Entry::of::<Random>(),
];
