use std::sync::Arc;

const CHUNK: usize = 1 << 10;
/// The chunks in a shelf.
const SHELF: usize = 1 << 7;

type Shelf<T> = Arc<[Arc<[T]>]>;

/// A vector whose clones share their chunks, so that a clone is free and a write copies only the chunk it touches, and
/// the two short lists that lead to it.
#[derive(Debug, Clone)]
pub struct SharedVec<T> {
    /// Every chunk has its full length, and the last is padded.
    shelves: Arc<Vec<Shelf<T>>>,
    len: usize,
}

impl<T> Default for SharedVec<T> {
    fn default() -> Self {
        Self { shelves: Arc::default(), len: 0 }
    }
}

impl<T: Clone> SharedVec<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    fn chunk(&self, n: usize) -> Option<&Arc<[T]>> {
        self.shelves.get(n / SHELF)?.get(n % SHELF)
    }

    fn chunk_mut(&mut self, n: usize) -> &mut [T] {
        Arc::make_mut(&mut Arc::make_mut(&mut Arc::make_mut(&mut self.shelves)[n / SHELF])[n % SHELF])
    }

    #[inline]
    pub fn get(&self, position: usize) -> Option<&T> {
        if position < self.len { self.chunk(position / CHUNK)?.get(position % CHUNK) } else { None }
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.range(0..self.len)
    }

    /// As far as it reaches.
    pub fn range(&self, range: std::ops::Range<usize>) -> impl Iterator<Item = &T> {
        let end = range.end.min(self.len);
        let start = range.start.min(end);
        let chunks = (start / CHUNK..end.div_ceil(CHUNK)).filter_map(|n| Some((self.chunk(n)?, n * CHUNK)));
        chunks.flat_map(move |(chunk, first)| &chunk[start.saturating_sub(first)..CHUNK.min(end - first)])
    }

    pub fn extend(&mut self, values: impl IntoIterator<Item = T>) {
        let mut values = values.into_iter().peekable();
        while let Some(next) = values.peek() {
            let (n, filled) = (self.len / CHUNK, self.len % CHUNK);
            if filled == 0 {
                let shelves = Arc::make_mut(&mut self.shelves);
                shelves.extend((n % SHELF == 0).then(|| vec![Arc::default(); SHELF].into()));
                Arc::make_mut(&mut shelves[n / SHELF])[n % SHELF] = std::iter::repeat_n(next.clone(), CHUNK).collect();
            }
            self.len += self.chunk_mut(n)[filled..]
                .iter_mut()
                .zip(&mut values)
                .map(|(slot, value)| *slot = value)
                .fold(0, |count, ()| count + 1);
        }
    }

    /// The value at `position`, after growing with defaults to reach it.
    pub fn slot(&mut self, position: usize) -> &mut T
    where
        T: Default,
    {
        if position >= self.len {
            self.extend(std::iter::repeat_n(T::default(), position + 1 - self.len));
        }
        &mut self.chunk_mut(position / CHUNK)[position % CHUNK]
    }

    /// The positions at which this differs from an earlier clone. Shared chunks are skipped unread.
    pub fn changed_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = usize> + 'a
    where
        T: PartialEq,
    {
        let unshared = if Arc::ptr_eq(&self.shelves, &earlier.shelves) { 0 } else { self.len.div_ceil(CHUNK) };
        (0..unshared)
            .filter(|&n| !self.chunk(n).zip(earlier.chunk(n)).is_some_and(|(new, old)| Arc::ptr_eq(new, old)))
            .flat_map(|n| n * CHUNK..self.len.min((n + 1) * CHUNK))
            .filter(|&position| self.get(position) != earlier.get(position))
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn it_and_its_clones_behave_as_plain_vectors() {
        let (mut random, mut shared, mut plain) =
            (Xoshiro256PlusPlus::seed_from_u64(0), SharedVec::default(), Vec::new());
        for added in [0, 1, CHUNK - 1, CHUNK, 5, SHELF * CHUNK - 2 * CHUNK - 6, 0, 3 * CHUNK] {
            let (earlier, was) = (shared.clone(), plain.clone());
            let values: Vec<u32> = (0..added).map(|_| random.random()).collect();
            shared.extend(values.clone());
            plain.extend(values);
            for position in [random.random_range(0..=plain.len()), plain.len()] {
                plain.resize(plain.len().max(position + 1), 0);
                (*shared.slot(position), plain[position]) = (7, 7);
            }
            assert!(shared.iter().eq(&plain) && earlier.iter().eq(&was));
            let [start, end] = [(); 2].map(|()| random.random_range(0..plain.len() + 9));
            assert!(shared.range(start..end).eq(plain.iter().take(end).skip(start)));
            assert!((0..plain.len() + 2).all(|n| shared.get(n) == plain.get(n)));
            assert!(shared.changed_since(&earlier).eq((0..plain.len()).filter(|&n| plain.get(n) != was.get(n))));
        }
    }
}
