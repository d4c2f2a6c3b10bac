//! A first look at a dataset: when its events happened, what they are, and which fields are filled.

use kindred_feature_store::schema::Scope;
use kindred_feature_store::{Duration, Index, Snapshot, Time};
use kindred_proto::v1::{CheckDataResponse, Period};

use crate::wire;

const PERIODS: i64 = 120;

fn activity(snapshot: &Snapshot) -> Option<Vec<Period>> {
    let times = || snapshot.history.iter().map(|(_, event)| event.time);
    let (first, last) = times().fold((Time::MAX, Time::MIN), |(first, last), time| (first.min(time), last.max(time)));
    if first > last || !snapshot.history.is_timed() {
        return None;
    }
    let shortest = (last - first).0 / (PERIODS - 1) + 1;
    let week = 7 * Duration::DAY.0;
    let round = [Duration::MINUTE.0, Duration::HOUR.0, Duration::DAY.0].into_iter().find(|step| *step >= shortest);
    let step = round.unwrap_or((shortest / week + 1) * week);
    let start = first.0.div_euclid(step.min(Duration::DAY.0)) * step.min(Duration::DAY.0);
    let mut counts = vec![0; ((last.0 - start) / step + 1) as usize];
    times().for_each(|time| counts[((time.0 - start) / step) as usize] += 1);
    let period = |(n, events)| Period { start: Some(wire::timestamp(Time(start + n * step))), events };
    Some((0..).zip(counts).map(period).collect())
}

/// How many events have each type, after those that have none, and how many have each context.
fn kinds(snapshot: &Snapshot) -> [Vec<u64>; 2] {
    let (mut of_types, mut of_contexts) = (vec![0; snapshot.types.len() + 1], Vec::new());
    snapshot.history.iter().for_each(|(_, event)| {
        of_types[event.kind.map_or(0, |kind| kind.get() + 1)] += 1;
        if let Some(row) = event.row(Scope::Event) {
            if row >= of_contexts.len() {
                of_contexts.resize(row + 1, 0);
            }
            of_contexts[row] += 1;
        }
    });
    [of_types, of_contexts]
}

pub fn health(snapshot: &Snapshot) -> CheckDataResponse {
    let ([of_types, of_contexts], activity) = rayon::join(|| kinds(snapshot), || activity(snapshot));
    let names = std::iter::once("").chain(snapshot.types.iter().map(|(_, name)| name));
    let mut reply = CheckDataResponse {
        activity: activity.unwrap_or_default(),
        event_types: names.map(String::from).zip(of_types).filter(|(_, count)| *count > 0).collect(),
        ..CheckDataResponse::default()
    };
    let wholes = [snapshot.history.len(), snapshot.users.count(), snapshot.items.count()];
    for (scope, whole) in [Scope::Event, Scope::User, Scope::Item].into_iter().zip(wholes) {
        for (name, column) in snapshot.columns(scope).iter() {
            let is_filled = |(row, _): &(usize, &u64)| !column.at(Some(*row), Time::MAX).is_missing();
            let filled = match scope {
                Scope::Event => of_contexts.iter().enumerate().filter(is_filled).map(|(_, events)| events).sum(),
                _ => column.values(snapshot.present()).count() as u64,
            };
            reply.coverage.insert(format!("{scope}.{name}"), filled as f64 / whole.max(1) as f64);
        }
    }
    reply
}
