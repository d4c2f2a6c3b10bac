use kindred_feature_store::Token;
use rand::SeedableRng;

/// A generator whose output is the same on every platform.
pub(crate) type Random = rand::rngs::Xoshiro256PlusPlus;

/// A generator of its own for each piece of work, so that results do not depend on which thread does it.
pub(crate) fn random(seed: u64, stream: usize) -> Random {
    Random::seed_from_u64(Token(seed).with(Token(stream as u64)).0)
}
