use serde::{Deserialize, Serialize};

use super::Entry;

/// Sparse rows of positive weights at four bytes each: a column's index, and in the bits that it leaves, the weight as
/// a share of its row's largest. With a million columns, that is twelve bits.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct Packed {
    weight_bits: u32,
    #[serde(with = "super::bytes")]
    ends: Vec<u64>,
    #[serde(with = "super::bytes")]
    steps: Vec<f32>,
    #[serde(with = "super::bytes")]
    entries: Vec<u32>,
}

super::checked_when_read!(Packed);

impl Packed {
    fn is_whole(&self) -> bool {
        let has_rows = self.ends.is_sorted() && self.ends.last().copied().unwrap_or(0) == self.entries.len() as u64;
        has_rows && self.ends.len() == self.steps.len() && self.weight_bits < u32::BITS
    }

    pub fn new(columns: usize) -> Self {
        Self {
            weight_bits: (columns as u32).leading_zeros().min(20),
            ends: Vec::new(),
            steps: Vec::new(),
            entries: Vec::new(),
        }
    }

    pub fn push(&mut self, row: &[Entry]) {
        let levels = (1 << self.weight_bits) - 1;
        let step = row.iter().fold(0.0, |largest, entry| entry.value.max(largest)) / levels as f32;
        let pack = |entry: &Entry| entry.index << self.weight_bits | ((entry.value / step + 0.5) as u32).min(levels);
        self.entries.extend(row.iter().map(pack));
        self.ends.push(self.entries.len() as u64);
        self.steps.push(step);
    }

    /// The rows of each part in turn.
    pub fn concat(columns: usize, parts: &[Self]) -> Self {
        let mut whole = Self::new(columns);
        whole.entries.reserve(parts.iter().map(|part| part.entries.len()).sum());
        for part in parts {
            whole.ends.extend(part.ends.iter().map(|end| end + whole.entries.len() as u64));
            whole.steps.extend_from_slice(&part.steps);
            whole.entries.extend_from_slice(&part.entries);
        }
        whole
    }

    /// Empties these rows of a square matrix, and the same columns. They are in order.
    pub fn clear(&mut self, positions: &[usize]) {
        let is_kept = |position: usize| positions.binary_search(&position).is_err();
        let (mut entries, mut start) = (Vec::with_capacity(self.entries.len()), 0);
        for (row, end) in self.ends.iter_mut().enumerate() {
            let own = if is_kept(row) { &self.entries[start..*end as usize] } else { &[] };
            entries.extend(own.iter().filter(|&&entry| is_kept((entry >> self.weight_bits) as usize)));
            start = std::mem::replace(end, entries.len() as u64) as usize;
        }
        self.entries = entries;
        super::clear(&mut self.steps, positions);
    }

    pub fn is_finite(&self) -> bool {
        self.steps.iter().all(|step| step.is_finite())
    }

    pub fn row(&self, row: usize) -> impl Iterator<Item = Entry> + '_ {
        let (start, step) = (row.checked_sub(1).map_or(0, |before| self.ends[before]), self.steps[row]);
        self.entries[start as usize..self.ends[row] as usize].iter().map(move |packed| Entry {
            index: packed >> self.weight_bits,
            value: step * (packed & ((1 << self.weight_bits) - 1)) as f32,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_come_back_to_within_a_step() {
        let rows = [vec![Entry::new(999_999, 2.0), Entry::new(0, 0.37)], vec![], vec![Entry::new(7, 1e-3)]];
        let part = |row: &Vec<Entry>| {
            let mut part = Packed::new(1_000_000);
            part.push(row);
            part
        };
        let packed = Packed::concat(1_000_000, &rows.each_ref().map(part));
        for (n, row) in rows.iter().enumerate() {
            for (found, exact) in itertools::zip_eq(packed.row(n), row) {
                assert!(found.index == exact.index && (found.value - exact.value).abs() < row[0].value / 4_000.0);
            }
        }
    }
}
