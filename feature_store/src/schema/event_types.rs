//! What each event type means, where the user has not said.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use crate::{Index, Snapshot, TypeIx};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct EventType {
    /// Zero for an impression, negative for a dislike.
    pub weight: f32,
    /// Whether the item counts as seen afterwards.
    pub consumes: bool,
}

impl Default for EventType {
    fn default() -> Self {
        Self::weighing(1.0)
    }
}

/// Words that have the same meaning in any business, by weight. The first match wins.
const KNOWN_WORDS: [(f32, &str); 5] = [
    (-1.0, "dislike disliked downvote downvoted down hide hid hidden block blocked skip skipped reject rejected not"),
    (0.0, "impression impressions shown show displayed display served exposed exposure"),
    (4.0, "purchase purchased buy bought order ordered transaction hire hired book booked booking rate rated rating"),
    (2.0, "like liked cart addtocart wishlist save saved favorite favourite message messaged contact contacted"),
    (1.0, "view viewed pageview click clicked open opened visit visited play played watch watched read"),
];

impl EventType {
    fn weighing(weight: f32) -> Self {
        Self { weight, consumes: weight != 0.0 }
    }

    fn known_weight(name: &str) -> Option<f32> {
        let name = name.to_lowercase();
        let has = |known: &str| name.split(|c: char| !c.is_alphanumeric()).any(|word| word == known);
        KNOWN_WORDS.iter().find(|(_, words)| words.split(' ').any(has)).map(|(weight, _)| *weight)
    }

    /// The meaning of a type that has no history to judge it by.
    pub fn named(name: &str) -> Self {
        Self::weighing(Self::known_weight(name).unwrap_or(1.0))
    }
}

/// A type is weighed by its name if that is a known word, and otherwise by its rarity: what happens less often is
/// further down the funnel.
pub(super) fn infer(snapshot: &Snapshot) -> BTreeMap<String, EventType> {
    let mut counts = snapshot.history.of_types().to_vec();
    counts.resize(snapshot.types.len(), 0);
    let commonest = (0..counts.len()).max_by_key(|&kind| counts[kind]).map(TypeIx::new);
    let mut types = BTreeMap::new();
    for (kind, name) in snapshot.types.iter() {
        let weight = EventType::known_weight(name).unwrap_or_else(|| match commonest {
            Some(commonest) if commonest == kind && precedes_the_rest(snapshot, kind) => 0.0,
            Some(commonest) if counts[kind.get()] > 0 => {
                (counts[commonest.get()] as f32 / counts[kind.get()] as f32).sqrt().round().clamp(1.0, 4.0)
            }
            _ => 1.0,
        });
        types.insert(name.to_owned(), EventType::weighing(weight));
    }
    for (name, set) in &snapshot.declared.event_types {
        let meaning = types.entry(name.clone()).or_insert_with(|| EventType::named(name));
        *meaning = set.weight.map_or(*meaning, EventType::weighing);
        if meaning.weight > 0.0 {
            meaning.consumes = set.consumes.unwrap_or(true);
        }
    }
    types
}

/// Whether `kind` behaves as an impression: most groups lead on to another type, nearly always for an item that has
/// `kind` in the same group.
fn precedes_the_rest(snapshot: &Snapshot, kind: TypeIx) -> bool {
    let mut pairs = HashMap::default();
    for (_, event) in snapshot.history.iter().take(200_000) {
        if let (Some(group), Some(item)) = (event.group, event.item) {
            let (has_kind, has_other) = pairs.entry((group, item)).or_insert((false, false));
            *(if event.kind == Some(kind) { has_kind } else { has_other }) = true;
        }
    }
    let groups: HashSet<_> = pairs.keys().map(|(group, _)| group).collect();
    let others: Vec<_> = pairs.iter().filter(|(_, (_, has_other))| *has_other).collect();
    let led_on: HashSet<_> = others.iter().map(|((group, _), _)| group).collect();
    let preceded = others.iter().filter(|(_, (has_kind, _))| *has_kind).count();
    2 * led_on.len() > groups.len() && 20 * preceded >= 19 * others.len() && pairs.len() >= 2 * others.len()
}
