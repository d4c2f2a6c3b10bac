//! What goes with a cart: items that share baskets with its own more often than their popularity explains.
//!
//! Rules are found between items and between their categories. The categories' stand in where an item is too rare to
//! have its own. Cost: the sum over baskets of their size squared.

mod bundles;
mod rules;

use itertools::Itertools;
use kindred_feature_store::Erased;
use kindred_feature_store::schema::Scope;
use kindred_feature_store::{Index, ItemIx, Query, Result, Snapshot, Token};
use rayon::prelude::*;
use rules::{Baskets, Thresholds};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::algorithm::{Algorithm, Ladders, check_range, lacking};
use crate::attributes::{self, category_of};
use crate::maths::{Entry, Sparse};
use crate::scorers::{VoteScorer, Voting};
use crate::sequences::{Run, Sequences};
use crate::{Bundle, Capabilities, Report, Serving, Training};

/// A larger basket is a stock order, in which nothing goes with anything.
const LARGEST_BASKET: usize = 200;
/// With fewer users than this, each basket counts as a household.
const HOUSEHOLDS: usize = 50;
/// For each category: the categories that it leads to, and the items that stand for it.
const CATEGORY_RULES: usize = 20;
const LEADERS: usize = 10;
/// Each further item of one category counts this much of the one before, so that a list has several kinds.
const SAME_KIND: f32 = 0.5;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Complements {
    /// The item attribute whose values mark substitutes, or `none`. By default the finest that is named like a type or category, unless it is too coarse.
    category: Option<String>,
    /// How many households must have bought two things together.
    min_support: u32,
    /// How many times as often as by chance.
    min_lift: f32,
    /// How many complements each item keeps.
    neighbours: usize,
    /// Has no effect: nothing here is random.
    seed: u64,
}

