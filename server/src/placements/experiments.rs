//! Who gets which arm, and how two arms' lists are mixed.

use kindred_feature_store::{ItemSet, Token};
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;

use super::{Route, Slot};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Assignment {
    /// There is no experiment, or the user takes no part in it.
    Outside,
    Arm(usize),
    Interleaved,
}

impl Route {
    /// Depends only on the experiment's name and on `unit`, so every server agrees, and experiments are independent.
    pub fn assign(&self, unit: &str) -> Assignment {
        let Some(experiment) = &self.experiment else { return Assignment::Outside };
        let lot = (Token::of(&experiment.name).with(Token::of(unit)).0 >> 11) as f64
            / (1u64 << 53) as f64
            / experiment.share.unwrap_or(1.0);
        match lot {
            1.0.. => Assignment::Outside,
            _ if experiment.interleave => Assignment::Interleaved,
            _ => Assignment::Arm((lot * self.arms.len() as f64) as usize),
        }
    }
}

/// Team draft (Radlinski et al., 2008): in each round, a coin says which arm picks its best remaining item first. An
/// item that both would pick belongs to neither, since it says nothing about them.
pub fn interleave(lists: [Vec<Slot>; 2], k: usize, random: &mut Xoshiro256PlusPlus) -> Vec<Slot> {
    let (mut mixed, mut taken, mut picks) = (Vec::new(), ItemSet::default(), [0, 0]);
    let mut lists = lists.map(|list| list.into_iter().peekable());
    while mixed.len() < k {
        let heads = lists.each_mut().map(|list| {
            while list.next_if(|slot| taken.contains(slot.scored.item)).is_some() {}
            list.peek().copied()
        });
        let slot = match heads {
            [None, None] => break,
            [Some(a), Some(b)] if a.scored.item != b.scored.item => {
                let is_even = picks[0] == picks[1];
                let team = usize::from(if is_even { random.random() } else { picks[1] < picks[0] });
                picks[team] += 1;
                Slot {
                    team: Some(team as u32),
                    propensity: [a, b][team].propensity * if is_even { 0.5 } else { 1.0 },
                    ..[a, b][team]
                }
            }
            [Some(slot), _] | [_, Some(slot)] => slot,
        };
        taken.insert(slot.scored.item);
        mixed.push(slot);
    }
    mixed
}
