//! A packed copy of the events, which loads several times faster than their rows.
//!
//! The rows are the record. A block is written with the row that fills it, and again when one of its rows is deleted.
//! Where a block is missing or damaged, the rows are read.

use std::ops::Range;

use bitpacking::{BitPacker, BitPacker4x};
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use super::{Store, params};
use crate::{Event, EventIx, Index, Result, Time};

/// The events in a block. Deleting an event rewrites its block, which should cost about what rewriting its page does.
const BLOCK: usize = 1 << 12;
const COLUMNS: usize = 9;

type Column = [u32; BLOCK];

fn cells(event: &Event) -> [u32; COLUMNS] {
    fn cell<I: Index>(index: Option<I>) -> u32 {
        index.map_or(0, |index| index.get() as u32 + 1)
    }
    let Event { time: Time(time), value, kind, user, item, group, context } = *event;
    let value = value.to_bits();
    [
        time as u32,
        (time >> 32) as u32,
        value as u32,
        (value >> 32) as u32,
        cell(kind),
        cell(user),
        cell(item),
        cell(group),
        cell(context),
    ]
}

#[inline]
fn event([time_low, time_high, value_low, value_high, kind, user, item, group, context]: [u32; COLUMNS]) -> Event {
    fn index<I: Index>(cell: u32) -> Option<I> {
        cell.checked_sub(1).map(|position| I::new(position as usize))
    }
    Event {
        time: Time(i64::from(time_high) << 32 | i64::from(time_low)),
        value: f64::from_bits(u64::from(value_high) << 32 | u64::from(value_low)),
        kind: index(kind),
        user: index(user),
        item: index(item),
        group: index(group),
        context: index(context),
    }
}

/// Each column is its least cell, a shift, a width, and then `(cell - least) >> shift` in so many bits for each event.
fn pack(events: &[Event]) -> Vec<u8> {
    let (packer, mut bytes, mut columns) = (BitPacker4x::new(), Vec::new(), vec![[0; BLOCK]; COLUMNS]);
    for (n, event) in events.iter().enumerate() {
        columns.iter_mut().zip(cells(event)).for_each(|(column, cell)| column[n] = cell);
    }
    for column in &mut columns {
        let least = column.iter().fold(u32::MAX, |least, cell| least.min(*cell));
        let used = column.iter().fold(0, |used, cell| used | (cell - least));
        let shift = used.trailing_zeros() % u32::BITS;
        let width = (u32::BITS - (used >> shift).leading_zeros()) as u8;
        column.iter_mut().for_each(|cell| *cell = (*cell - least) >> shift);
        bytes.extend(least.to_le_bytes().into_iter().chain([shift as u8, width]));
        for run in column.as_chunks::<{ BitPacker4x::BLOCK_LEN }>().0 {
            let end = bytes.len();
            bytes.resize(end + BitPacker4x::compressed_block_size(width), 0);
            packer.compress(run, &mut bytes[end..], width);
        }
    }
    bytes
}

fn unpack(mut bytes: &[u8], columns: &mut [Column; COLUMNS]) -> Option<()> {
    let packer = BitPacker4x::new();
    for column in columns {
        let (&[least @ .., shift @ ..32, width @ ..=32], rest) = bytes.split_first_chunk::<6>()? else { return None };
        let mut packed;
        (packed, bytes) = rest.split_at_checked(BLOCK / 8 * usize::from(width))?;
        for run in column.as_chunks_mut::<{ BitPacker4x::BLOCK_LEN }>().0 {
            packed = &packed[packer.decompress(packed, run, width)..];
        }
        column.iter_mut().for_each(|cell| *cell = (*cell << shift).wrapping_add(u32::from_le_bytes(least)));
    }
    Some(())
}

impl Store {
    /// One event for each index in `range`, with gaps for those that are deleted.
    pub fn events(&self, range: Range<usize>) -> Result<Vec<Event>> {
        let (mut events, whole) = (Vec::with_capacity(range.len()), range.start.div_ceil(BLOCK)..range.end / BLOCK);
        let mut in_rows = Vec::new();
        if !whole.is_empty() {
            let sql = "SELECT idx, checksum, data FROM event_blocks WHERE idx >= ?1 AND idx < ?2 ORDER BY idx";
            let mut columns = Box::new([[0; BLOCK]; COLUMNS]);
            self.for_each(sql, params![whole.start as i64, whole.end as i64], |row| {
                let bytes = row.cell(2)?.as_bytes().unwrap_or_default();
                if row.get::<i64>(1)? == xxh3_64(bytes) as i64 && unpack(bytes, &mut columns).is_some() {
                    let start = row.count(0)? * BLOCK - range.start;
                    in_rows.push(events.len()..start);
                    events.resize(start, Event::GAP);
                    events.extend((0..BLOCK).map(|n| event(std::array::from_fn(|column| columns[column][n]))));
                }
                Ok(())
            })?;
        }
        in_rows.push(events.len()..range.len());
        events.resize(range.len(), Event::GAP);
        for part in in_rows.into_iter().filter(|part| !part.is_empty()) {
            self.read_event_rows(range.start + part.start, &mut events[part])?;
        }
        Ok(events)
    }

