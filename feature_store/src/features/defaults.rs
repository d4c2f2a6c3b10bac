//! The features that a dataset gets without being asked. Durations are shares of its span, so they suit any pace.

use itertools::Itertools;

use super::Entity::{Item, Pair, Peers, User};
use super::Span::{All, HalfLife, Steps};
use super::Statistic::{Count, Last, Lift, Mean, Rate, Share, SinceFirst, SinceLast, Spread, Sum};
use super::survey::FieldSurvey;
use super::{
    Aggregate, Calendar, Dimension, Direct, Entity, FeatureSet, Lens, Measure, Selection, Span, Statistic, Survey,
};
use crate::schema::{GroupKind, Role, Scope};
use crate::{Duration, Kind};

/// These bound a row's width, however many fields a dataset has.
const DIMENSIONS: usize = 8;
const PRODUCTS: usize = 6;
const ATTRIBUTES: usize = 100;
/// A category with at most this many values gets a column for each.
const ONE_HOT: usize = 8;
const VOCABULARY: usize = 128;

struct Builder<'a> {
    set: FeatureSet,
    lens: &'a Lens<'a>,
    survey: &'a Survey,
}

impl FeatureSet {
    /// No features, for a model that adds its own.
    pub fn bare(lens: &Lens<'_>, selection: &Selection, survey: &Survey) -> Self {
        let binned = survey.fields.iter().filter(|field| !field.edges.is_empty());
        Self {
            schema: lens.schema.clone(),
            selection: selection.clone(),
            aggregates: Vec::new(),
            direct: Vec::new(),
            sources: Vec::new(),
            bins: binned.map(|field| (field.dimension.clone(), field.edges.clone())).collect(),
            origin: survey.newest,
        }
    }

    /// The features for predicting the selection's target, or for ranking where it has none. The aggregates that the
    /// schema defines are among them.
    pub fn derive(lens: &Lens<'_>, selection: &Selection, survey: &Survey) -> Self {
        let mut builder = Builder { set: Self::bare(lens, selection, survey), lens, survey };
        match &selection.target {
            Some(target) => builder.for_values(target),
            None => builder.for_ranking(),
        }
        let mut set = builder.set;
        let defined = lens.snapshot.declared.aggregates.iter().filter_map(|name| name.parse::<Aggregate>().ok());
        set.aggregates.extend(defined.filter(|aggregate| aggregate.is_servable(lens.schema)));
        set.aggregates = set.aggregates.into_iter().unique_by(Aggregate::to_string).collect();
        set
    }
}

impl<'a> Builder<'a> {
    fn add(&mut self, entity: Entity, statistic: Statistic, spans: &[Span], by: &[Dimension]) {
        self.set.aggregates.extend(spans.iter().map(|&span| Aggregate::new(entity, statistic.clone(), span, by)));
    }

    fn half_life(&self, share: f64) -> Span {
        HalfLife(self.survey.part(share))
    }

    /// A target is never also an input.
    fn inputs(&self, scope: Scope) -> impl Iterator<Item = &'a FieldSurvey> + Clone + use<'a> {
        let target = self.set.selection.target.as_ref().and_then(Measure::field).map(String::from);
        self.survey.fields(scope).filter(move |field| scope != Scope::Event || target.as_ref() != Some(&field.name))
    }

