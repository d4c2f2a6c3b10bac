use std::sync::Arc;

use kindred_feature_store::records::{Edit, EntityRecord, EventRecord};
use kindred_feature_store::{Dataset, Duration, ItemIx, Query, Record, Side, Snapshot, Time, Value};
use kindred_models::registry::{self, Entry};
use kindred_models::{Model, Progress, Report, Scorer, Serving, StoredModel, Training};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

pub const GENRES: usize = 4;
pub const ITEMS: usize = 80;
pub const USERS: usize = 200;

pub struct Planted {
    pub dataset: Dataset,
    _folder: tempfile::TempDir,
}

pub fn record(name: &str, value: Value) -> Record {
    [(name.into(), value)].into()
}

pub fn noise(n: usize) -> usize {
    kindred_feature_store::Token::of(&n.to_string()).0 as usize
}

pub fn genre(n: usize) -> Value {
    Value::text(&format!("genre-{}", n % GENRES))
}

pub fn event(user: &str, item: &str, value: Option<f64>) -> EventRecord {
    EventRecord { user: Some(user.into()), item: Some(item.into()), value, ..EventRecord::default() }
}

impl Planted {
    pub fn of(events: impl IntoIterator<Item = EventRecord>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let dataset =
            Dataset::open(kindred_feature_store::Location::File(folder.path().join("planted.sqlite"))).unwrap();
        let timed = |(event, n): (EventRecord, i64)| EventRecord {
            time: event.time.or(Some(Time(1_700_000_000_000_000) + Duration(n * Duration::MINUTE.0))),
            ..event
        };
        dataset.record_events(events.into_iter().zip(0..).map(timed).collect()).unwrap();
        Self { dataset, _folder: folder }
    }

    /// User `uN` and item `iN` have genre `N % GENRES`, and users nearly always choose their own. An event's context
    /// names the genre that was chosen, and its value is ten times that genre's number, plus ten.
    pub fn genres() -> Self {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
        let planted = Self::of((0..2_400).map(|_| {
            let user = random.random_range(0..USERS);
            let chosen = if random.random_bool(0.95) { user % GENRES } else { random.random_range(0..GENRES) };
            let item = GENRES * random.random_range(0..ITEMS / GENRES) + chosen;
            let value = Some(10.0 * (chosen + 1) as f64);
            EventRecord {
                context: record("mood", genre(chosen)),
                ..event(&format!("u{user}"), &format!("i{item}"), value)
            }
        }));
        (0..USERS).for_each(|n| planted.describe(Side::User, &format!("u{n}"), n));
        (0..ITEMS).for_each(|n| planted.describe(Side::Item, &format!("i{n}"), n));
        planted
    }

    pub fn describe(&self, side: Side, id: &str, n: usize) {
        let entity = EntityRecord { id: id.into(), time: None, attributes: record("genre", genre(n)) };
        self.dataset.edit_entities(side, Edit::Upsert, vec![entity]).unwrap();
    }

    pub fn describe_items(&self, items: impl IntoIterator<Item = (String, Record)>) {
        let entities = items.into_iter().map(|(id, attributes)| EntityRecord { id, time: None, attributes });
        self.dataset.edit_entities(Side::Item, Edit::Patch, entities.collect()).unwrap();
    }

    pub fn items(&self, ids: &[&str]) -> Vec<ItemIx> {
        ids.iter().map(|id| self.snapshot().items.find(id).unwrap()).collect()
    }

    pub fn list(&self, model: &Model, query: &Query, k: usize) -> Vec<String> {
        let snapshot = self.snapshot();
        let best = scorer(model).retrieve(&snapshot, query, &model.eligible(&snapshot, query, None), k).unwrap();
        best.iter().map(|scored| snapshot.items.ids.name(scored.item).into()).collect()
    }

    /// `None` if the data lacks a column or an attribute that the algorithm needs.
    pub fn fit_if_able(&self, entry: &Entry) -> Option<Model> {
        match self.try_fit(entry, serde_json::json!({})) {
            Ok((stored, _)) => Some(registry::load(&stored).unwrap()),
            Err(error)
                if ["`group` column", "`title`", "no attribute", "`type` column"]
                    .iter()
                    .any(|part| error.to_string().contains(part)) =>
            {
                None
            }
            Err(error) => panic!("{}: {error}", entry.name),
        }
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.dataset.snapshot().unwrap()
    }

    pub fn training(&self) -> Training {
        Training::new(self.snapshot(), None, None, Progress::default()).unwrap()
    }

    pub fn try_fit(
        &self,
        entry: &Entry,
        settings: serde_json::Value,
    ) -> kindred_feature_store::Result<(StoredModel, Report)> {
        let (mut report, mut settings) = (Report::default(), settings);
        if entry.name == "segment" {
            settings["attribute"] = "genre".into();
        }
        Ok((entry.fit(settings.as_object().unwrap(), &self.training(), &mut report)?, report))
    }

    /// By way of its stored bytes.
    pub fn fit(&self, entry: &Entry, settings: serde_json::Value) -> Model {
        let bytes = self.try_fit(entry, settings).unwrap().0.to_bytes().unwrap();
        registry::load(&StoredModel::from_bytes(&bytes).unwrap()).unwrap()
    }

    pub fn asker(&self, user: &str) -> Query {
        Query { user: self.snapshot().users.find(user), ..Query::default() }
    }

    /// The share of the top five unseen items that have genre `n`.
    pub fn share_of_genre(&self, model: &Model, query: &Query, n: usize) -> f64 {
        let snapshot = self.snapshot();
        let best = scorer(model).retrieve(&snapshot, query, &model.eligible(&snapshot, query, Some(false)), 5).unwrap();
        let genre_of = |item| snapshot.items.ids.name(item)[1..].parse::<usize>().unwrap() % GENRES;
        best.iter().filter(|scored| genre_of(scored.item) == n % GENRES).count() as f64 / 5.0
    }
}

pub fn scorer(model: &Model) -> &dyn Scorer {
    match &model.serving {
        Serving::Scorer(scorer) => &**scorer,
        Serving::Predictor(_) => panic!("the model does not rank"),
    }
}
