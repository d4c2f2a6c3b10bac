//! Running totals, in cells keyed by a situation and a subject.
//!
//! The totals do not depend on the order in which events are added, and an event can be taken out again.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::dimension::{Keys, Source, product};
use super::plan::{Layout, Subject, Term};
use super::{Fact, FeatureSet, Lens, Span};
use crate::{Index, ItemIx, ItemSet, Scored, Time, Token, TopK};

/// In a cell's key, stands for every situation or every subject.
pub(super) const EVERY: Token = Token(u64::MAX);

/// In a table with more cells than stay in the cache, those of a block of events are fetched together.
const CACHED_CELLS: usize = 1 << 14;
const BLOCK: usize = 64;

pub(super) fn item_key(item: ItemIx) -> Token {
    Token(item.get() as u64)
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Cell(u32);

#[derive(Clone, Copy)]
struct Header {
    /// The time as of which the cell's decaying totals are held.
    anchor: Time,
    events: u32,
    /// For an item's cell in a table with leaders: its situation's list, and its place there.
    listing: Option<(u32, u32)>,
}

/// The items of one situation.
#[derive(Clone, Default)]
struct Listing {
    items: Vec<ItemIx>,
    /// For each leading tally, each item's log total as of the origin, which orders items the same at any time.
    heats: Vec<Vec<f32>>,
}

#[derive(Clone, Default)]
pub(super) struct Table {
    cells: HashMap<(Token, Token), Cell>,
    headers: Vec<Header>,
    /// A row of totals for each cell.
    totals: Vec<f64>,
    /// For windowed tallies, each event's time and term, in order of time.
    timelines: HashMap<(u32, usize), Vec<(Time, f64)>>,
    listed: HashMap<Token, u32>,
    listings: Vec<Listing>,
}

/// How some facts enter a table.
#[derive(Clone, Copy)]
pub(super) enum Entry<'a> {
    Add,
    /// Takes out facts that were added. The first and last of a cell are right again once it has been emptied.
    Remove,
    /// Adds one user's history, for only the situations that a request has. `steps` says how far back each fact is.
    Own {
        situations: &'a Keys,
        steps: &'a [u32],
    },
}

/// Visits the keys of an event's cells, and of the margins that the layout keeps.
#[inline]
fn for_each_key(layout: &Layout, situations: &[Token], subjects: &[Token], mut visit: impl FnMut((Token, Token))) {
    for &situation in situations {
        subjects.iter().for_each(|&subject| visit((situation, subject)));
        if layout.per_situation && layout.has_subject() {
            visit((situation, EVERY));
        }
    }
    if layout.per_subject {
        subjects.iter().for_each(|&subject| visit((EVERY, subject)));
    }
    if layout.overall {
        visit((EVERY, EVERY));
    }
}

impl Table {
    pub fn enter(&mut self, layout: &Layout, set: &FeatureSet, lens: &Lens<'_>, facts: &[Fact], entry: Entry<'_>) {
        let source = |dimension| Source::new(dimension, set, lens.snapshot);
        let situation: SmallVec<Source<'_>, 2> = layout.situation.iter().map(source).collect();
        let attributes: SmallVec<Source<'_>, 2> = layout.subject_dimensions().iter().map(source).collect();
        let kinds: Vec<Vec<_>> = layout
            .tallies
            .iter()
            .map(|tally| tally.types.iter().map(|name| lens.snapshot.types.find(name)).collect())
            .collect();
        let is_own = matches!(entry, Entry::Own { .. });
        if is_own && !layout.leaders.is_empty() {
            self.cells.reserve(facts.len());
        }
        let relists_all = is_own || facts.len() > 2 * self.headers.len();
        // A basket's events are equally far back, so their decay is worked out once.
        let (mut terms, mut decays, mut decayed_by) =
            (vec![0.0; layout.tallies.len()], vec![1.0; layout.tallies.len()], 0);
        let mut keyed: Vec<[Keys; 2]> = Vec::with_capacity(facts.len().min(BLOCK));
        for (block, facts) in facts.chunks(BLOCK).enumerate() {
            keyed.clear();
            for (n, fact) in facts.iter().enumerate() {
                let at = lens.attributes_at(fact.time());
                let keys = |sources: &[Source<'_>]| {
                    product(sources.iter().map(|s| s.with_event(fact, at, |value| s.keys(value))))
                };
                let occasion = |fact: &Fact| (fact.event.user, fact.event.context, fact.time());
                let before = keyed.last().filter(|_| occasion(&facts[n - 1]) == occasion(fact));
                let subjects = match layout.subject {
                    Subject::Item => fact.event.item.map(|item| Keys::from([item_key(item)])).unwrap_or_default(),
                    Subject::Attributes(_) => keys(&attributes),
                };
                keyed.push([
                    before.map_or_else(|| keys(&situation), |[situations, _]| Keys::from(&situations[..])),
                    subjects,
                ]);
            }
            if self.headers.len() > CACHED_CELLS {
                let mut cells = SmallVec::<Cell, { 2 * BLOCK }>::new();
                for [situations, subjects] in &keyed {
                    let margin = layout.per_subject.then_some(&EVERY);
                    let keys = situations
                        .first()
                        .into_iter()
                        .chain(margin)
                        .filter_map(|&situation| Some((situation, *subjects.first()?)));
                    cells.extend(keys.filter_map(|(situation, subject)| self.cell(situation, subject)));
                }
                self.touch(layout, cells.into_iter());
            }
            for (position, fact, [situations, subjects]) in itertools::izip!(block * BLOCK.., facts, &mut keyed) {
                if situations.is_empty() || subjects.is_empty() {
                    continue;
                }
                let mut steps_back = 0;
                if let Entry::Own { situations: wanted, steps } = entry {
                    situations.retain(|key| wanted.contains(key));
                    steps_back = steps[position];
                    if situations.is_empty() && !layout.overall {
                        continue;
                    }
                }
                if std::mem::replace(&mut decayed_by, steps_back) != steps_back {
                    for (decay, tally) in decays.iter_mut().zip(&layout.tallies) {
                        if let Span::Steps(half_life) = tally.span {
                            *decay = (-f64::from(steps_back) / f64::from(half_life)).exp2();
                        }
                    }
                }
                for (((term, tally), kinds), decay) in terms.iter_mut().zip(&layout.tallies).zip(&kinds).zip(&decays) {
                    let selected = kinds.is_empty() || (fact.event.kind.is_some() && kinds.contains(&fact.event.kind));
                    *term = if selected { tally.term.of(fact, lens) * decay } else { f64::NAN };
                }
                for_each_key(layout, situations, subjects, |key| {
                    let cell = self.cell_or_new(layout, key, fact);
                    self.update(layout, cell, fact.time(), &terms, matches!(entry, Entry::Remove));
                    if !relists_all {
                        self.relist(layout, cell, set.origin);
                    }
                });
            }
        }
        if relists_all && !layout.leaders.is_empty() {
            (0..self.headers.len()).for_each(|cell| self.relist(layout, cell, set.origin));
        }
    }

