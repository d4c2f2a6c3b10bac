//! Data with strong, plain tastes, on which any working model beats the baseline.

use kindred_feature_store::{Duration, Event, Index, Kind, Result, Side, Snapshot, Time, Value};
use rand::RngExt;

use crate::Task;
use crate::seed::random;

const USERS: usize = 500;
const GENRES: usize = 10;
const ITEMS: usize = 400;
const BASKETS: usize = 8;

/// Each user shops weekly, mostly within one genre, which is an attribute of items. A value depends on its user and its item.
pub(super) fn generated(task: Task) -> Result<Snapshot> {
    let (mut random, mut events) = (random(0, 0), Vec::new());
    for basket in 0..USERS * BASKETS {
        let (user, time) = (
            basket % USERS,
            Time(1_600_000_000 * Duration::SECOND.0) + Duration::DAY.times(7.0 * basket as f64 / USERS as f64),
        );
        for _ in 0..3 {
            let genre = if random.random_bool(0.8) { user % GENRES } else { random.random_range(0..GENRES) };
            let item = GENRES * (random.random::<f64>().powi(2) * (ITEMS / GENRES) as f64) as usize + genre;
            let value =
                if task == Task::Value { (2 + item % 2 + 2 * usize::from(user % 3 == 0)) as f64 } else { f64::NAN };
            let (user, item, group) = (Some(Index::new(user)), Some(Index::new(item)), Some(Index::new(basket)));
            events.push(Event { time, value, kind: None, user, item, group, context: None });
        }
    }
    let genres = |count| (0..count).map(|n| Value::text(&format!("genre-{}", n % GENRES))).collect();
    let described =
        Snapshot::default().with_events(&events).with_attribute(Side::Item, "tags", Kind::Category, genres(ITEMS))?;
    described.with_attribute(Side::User, "segment", Kind::Category, genres(USERS))
}
