use bytemuck::{Pod, Zeroable};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Dense;
use super::simd::{self, Simd, kernel};

/// Rows are fetched this many entries before they are needed.
const PREFETCH_AHEAD: usize = 12;

#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    pub index: u32,
    pub value: f32,
}

impl Entry {
    pub fn new(index: usize, value: f32) -> Self {
        Self { index: index as u32, value }
    }

    #[inline(always)]
    pub fn at(self) -> usize {
        self.index as usize
    }

    /// Adds up the entries that share an index, and orders them by it.
    pub fn merged(mut entries: Vec<Self>) -> Vec<Self> {
        entries.sort_unstable_by_key(|entry| u64::from(entry.index) << 32 | u64::from(entry.value.to_bits()));
        entries.dedup_by(|next, kept| (next.index == kept.index).then(|| kept.value += next.value).is_some());
        entries
    }

    pub fn length(entries: &[Self]) -> f32 {
        entries.iter().map(|entry| entry.value * entry.value).sum::<f32>().sqrt()
    }

    /// Scaled to a length of one.
    pub fn unit(mut entries: Vec<Self>) -> Vec<Self> {
        let length = Self::length(&entries).max(f32::MIN_POSITIVE);
        entries.iter_mut().for_each(|entry| entry.value /= length);
        entries
    }

    /// The `count` largest, largest first.
    pub fn best(mut entries: Vec<Self>, count: usize) -> Vec<Self> {
        let order = |a: &Self, b: &Self| b.value.total_cmp(&a.value).then(a.index.cmp(&b.index));
        if entries.len() > count {
            entries.select_nth_unstable_by(count, order);
            entries.truncate(count);
        }
        entries.sort_unstable_by(order);
        entries
    }

    /// The value at `index` among entries that are in order of it.
    pub fn find(entries: &[Self], index: usize) -> Option<f32> {
        entries.binary_search_by_key(&index, |entry| entry.at()).ok().map(|n| entries[n].value)
    }
}

/// Compressed sparse rows.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct Sparse {
    columns: usize,
    #[serde(with = "super::bytes")]
    starts: Vec<u64>,
    #[serde(with = "super::bytes")]
    entries: Vec<Entry>,
}

super::checked_when_read!(Sparse);

impl Sparse {
    fn is_whole(&self) -> bool {
        let has_rows = self.starts.first() == Some(&0)
            && self.starts.is_sorted()
            && self.starts.last() == Some(&(self.entries.len() as u64));
        has_rows && self.entries.iter().all(|entry| entry.at() < self.columns)
    }

    pub fn from_rows(columns: usize, rows: impl IntoIterator<Item = impl AsRef<[Entry]>>) -> Self {
        let rows: Vec<_> = rows.into_iter().collect();
        let entries = Vec::with_capacity(rows.iter().map(|row| row.as_ref().len()).sum());
        let mut matrix = Self { columns, starts: vec![0], entries };
        for row in rows {
            matrix.entries.extend_from_slice(row.as_ref());
            matrix.starts.push(matrix.entries.len() as u64);
        }
        matrix
    }

