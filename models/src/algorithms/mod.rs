mod auto;
mod popular;
mod random;
mod ranker;
mod value;

pub(crate) use auto::Auto;
pub(crate) use popular::Popular;
pub(crate) use random::Random;
pub(crate) use ranker::Ranker;
pub(crate) use value::Value;
