//! An entity's wide row: one column for each category of each of its aggregates.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::dimension::{Keys, product};
use super::plan::Subject;
use super::table::item_key;
use super::{Entity, Fact, Reader};
use crate::{ItemIx, Token};

impl Reader<'_> {
    /// The columns of `entity` that are not missing, named like `mean_value:work=photography`.
    ///
    /// The user is the request's. Its context plays no part: that only chooses among these columns.
    pub fn wide_row(&self, entity: Entity, item: Option<ItemIx>) -> crate::Result<BTreeMap<String, f64>> {
        Ok(self.tallies.reader(self.query)?.into_wide_row(entity, item))
    }

    fn into_wide_row(mut self, entity: Entity, item: Option<ItemIx>) -> BTreeMap<String, f64> {
        let plan = &*self.tallies.plan;
        let facts: Vec<Fact> = match (entity, item) {
            (Entity::Item, Some(item)) => {
                self.lens.facts_among(self.lens.snapshot.history.of_item(item), self.tallies.cut)
            }
            (Entity::Pair, Some(_)) => self.history.iter().filter(|fact| fact.event.item == item).copied().collect(),
            (Entity::User, _) => self.history.clone(),
            _ => Vec::new(),
        };
        let is_wanted = |reading: &&super::plan::Reading| plan.set.aggregates[reading.aggregate].entity == entity;
        let cells_of = |layout: usize| match plan.readings[layout].iter().find(is_wanted) {
            Some(_) => self.cells_of(layout, &facts, item),
            None => BTreeMap::new(),
        };
        let cells = (0..plan.layouts.len()).map(cells_of).collect_vec();
        self.situations = cells.iter().map(|cells| cells.keys().map(|key| key.0).dedup().collect()).collect();
        self.tally_history();

        let mut row = BTreeMap::new();
        for (layout, cells) in cells.iter().enumerate() {
            for ((&(situation, subject), label), reading) in
                cells.iter().cartesian_product(plan.readings[layout].iter().filter(is_wanted))
            {
                let value =
                    self.value(layout, reading, &self.narrow(layout, &self.margins(layout, situation), subject));
                if value.is_finite() {
                    let stem = plan.set.aggregates[reading.aggregate].stem();
                    row.insert(if label.is_empty() { stem } else { format!("{stem}:{label}") }, value);
                }
            }
        }
        row
    }

    /// The cells of one table that `facts` fall in, each with its label.
    fn cells_of(&self, layout: usize, facts: &[Fact], item: Option<ItemIx>) -> BTreeMap<(Token, Token), String> {
        let layout = &self.tallies.plan.layouts[layout];
        let sources = self.sources(layout.dimensions());
        let mut cells = BTreeMap::new();
        for fact in facts {
            let at = self.lens.attributes_at(fact.time());
            let categories = sources.iter().map(|source| source.with_event(fact, at, |value| source.categories(value)));
            for combination in categories.multi_cartesian_product() {
                let keys: Vec<Keys> =
                    sources.iter().zip(&combination).map(|(source, (value, _))| source.keys(value)).collect();
                let (situation, attributes) = keys.split_at(layout.situation.len());
                let subject = match (&layout.subject, item) {
                    (Subject::Item, Some(item)) => item_key(item),
                    _ => product(attributes.iter().cloned())[0],
                };
                cells.entry((product(situation.iter().cloned())[0], subject)).or_insert_with(|| {
                    sources
                        .iter()
                        .zip(&combination)
                        .map(|(source, (_, name))| format!("{}={name}", source.dimension))
                        .join("*")
                });
            }
        }
        cells
    }
}