    pub fn rows(&self) -> usize {
        self.starts.len().saturating_sub(1)
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Empty past the last row.
    #[inline(always)]
    pub fn row(&self, row: usize) -> &[Entry] {
        match self.starts.get(row..row + 2) {
            Some(&[start, end]) => &self.entries[start as usize..end as usize],
            _ => &[],
        }
    }

    /// A row and all that follow it, for a kernel to look ahead into.
    #[inline(always)]
    pub fn onward(&self, row: usize) -> &[Entry] {
        &self.entries[self.starts[row] as usize..]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[Entry]> {
        (0..self.rows()).map(|row| self.row(row))
    }

    /// Drops the entries of some rows and of some columns, each given in order.
    pub fn clear(&mut self, rows: &[usize], columns: &[usize]) {
        let is_kept =
            |row, entry: &Entry| rows.binary_search(&row).is_err() && columns.binary_search(&entry.at()).is_err();
        let kept = self
            .iter()
            .enumerate()
            .map(|(n, row)| row.iter().filter(|entry| is_kept(n, entry)).copied().collect::<Vec<_>>());
        *self = Self::from_rows(self.columns, kept);
    }

    /// Replaces each value, given its row and its entry.
    pub fn map(mut self, value: impl Fn(usize, Entry) -> f32) -> Self {
        for (row, range) in self.starts.windows(2).enumerate() {
            self.entries[range[0] as usize..range[1] as usize]
                .iter_mut()
                .for_each(|entry| entry.value = value(row, *entry));
        }
        self
    }

    pub fn column_counts(&self) -> Vec<u32> {
        let mut counts = vec![0; self.columns];
        self.entries.iter().for_each(|entry| counts[entry.at()] += 1);
        counts
    }

    /// From entries in any order, each with its row, given how many each row has. A row's keep their order.
    pub fn dealt(
        columns: usize,
        counts: impl Iterator<Item = u32>,
        given: impl Iterator<Item = (usize, Entry)>,
    ) -> Self {
        let ends = counts.scan(0, |end, count| {
            *end += u64::from(count);
            Some(*end)
        });
        let starts: Vec<u64> = std::iter::once(0).chain(ends).collect();
        let (mut next, mut entries) = (starts.clone(), bytemuck::zeroed_vec(starts[starts.len() - 1] as usize));
        given.for_each(|(row, entry)| {
            entries[next[row] as usize] = entry;
            next[row] += 1;
        });
        Self { columns, starts, entries }
    }

    pub fn transpose(&self) -> Self {
        let turned = self
            .iter()
            .enumerate()
            .flat_map(|(row, held)| held.iter().map(move |entry| (entry.at(), Entry::new(row, entry.value))));
        Self::dealt(self.rows(), self.column_counts().into_iter(), turned)
    }

    pub fn times(&self, dense: &Dense) -> Dense {
        let mut product = Dense::zeros(self.rows(), dense.columns());
        product.blocks_mut().for_each(|(first, block)| add_product(self, first, dense, block));
        product
    }

    /// Adds to `block` the product with `dense` of the rows from `first` on.
    pub fn add_product(&self, first: usize, dense: &Dense, block: &mut [f32]) {
        add_product(self, first, dense, block);
    }
}

/// Fetches the rows that the four entries well after `position` will need.
#[inline(always)]
pub fn prefetch_ahead(onward: &[Entry], position: usize, dense: &Dense) {
    for entry in onward.get(position + PREFETCH_AHEAD..position + PREFETCH_AHEAD + 4).unwrap_or_default() {
        simd::prefetch(dense.row(entry.at()));
    }
}

/// Adds a row's product with `N` columns of `dense`, from `offset` on, to those of `sum`. Returns where they end.
#[inline(always)]
fn add_stripe<S: Simd, const N: usize>(
    simd: S,
    sparse: &Sparse,
    row: usize,
    dense: &Dense,
    offset: usize,
    sum: &mut [f32],
) -> usize {
    // Both sums stay in registers, and neither waits for the other.
    let (mut even, mut odd, (fours, rest)) = ([0.0; N], [0.0; N], sparse.row(row).as_chunks::<4>());
    let (values, width) = (&dense.values()[offset.min(dense.values().len())..], dense.width());
    let stripe = |entry: &Entry| &values[entry.at() * width..][..N];
    for (n, [a, b, c, d]) in fours.iter().enumerate() {
        if offset == 0 && !dense.is_cached() {
            prefetch_ahead(sparse.onward(row), 4 * n, dense);
        }
        simd::add_all(simd, &mut even, [a.value, c.value], [stripe(a), stripe(c)]);
        simd::add_all(simd, &mut odd, [b.value, d.value], [stripe(b), stripe(d)]);
    }
    for entry in rest {
        simd::add(simd, &mut even, entry.value, stripe(entry));
    }
    simd::add_all(simd, &mut sum[offset..][..N], [1.0; 2], [&even, &odd]);
    offset + N
}

kernel! {
    fn add_product<'a>(simd, sparse: &'a Sparse, first: usize, dense: &'a Dense, block: &'a mut [f32]) -> () {
        for (row, sum) in (first..).zip(block.chunks_exact_mut(dense.width())) {
            let mut done = 0;
            while done < sum.len() {
                done = match sum.len() - done {
                    64.. => add_stripe::<_, 64>(simd, sparse, row, dense, done, sum),
                    32.. => add_stripe::<_, 32>(simd, sparse, row, dense, done, sum),
                    _ => add_stripe::<_, 16>(simd, sparse, row, dense, done, sum),
                };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_product_of_any_width_matches_the_dense_one() {
        let (matrix, plain) = crate::maths::random_sparse(150, 40, 0);
        for columns in [1, 16, 17, 48, 64, 80, 200] {
            let dense = Dense::random(40, columns, (-1.0, 1.0), 0);
            let (product, exact) =
                (matrix.times(&dense), &plain * faer::Mat::from_fn(40, columns, |i, j| f64::from(dense.row(i)[j])));
            assert!(
                itertools::iproduct!(0..150, 0..columns)
                    .all(|(i, j)| (f64::from(product.row(i)[j]) - exact[(i, j)]).abs() < 1e-4)
            );
        }
    }
}