    fn dividing(&self, scope: Scope) -> Vec<&'a FieldSurvey> {
        let fields = self.inputs(scope).filter(|field| field.divides());
        fields.sorted_by_key(|field| field.kind == Kind::Number).take(DIMENSIONS).collect()
    }

    /// Pairs of fields with few enough combinations to fill.
    fn products(first: &[&FieldSurvey], second: &[&FieldSurvey], cells: usize) -> Vec<[Dimension; 2]> {
        let pairs = first.iter().cartesian_product(second).filter(|(a, b)| (a.scope, &a.name) < (b.scope, &b.name));
        let small = pairs.filter(|(a, b)| a.cardinality() * b.cardinality() <= cells);
        small.take(PRODUCTS).map(|(a, b)| [a.dimension.clone(), b.dimension.clone()]).collect()
    }

    fn calendar(&self) -> Vec<Calendar> {
        let spans = |days: i64| self.set.schema.timed && self.survey.span.0 >= days * Duration::DAY.0;
        let parts = [
            (Calendar::Hour, spans(3) && self.survey.has_hours),
            (Calendar::Daypart, spans(3) && self.survey.has_hours),
            (Calendar::Weekday, spans(14)),
            (Calendar::Month, spans(500)),
            (Calendar::Special, spans(0) && !self.lens.snapshot.declared.special_dates.is_empty()),
        ];
        parts.into_iter().filter(|(_, applies)| *applies).map(|(part, _)| part).collect()
    }

    /// How well events turned out: their rates and their values.
    fn outcomes(&mut self, entity: Entity, by: &[Dimension]) {
        let types = &self.lens.schema.event_types;
        if types.len() > 1 {
            let positive = types.iter().filter(|(_, meaning)| meaning.weight != 0.0);
            for (name, _) in positive.sorted_by(|a, b| b.1.weight.total_cmp(&a.1.weight)).take(3) {
                self.set
                    .aggregates
                    .push(Aggregate { types: vec![name.clone()], ..Aggregate::new(entity, Rate, All, by) });
            }
            self.add(entity, Rate, &[All], by);
        }
        if self.survey.has_values {
            self.add(entity, Mean(Measure::Value), &[All], by);
        }
    }

    fn for_ranking(&mut self) {
        let [instant, short, medium, long] =
            [1.0 / 600.0, 1.0 / 150.0, 1.0 / 40.0, 1.0 / 8.0].map(|s| self.half_life(s));
        let [contexts, of_users, of_items] = [Scope::Event, Scope::User, Scope::Item].map(|scope| self.dividing(scope));
        self.add(Item, Count, &[All], &[]);
        self.add(Item, Share, &[instant, short, medium, long, All], &[]);
        self.add(Item, SinceLast, &[All], &[]);
        self.add(Item, SinceFirst, &[All], &[]);
        self.outcomes(Item, &[]);
        let outcomes = self
            .lens
            .schema
            .fields
            .iter()
            .filter(|f| f.role == Role::Outcome && matches!(f.kind, Kind::Number | Kind::Boolean));
        for field in outcomes.take(DIMENSIONS) {
            self.add(Item, Mean(Measure::Field(field.name.clone())), &[All], &[]);
        }
        self.set.sources.extend([short, long].map(|span| Aggregate::new(Item, Share, span, &[])));

        for field in &contexts {
            let by = [field.dimension.clone()];
            self.add(Item, Count, &[All], &by);
            self.add(Item, Share, &[short, medium, long, All], &by);
            self.add(Item, Lift, &[All], &by);
            self.outcomes(Item, &by);
            self.set.sources.push(Aggregate::new(Item, Share, long, &by));
        }
        for by in Self::products(&contexts, &contexts, 1_000) {
            self.add(Item, Count, &[All], &by);
            self.add(Item, Lift, &[All], &by);
            self.outcomes(Item, &by);
        }
        for part in self.calendar() {
            self.add(Item, Lift, &[long], &[Dimension::Calendar(part)]);
        }
        for field in of_users.iter().take(4) {
            self.add(Item, Lift, &[All], std::slice::from_ref(&field.dimension));
        }
        for field in &of_items {
            self.add(Peers, Share, &[medium], std::slice::from_ref(&field.dimension));
        }
        for by in Self::products(&contexts, &of_items, 10_000) {
            self.add(Peers, Lift, &[All], &by);
        }
        if self.survey.has_users || matches!(self.set.schema.group, Some(GroupKind::Session | GroupKind::Basket)) {
            self.own_history(&contexts, &of_items);
        }
        self.attributes(12);
        self.matches();
        if self.set.schema.timed {
            self.set.direct.push(Direct::Horizon);
        }
    }

    fn own_history(&mut self, contexts: &[&FieldSurvey], of_items: &[&FieldSurvey]) {
        let [short, medium, long] = [1.0 / 50.0, 1.0 / 12.0, 1.0 / 3.0].map(|share| self.half_life(share));
        self.add(User, Count, &[All, medium], &[]);
        self.add(User, SinceLast, &[All], &[]);
        self.outcomes(User, &[]);
        if self.set.schema.repeat_rate > 0.0 || self.set.schema.event_types.len() > 1 {
            self.add(Pair, Count, &[All], &[]);
            self.add(Pair, Sum(Measure::Weight), &[short, medium, long, Steps(1.0), Steps(4.0), Steps(16.0)], &[]);
            self.add(Pair, Share, &[long], &[]);
            self.add(Pair, SinceLast, &[All], &[]);
            self.add(Pair, SinceFirst, &[All], &[]);
            self.outcomes(Pair, &[]);
            self.set.sources.extend([long, Steps(4.0)].map(|span| Aggregate::new(Pair, Share, span, &[])));
            for field in contexts.iter().take(2) {
                self.add(Pair, Share, &[All], std::slice::from_ref(&field.dimension));
            }
        }
        for field in contexts.iter().take(2) {
            self.add(User, Count, &[All], std::slice::from_ref(&field.dimension));
        }
        for field in of_items {
            let by = [field.dimension.clone()];
            self.add(User, Share, &[medium, Steps(4.0)], &by);
            self.add(User, Lift, &[long], &by);
            if self.survey.has_values {
                self.add(User, Mean(Measure::Value), &[All], &by);
            }
        }
    }

    fn for_values(&mut self, target: &Measure) {
        let [short, medium, long] = [1.0 / 100.0, 1.0 / 25.0, 1.0 / 6.0].map(|share| self.half_life(share));
        let (mean, last) = (Mean(target.clone()), Last(target.clone()));
        let contexts = self.dividing(Scope::Event);
        let calendar = self
            .calendar()
            .into_iter()
            .filter(|part| *part != Calendar::Daypart)
            .map(Dimension::Calendar)
            .collect_vec();
        let situations =
            calendar.iter().cloned().chain(contexts.iter().map(|field| field.dimension.clone())).collect_vec();
        let (has_users, has_items) = (self.survey.has_users, self.survey.has_items);
        for (entity, _) in
            [(User, has_users), (Item, has_items), (Pair, has_users && has_items)].into_iter().filter(|e| e.1)
        {
            self.add(entity, Count, &[All], &[]);
            self.add(entity, last.clone(), &[All], &[]);
            self.add(entity, mean.clone(), &[short, medium, long, All], &[]);
            self.add(entity, Spread(target.clone()), &[medium, All], &[]);
            self.add(entity, SinceLast, &[All], &[]);
            for by in situations.iter().filter(|_| entity != Pair).map(std::slice::from_ref) {
                self.add(entity, last.clone(), &[All], by);
                self.add(entity, mean.clone(), &[medium, All], by);
            }
        }
        self.add(Peers, mean.clone(), &[short], &[]);
        // Trees read numbers and small categories directly. For a large category, its peers' mean takes its place.
        let fields =
            [Scope::Event, Scope::User, Scope::Item].into_iter().flat_map(|scope| self.inputs(scope).take(ATTRIBUTES));
        let large =
            fields.filter(|field| field.kind == Kind::Category && field.cardinality() > ONE_HOT && field.divides());
        for by in &large.map(|field| field.dimension.clone()).chain(situations).collect_vec() {
            self.add(Peers, mean.clone(), &[All], std::slice::from_ref(by));
        }
        for by in Self::products(&contexts, &contexts, 100) {
            self.add(Peers, mean.clone(), &[All], &by);
        }
        self.attributes(40);
        self.set.direct.retain(|direct| !matches!(direct, Direct::Category(..)));
        self.matches();
        for dimension in calendar {
            if dimension == Dimension::Calendar(Calendar::Special) {
                let names = self.lens.snapshot.declared.special_dates.iter().map(|special| &special.name).unique();
                let each = names
                    .take(VOCABULARY)
                    .map(|name| Direct::Has(dimension.clone(), name.clone(), crate::Token::of(name)));
                self.set.direct.extend(each.chain([Direct::DaysUntilSpecial, Direct::DaysSinceSpecial]));
            } else {
                self.set.direct.push(Direct::Number(dimension));
            }
        }
        if self.set.schema.timed {
            // Until a season has been seen twice, the day of the year only says how old a row is.
            let has_seasons = self.calendar().contains(&Calendar::Month);
            self.set.direct.extend(has_seasons.then_some(Direct::Number(Dimension::Calendar(Calendar::DayOfYear))));
            self.set.direct.extend([Direct::Horizon, Direct::Date]);
        }
    }

    /// The fields themselves. A list gets a column for each of its commonest `entries`.
    fn attributes(&mut self, entries: usize) {
        for scope in [Scope::Event, Scope::User, Scope::Item] {
            for field in self.inputs(scope).take(ATTRIBUTES) {
                let dimension = field.dimension.clone();
                let recurring = field.categories.iter().filter(|(_, rows)| *rows > 1).map(|(word, _)| word);
                let has = |word: &crate::Word| Direct::Has(field.dimension.clone(), word.as_str().into(), word.token());
                let direct = &mut self.set.direct;
                match field.kind {
                    Kind::Number | Kind::Boolean => direct.push(Direct::Number(dimension)),
                    Kind::Time => direct.push(Direct::Age(dimension)),
                    Kind::Text => direct.push(Direct::Length(dimension)),
                    Kind::List => {
                        // Entries that are each held by a sliver of rows would cost columns and teach little.
                        let common =
                            field.categories.iter().filter(|(_, rows)| 20 * rows >= field.rows && *rows < field.rows);
                        direct
                            .extend(common.take(entries).map(|(word, _)| has(word)).chain([Direct::Length(dimension)]));
                    }
                    Kind::Category if field.cardinality() <= ONE_HOT => direct.extend(recurring.map(has)),
                    Kind::Category if field.divides() => {
                        let vocabulary = recurring.take(VOCABULARY).map(crate::Word::token).sorted().collect();
                        direct.push(Direct::Category(dimension, vocabulary));
                    }
                    Kind::Category | Kind::Vector => {}
                }
            }
        }
    }

    /// Comparisons of what a request wants with what an item has.
    fn matches(&mut self) {
        let wants = self.inputs(Scope::Event).chain(self.inputs(Scope::User)).take(ATTRIBUTES);
        let pairs = wants.cartesian_product(self.inputs(Scope::Item).take(ATTRIBUTES));
        let of_kind = |field: &FieldSurvey, kinds: &[Kind]| kinds.contains(&field.kind);
        let overlaps = pairs.clone().filter(|(wanted, held)| {
            let common = &wanted.categories[..wanted.categories.len().min(20)];
            let shared =
                || common.iter().filter(|(word, _)| held.categories.iter().any(|(held, _)| held == word)).count();
            [wanted, held].iter().all(|field| of_kind(field, &[Kind::Category, Kind::List]))
                && 2 * shared() > common.len()
        });
        let overlaps = overlaps.map(|(wanted, held)| Direct::Overlap(wanted.dimension.clone(), held.dimension.clone()));
        self.set.direct.extend(overlaps.take(PRODUCTS));

        let named = |scope, names: &[&str]| {
            let field =
                self.inputs(scope).find(|f| f.kind == Kind::Number && names.contains(&f.name.to_lowercase().as_str()));
            field.map(|field| field.dimension.clone())
        };
        let place = |scope| named(scope, &["lat", "latitude"]).zip(named(scope, &["lon", "lng", "long", "longitude"]));
        let places = place(Scope::Event).or_else(|| place(Scope::User)).zip(place(Scope::Item));
        let coordinates = places.map(|((lat, lon), (item_lat, item_lon))| [lat, lon, item_lat, item_lon]);
        let is_amount =
            |field: &FieldSurvey| !field.edges.is_empty() && !coordinates.iter().flatten().contains(&field.dimension);
        let amounts = pairs.filter(|(wanted, held)| is_amount(wanted) && is_amount(held));
        let ratios = amounts.map(|(wanted, held)| Direct::Ratio(held.dimension.clone(), wanted.dimension.clone()));
        self.set.direct.extend(ratios.take(PRODUCTS));
        self.set.direct.extend(coordinates.map(Direct::Distance));
    }
}