    #[inline]
    fn cell_or_new(&mut self, layout: &Layout, key: (Token, Token), fact: &Fact) -> usize {
        let cell = *self.cells.entry(key).or_insert(Cell(self.headers.len() as u32));
        if cell.0 as usize == self.headers.len() {
            let is_listed = !layout.leaders.is_empty() && key.0 != EVERY && key.1 != EVERY;
            let listing = fact.event.item.filter(|_| is_listed).map(|item| {
                let list = *self.listed.entry(key.0).or_insert(self.listings.len() as u32);
                if list as usize == self.listings.len() {
                    self.listings.push(Listing { items: Vec::new(), heats: vec![Vec::new(); layout.leaders.len()] });
                }
                let listing = &mut self.listings[list as usize];
                listing.items.push(item);
                listing.heats.iter_mut().for_each(|heats| heats.push(f32::NEG_INFINITY));
                (list, listing.items.len() as u32 - 1)
            });
            self.headers.push(Header { anchor: fact.time(), events: 0, listing });
            self.totals.extend(layout.tallies.iter().map(|tally| tally.term.empty()));
        }
        cell.0 as usize
    }

    #[inline]
    fn update(&mut self, layout: &Layout, cell: usize, time: Time, terms: &[f64], remove: bool) {
        let header = &mut self.headers[cell];
        let totals = &mut self.totals[cell * terms.len()..][..terms.len()];
        if header.events == 0 {
            header.anchor = time;
        }
        let ahead = (time - header.anchor).0 as f64;
        header.anchor = header.anchor.max(time);
        header.events = if remove { header.events.saturating_sub(1) } else { header.events + 1 };
        let mut is_latest = false;
        for (n, ((total, tally), &term)) in totals.iter_mut().zip(&layout.tallies).zip(terms).enumerate() {
            let mut signed = if remove { -term } else { term };
            if let Span::HalfLife(half_life) = tally.span
                && ahead != 0.0
            {
                // Whichever of the total and the new term is older decays to the other's time.
                *(if ahead > 0.0 { &mut *total } else { &mut signed }) *= (-ahead.abs() / half_life.0 as f64).exp2();
            }
            match (&tally.term, tally.span) {
                _ if term.is_nan() => {}
                (_, Span::Window(_)) => {
                    let timeline = self.timelines.entry((cell as u32, n)).or_default();
                    if !remove {
                        timeline.insert(timeline.partition_point(|(held, _)| *held <= time), (time, term));
                    } else if let Some(position) = timeline.iter().rposition(|held| *held == (time, term)) {
                        timeline.remove(position);
                    }
                }
                (Term::Newest | Term::Oldest | Term::Last(_) | Term::LastTime(_), _) if remove => {}
                (Term::Newest, _) => *total = total.max(term),
                (Term::Oldest, _) => *total = total.min(term),
                (Term::LastTime(_), _) => {
                    is_latest = total.is_nan() || *total <= term;
                    *total = total.max(term);
                }
                (Term::Last(_), _) => *total = if is_latest { term } else { *total },
                _ => *total += signed,
            }
        }
        if header.events == 0 {
            totals.iter_mut().zip(&layout.tallies).for_each(|(total, tally)| *total = tally.term.empty());
        }
    }