impl Default for Complements {
    fn default() -> Self {
        Self { category: None, min_support: 4, min_lift: 2.0, neighbours: 50, seed: 0 }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Fitted {
    sequences: Sequences,
    rules: Sparse,
    /// Empty if there is none.
    attribute: String,
    /// In order, with a row of each of the next two.
    categories: Vec<Token>,
    category_rules: Sparse,
    /// The most bought items, with their shares of their category.
    leaders: Sparse,
    bundles: Vec<Bundle>,
}

impl Complements {
    fn attribute(&self, training: &Training) -> Result<Option<String>> {
        Ok(match self.category.as_deref() {
            Some("none") => None,
            Some(name) => {
                Some(attributes::named(&training.schema, Scope::Item, name, "settings.category")?.name.clone())
            }
            // Within something as wide as a department, items are complements as often as substitutes.
            None => attributes::finest_category(&training.schema, &training.snapshot)
                .filter(|(_, values)| values * values >= training.snapshot.items.ids.len())
                .map(|(field, _)| field.name.clone()),
        })
    }
}

/// The distinct things in each run, with the step at which each first came.
fn contents(
    sequences: &Sequences,
    runs: &[Run],
    things: usize,
    thing: impl Fn(ItemIx) -> Option<usize> + Sync,
) -> Sparse {
    let row = |run: &Run| {
        let steps = sequences
            .moments(&run.steps)
            .zip(0u16..)
            .flat_map(|(moment, n)| moment.iter().map(move |step| (step.item, n)));
        let things = steps.filter_map(|(item, n)| Some(Entry::new(thing(item)?, n.into())));
        things.sorted_by_key(|entry| entry.index).dedup_by(|a, b| a.index == b.index).collect_vec()
    };
    Sparse::from_rows(things, runs.par_iter().map(row).collect::<Vec<_>>())
}

impl Algorithm for Complements {
    const NAME: &'static str = "complements";
    const SUMMARY: &'static str = "What goes with a cart, without its substitutes; and bundles.";
    const CAPABILITIES: Capabilities = Capabilities::SELECTIVE;
    const TUNED: Ladders = &[("min_lift", &[1.2, 4.0]), ("min_support", &[2.0, 8.0])];
    type Fitted = Fitted;

    fn check(&self) -> Result<()> {
        check_range("min_support", self.min_support, 2..=1_000_000)?;
        check_range("min_lift", self.min_lift, 1.0..=1e6)?;
        check_range("neighbours", self.neighbours, 1..=1_000)
    }

    fn fit(&self, training: &Training, report: &mut Report) -> Result<Fitted> {
        let (sequences, snapshot, items) =
            (Sequences::new(training)?, &training.snapshot, training.snapshot.items.ids.len());
        let mut runs = sequences.of_groups(snapshot)?;
        if runs.is_empty() {
            training.lens(&training.selection(crate::Task::Ranking))?;
            return Err(lacking(Self::NAME, "baskets", "group"));
        }
        runs.retain(|run| run.steps.len() <= LARGEST_BASKET);
        runs.sort_by_key(|run| run.user);
        let has_households = runs.iter().filter_map(|run| run.user).dedup().count() >= HOUSEHOLDS;
        let alike = runs.chunk_by(|a, b| has_households && a.user.is_some() && a.user == b.user);
        let households =
            alike.zip(0..).flat_map(|(own, household)| std::iter::repeat_n(household, own.len())).collect_vec();

        let attribute = self.attribute(training)?;
        report.notes.push(match &attribute {
            Some(name) => format!("Items with the same `{name}` are taken for substitutes."),
            None => {
                "No attribute marks substitutes, so only those that seldom share a basket are kept out: set `category`."
                    .into()
            }
        });
        let attribute = attribute.unwrap_or_default();
        let tokens = (0..items)
            .map(ItemIx::new)
            .map(category_of(snapshot, &attribute))
            .map(|word| Some(word?.token()))
            .collect_vec();
        let categories = tokens.iter().flatten().copied().sorted().dedup().collect_vec();
        let kinds = tokens.iter().map(|token| categories.binary_search(token.as_ref()?).ok()).collect_vec();
        let differ = |a: usize, b: usize| kinds[a].is_none() || kinds[a] != kinds[b];

        let thresholds = Thresholds { support: self.min_support, lift: self.min_lift, kept: self.neighbours };
        let of_items =
            Baskets { rows: &contents(&sequences, &runs, items, |item| Some(item.get())), households: &households };
        let rules = of_items.rules(thresholds, differ, &training.progress.part(0.1, 0.6))?;
        let of_kinds = Baskets {
            rows: &contents(&sequences, &runs, categories.len(), |item| kinds[item.get()]),
            households: &households,
        };
        let category_rules = of_kinds.rules(
            Thresholds { kept: CATEGORY_RULES, ..thresholds },
            |_, _| true,
            &training.progress.part(0.6, 0.9),
        )?;
        let mut leaders = vec![Vec::new(); categories.len()];
        for (item, count) in of_items.rows.column_counts().into_iter().enumerate().filter(|(_, count)| *count > 0) {
            kinds[item].iter().for_each(|&kind| leaders[kind].push(Entry::new(item, count as f32)));
        }
        let totals = leaders.iter().map(|all| all.iter().map(|item| item.value).sum::<f32>()).collect_vec();
        let leaders = Sparse::from_rows(items, leaders.into_iter().map(|all| Entry::best(all, LEADERS)))
            .map(|kind, item| item.value / totals[kind]);
        let bundles = bundles::find(&of_items, &rules, self.min_support, differ);
        for (name, count) in [
            ("baskets", runs.len()),
            ("rules", rules.entries().len()),
            ("category_rules", category_rules.entries().len()),
            ("bundles", bundles.len()),
        ] {
            report.figure(name, count as f64);
        }
        Ok(Fitted { sequences, rules, attribute, categories, category_rules, leaders, bundles })
    }

    fn forget(fitted: &mut Fitted, erased: &Erased) -> Result<()> {
        let remaining = erased.remaining_categories(Scope::Item, &fitted.attribute);
        let categories = Erased::blank_tokens(&mut fitted.categories, &remaining);
        fitted.rules.clear(&erased.items, &erased.items);
        fitted.category_rules.clear(&categories, &categories);
        fitted.leaders.clear(&categories, &erased.items);
        fitted
            .bundles
            .retain(|bundle| bundle.items.iter().all(|item| erased.items.binary_search(&item.get()).is_err()));
        Ok(())
    }

    fn serve(fitted: Fitted) -> Result<Serving> {
        Ok(VoteScorer::serving(fitted))
    }
}

impl Fitted {
    /// The cart, the `history` and the basket in progress or, without any of those, the user's last basket.
    fn anchors(&self, snapshot: &Snapshot, query: &Query) -> Result<Vec<ItemIx>> {
        let mut steps = self.sequences.in_progress(snapshot, query)?;
        if steps.is_empty() && query.cart.is_empty() && query.history.is_empty() {
            steps = self.sequences.stored(snapshot, query)?;
            let last = steps.last().map(|step| (step.group, step.time));
            steps.retain(|step| {
                last.is_some_and(|(group, time)| step.group == group && (group.is_some() || step.time == time))
            });
        }
        let stored = steps.iter().filter(|step| step.amount > 0.0).map(|step| step.item);
        Ok(stored.chain(query.history.iter().chain(&query.cart).copied()).sorted().dedup().collect())
    }
}

impl Voting for Fitted {
    fn votes(&self, snapshot: &Snapshot, query: &Query) -> Result<Vec<Entry>> {
        let (anchors, category) = (self.anchors(snapshot, query)?, category_of(snapshot, &self.attribute));
        let kind = |item| category(item).map(|word| word.token());
        let held = anchors.iter().filter_map(|&item| kind(item)).sorted().dedup().collect_vec();
        let wanted = held
            .iter()
            .filter_map(|token| self.categories.binary_search(token).ok())
            .flat_map(|row| self.category_rules.row(row));
        let by_kind = wanted.flat_map(|rule| {
            self.leaders.row(rule.at()).iter().map(|item| Entry { value: rule.value * item.value, ..*item })
        });
        let by_item = anchors.iter().flat_map(|item| self.rules.row(item.get())).copied();
        let mut votes = Entry::best(Entry::merged(by_item.chain(by_kind).collect()), usize::MAX);
        let mut weights = foldhash::HashMap::<Token, f32>::default();
        votes.retain_mut(|vote| {
            let item = ItemIx::new(vote.at());
            let kind = kind(item);
            if let Some(kind) = kind {
                vote.value *= *weights.entry(kind).and_modify(|weight| *weight *= SAME_KIND).or_insert(1.0);
            }
            vote.value > 0.0
                && anchors.binary_search(&item).is_err()
                && kind.is_none_or(|kind| held.binary_search(&kind).is_err())
        });
        Ok(Entry::merged(votes))
    }

    fn bundles(&self) -> Option<&[Bundle]> {
        Some(&self.bundles)
    }
}