    /// Packs the blocks that are filled by `added`, the events from index `first` on.
    pub(super) fn fill_blocks(&self, first: usize, added: impl ExactSizeIterator<Item = Event>) -> Result<()> {
        let (filled, mut added) = (first / BLOCK..(first + added.len()) / BLOCK, added);
        filled.into_iter().try_for_each(|block| {
            let mut events = self.events(block * BLOCK..first.max(block * BLOCK))?;
            events.extend(added.by_ref().take(BLOCK - events.len()));
            self.set_block(block, &events)
        })
    }

    /// Writes every block again from the rows.
    pub(super) fn pack_all_blocks(&self) -> Result<()> {
        (0..self.position()?.next_event / BLOCK).try_for_each(|block| {
            let mut events = vec![Event::GAP; BLOCK];
            self.read_event_rows(block * BLOCK, &mut events)?;
            self.set_block(block, &events)
        })
    }

    /// Leaves gaps where these events were.
    pub(super) fn clear_in_blocks(&self, deleted: impl Iterator<Item = EventIx>) -> Result<()> {
        let filled = self.position()?.next_event / BLOCK;
        let deleted = deleted.map(Index::get).filter(|index| index / BLOCK < filled).sorted_unstable().collect_vec();
        deleted.chunk_by(|a, b| a / BLOCK == b / BLOCK).try_for_each(|deleted| {
            let block = deleted[0] / BLOCK;
            let mut events = self.events(block * BLOCK..(block + 1) * BLOCK)?;
            deleted.iter().for_each(|index| events[index % BLOCK] = Event::GAP);
            self.set_block(block, &events)
        })
    }

    fn set_block(&self, block: usize, events: &[Event]) -> Result<()> {
        let sql =
            "INSERT INTO event_blocks VALUES (?1, ?2, ?3) ON CONFLICT (idx) DO UPDATE SET checksum = ?2, data = ?3";
        let bytes = pack(events);
        self.execute(sql, params![block as i64, xxh3_64(&bytes) as i64, bytes.as_slice()]).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::super::{Location, StoredEvent};
    use super::*;
    use crate::Side;

    #[test]
    fn blocks_give_what_the_rows_hold_after_any_writes_and_when_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let location = Location::File(folder.path().join("a.sqlite"));
        let store = location.prepare().and_then(|()| location.store()).unwrap();
        let (mut random, mut end) = (Xoshiro256PlusPlus::seed_from_u64(0), 0);
        let are_alike = |range: Range<usize>| {
            let mut rows = vec![Event::GAP; range.len()];
            store.read_event_rows(range.start, &mut rows).unwrap();
            store.events(range).unwrap().iter().map(cells).eq(rows.iter().map(cells))
        };
        for (step, added) in [1, BLOCK - 2, 1, 2 * BLOCK + 7, BLOCK - 7, 3 * BLOCK, 100].into_iter().enumerate() {
            let most = 1 << (4 * step + 1);
            let mut number = || random.random_bool(0.9).then(|| random.random_range(0..most));
            let event = |_| StoredEvent {
                time: number().map(|number| Time((number as i64 - 9) * 1_000_000)),
                item: number().map(|number| Index::new(number % 50)),
                user: Some(Index::new(7)),
                group: number().map(Index::new),
                context: number().map(Index::new),
                kind: None,
                value: number().map(|number| number as f64 / 10.0 - 3.0),
            };
            let events = (0..added).map(event).map(|event| (event, None)).collect_vec();
            end += added;
            let deleted = (0..step).map(|_| EventIx::new(random.random_range(0..end))).collect_vec();
            let write = || {
                store.add_events(&events)?;
                store.delete_events(step as u64, &deleted)?;
                store.erase(Side::Item, &[step].into(), Time(0))
            };
            store.write(write).unwrap();
            assert!(are_alike(0..end) && are_alike(random.random_range(0..end)..end) && are_alike(0..end / 2));
        }
        let sound = || store.select("SELECT data FROM event_blocks", &[], |row| row.get::<Vec<u8>>(0)).unwrap();
        let is_sound = |bytes: &[u8]| unpack(bytes, &mut [[0; BLOCK]; COLUMNS]).is_some();
        assert_eq!(sound().iter().filter(|bytes| is_sound(bytes) && !is_sound(&bytes[..bytes.len() - 1])).count(), 7);
        store
            .execute("UPDATE event_blocks SET data = (SELECT data FROM event_blocks WHERE idx = 0) WHERE idx = 2", &[])
            .unwrap();
        store.execute("DELETE FROM event_blocks WHERE idx = 4", &[]).unwrap();
        assert!(are_alike(0..end));
    }
}