    #[inline]
    fn relist(&mut self, layout: &Layout, cell: usize, origin: Time) {
        let Header { anchor, listing: Some((list, place)), .. } = self.headers[cell] else { return };
        for (heats, &tally) in self.listings[list as usize].heats.iter_mut().zip(&layout.leaders) {
            let halvings = match layout.tallies[tally].span {
                Span::HalfLife(half_life) => (anchor - origin).0 as f64 / half_life.0 as f64,
                _ => 0.0,
            };
            heats[place as usize] =
                (self.totals[cell * layout.tallies.len() + tally].max(0.0).log2() + halvings) as f32;
        }
    }

    /// A cell whose events were all taken out reads as none would.
    #[inline(always)]
    pub fn cell(&self, situation: Token, subject: Token) -> Option<Cell> {
        self.cells.get(&(situation, subject)).copied()
    }

    pub fn has_events(&self, Cell(cell): Cell) -> bool {
        self.headers[cell as usize].events > 0
    }

    /// Brings cells into the cache.
    pub fn touch(&self, layout: &Layout, cells: impl Iterator<Item = Cell>) {
        let width = layout.tallies.len();
        let read = |Cell(cell)| {
            let first = cell as usize * width;
            self.totals[first].to_bits()
                ^ self.totals[first + width - 1].to_bits()
                ^ u64::from(self.headers[cell as usize].events)
        };
        std::hint::black_box(cells.map(read).fold(0, |all, bits| all ^ bits));
    }

    /// A total as it is held, without decay since the cell's last event. Ratios within a cell need no more.
    #[inline]
    pub fn held(&self, layout: &Layout, cell: Option<Cell>, tally: usize, clock: Time) -> f64 {
        let Some(Cell(cell)) = cell else { return layout.tallies[tally].term.empty() };
        let Span::Window(length) = layout.tallies[tally].span else {
            return self.totals[cell as usize * layout.tallies.len() + tally];
        };
        let timeline = self.timelines.get(&(cell, tally)).into_iter().flatten();
        timeline.rev().take_while(|(time, _)| *time > clock - length).map(|(_, term)| term).sum::<f64>() + 0.0
    }

    /// A total, with windows ending at `clock` and decay up to `aged_to`.
    #[inline]
    pub fn total(&self, layout: &Layout, cell: Option<Cell>, tally: usize, clock: Time, aged_to: Time) -> f64 {
        let held = self.held(layout, cell, tally, clock);
        match (cell, layout.tallies[tally].span) {
            (Some(Cell(cell)), Span::HalfLife(half_life)) => {
                let age = (aged_to - self.headers[cell as usize].anchor).0.max(0);
                held * (-(age as f64) / half_life.0 as f64).exp2()
            }
            _ => held,
        }
    }

    /// A situation's best `count` eligible items by one leading tally.
    pub fn leaders(&self, situation: Token, leader: usize, eligible: &ItemSet, count: usize) -> Vec<Scored> {
        let Some(&list) = self.listed.get(&situation) else { return Vec::new() };
        let Listing { items, heats } = &self.listings[list as usize];
        let mut best = TopK::new(count);
        for (items, heats) in items.chunks(16).zip(heats[leader].chunks(16)) {
            // No early exit, so that this compiles to a vector comparison.
            let floor = best.floor().max(f32::MIN);
            if heats.iter().fold(false, |any, &heat| any | (heat >= floor)) {
                let entering =
                    items.iter().zip(heats).filter(|&(&item, &heat)| heat >= floor && eligible.contains(item));
                entering.for_each(|(&item, &heat)| best.offer(item, heat));
            }
        }
        best.into_sorted()
    }
}

impl Term {
    /// NaN where the event adds nothing.
    #[inline]
    fn of(&self, fact: &Fact, lens: &Lens<'_>) -> f64 {
        match self {
            Self::One => 1.0,
            Self::Positive => f64::from(u8::from(fact.strength > 0.0)),
            Self::Impression => f64::from(u8::from(fact.weight == 0.0)),
            Self::Engagement => fact.strength.max(0.0).into(),
            Self::Present(measure) => f64::from(u8::from(!lens.measure(fact, measure).is_nan())),
            Self::Sum(measure) | Self::Last(measure) => lens.measure(fact, measure),
            Self::Square(measure) => lens.measure(fact, measure).powi(2),
            Self::LastTime(measure) if lens.measure(fact, measure).is_nan() => f64::NAN,
            Self::Newest | Self::Oldest | Self::LastTime(_) => fact.time().0 as f64,
        }
    }

    fn empty(&self) -> f64 {
        if matches!(self, Self::Newest | Self::Oldest | Self::Last(_) | Self::LastTime(_)) { f64::NAN } else { 0.0 }
    }
}
