use std::sync::Arc;

const CHUNK: usize = 1 << 10;

/// A vector whose clones share their chunks, so that a clone is free and a write copies only the chunk it touches.
#[derive(Debug, Clone)]
pub struct SharedVec<T> {
    chunks: Arc<Vec<Arc<Vec<T>>>>,
    len: usize,
}

impl<T> Default for SharedVec<T> {
    fn default() -> Self {
        Self { chunks: Arc::default(), len: 0 }
    }
}

impl<T: Clone> SharedVec<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn get(&self, position: usize) -> Option<&T> {
        self.chunks.get(position / CHUNK)?.get(position % CHUNK)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.chunks.iter().flat_map(|chunk| chunk.iter())
    }

    pub fn extend(&mut self, values: impl IntoIterator<Item = T>) {
        let mut values = values.into_iter().peekable();
        while values.peek().is_some() {
            let chunks = Arc::make_mut(&mut self.chunks);
            if self.len.is_multiple_of(CHUNK) {
                chunks.push(Arc::new(Vec::with_capacity(CHUNK)));
            }
            let open = Arc::make_mut(&mut chunks[self.len / CHUNK]);
            let before = open.len();
            open.extend(values.by_ref().take(CHUNK - before));
            self.len += open.len() - before;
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
        &mut Arc::make_mut(&mut Arc::make_mut(&mut self.chunks)[position / CHUNK])[position % CHUNK]
    }

    /// The positions at which this differs from an earlier clone. Shared chunks are skipped unread.
    pub fn changed_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = usize> + 'a
    where
        T: PartialEq,
    {
        let unshared = if Arc::ptr_eq(&self.chunks, &earlier.chunks) { 0 } else { self.chunks.len() };
        (0..unshared)
            .filter(|&n| earlier.chunks.get(n).is_none_or(|old| !Arc::ptr_eq(old, &self.chunks[n])))
            .flat_map(|n| n * CHUNK..n * CHUNK + self.chunks[n].len())
            .filter(|&position| self.get(position) != earlier.get(position))
    }
}
