//! Removing every row about some users or items. An index is never reused, so its row stays, with an empty id.

use std::collections::BTreeSet;

use fixedbitset::FixedBitSet;
use itertools::Itertools;

use super::{Store, params, to_json};
use crate::records::Shown;
use crate::{EventIx, Index, Result, Side, Time};

impl Store {
    pub fn add_merged_guest(&self, guest: &str, user: &str) -> Result<()> {
        self.execute("INSERT INTO merged_guests VALUES (?1, ?2) ON CONFLICT DO NOTHING", params![guest, user]).map(drop)
    }

    /// Deletes the log's replies to these users and to the guests that they were, and returns all their ids.
    pub fn erase_visits(&self, users: Vec<String>) -> Result<BTreeSet<String>> {
        let (mut all, mut waiting) = (BTreeSet::new(), users);
        while let Some(user) = waiting.pop() {
            let sql = r#"DELETE FROM merged_guests WHERE "user" = ?1 OR guest = ?1 RETURNING guest"#;
            let guests = self.select(sql, params![user], |row| row.get::<String>(0))?;
            waiting.extend(guests.into_iter().filter(|guest| *guest != user && !all.contains(guest)));
            all.insert(user);
        }
        self.delete_replies(r#""user""#, &all).map(|()| all)
    }

    /// In one pass, as the log has no index on its users or groups.
    fn delete_replies(&self, column: &str, names: &BTreeSet<String>) -> Result<()> {
        let sql = format!("SELECT idx, {column} FROM replies WHERE {column} IS NOT NULL");
        let mut rows = Vec::new();
        self.for_each(&sql, &[], |row| {
            rows.extend(names.contains(&row.get::<String>(1)?).then_some([row.get::<i64>(0)?]));
            Ok(())
        })?;
        self.execute_each("DELETE FROM replies WHERE idx = ?1", rows).map(drop)
    }

    fn erase_impressions(&self, items: &BTreeSet<usize>) -> Result<()> {
        let (is_kept, mut changed) = (|item: &u32| !items.contains(&(*item as usize)), Vec::new());
        self.for_each("SELECT idx, history, cart, items FROM replies", &[], |row| {
            let (mut history, mut cart, mut shown): (Vec<u32>, Vec<u32>, Vec<Shown>) =
                (row.json(1)?, row.json(2)?, row.json(3)?);
            if !history.iter().chain(&cart).chain(shown.iter().map(|one| &one.item)).all(is_kept) {
                history.retain(is_kept);
                cart.retain(is_kept);
                shown.retain(|one| is_kept(&one.item));
                changed.push([
                    row.get::<rusqlite::types::Value>(0)?,
                    to_json(&history)?.into(),
                    to_json(&cart)?.into(),
                    to_json(&shown)?.into(),
                ]);
            }
            Ok(())
        })?;
        self.execute_each("UPDATE replies SET history = ?2, cart = ?3, items = ?4 WHERE idx = ?1", changed).map(drop)
    }

    /// Removes their events, attributes and ids, and items from the log. Returns how many events there were.
    pub fn erase(&self, side: Side, indices: &BTreeSet<usize>, now: Time) -> Result<usize> {
        if indices.is_empty() {
            return Ok(0);
        }
        let list = indices.iter().join(",");
        let sql = format!("DELETE FROM events WHERE {side}_idx IN ({list}) RETURNING idx");
        let events = self.select(&sql, &[], |row| row.count(0).map(EventIx::new))?;
        self.clear_in_blocks(events.iter().copied())?;
        if side == Side::Item {
            self.erase_impressions(indices)?;
        }
        self.execute(&format!("UPDATE {side}s SET id = '' WHERE idx IN ({list})"), &[])?;
        self.execute(&format!("DELETE FROM attribute_edits WHERE side = '{side}' AND entity_idx IN ({list})"), &[])?;
        self.mark_deleted(side, indices.iter().copied(), now)?;
        Ok(events.len())
    }

    /// Empties the groups and contexts that no event has. Nothing says whose they were once an event has been edited or
    /// deleted, so all of them go. Returns the groups' ids, and whether anything went.
    pub fn erase_unused(&self) -> Result<(BTreeSet<String>, bool)> {
        let [_, _, groups, _, contexts] = self.ends()?;
        let mut used = [groups, contexts].map(FixedBitSet::with_capacity);
        self.for_each("SELECT group_idx, context_idx FROM events", &[], |row| {
            for (column, used) in used.iter_mut().enumerate() {
                let index = row.get::<Option<u32>>(column)?.map(|index| index as usize);
                used.extend(index.filter(|&index| index < used.len()));
            }
            Ok(())
        })?;
        let [groups, contexts] = used.each_ref().map(|used| used.zeroes().map(|index| [index as i64]).collect_vec());
        let mut ids = BTreeSet::new();
        for [group] in &groups {
            ids.extend(self.select("SELECT id FROM groups WHERE idx = ?1 AND id <> ''", params![group], |row| {
                row.get::<String>(0)
            })?);
        }
        self.execute_each("UPDATE groups SET id = '' WHERE idx = ?1", groups)?;
        let emptied =
            self.execute_each("UPDATE contexts SET fields = '{}' WHERE idx = ?1 AND fields <> '{}'", contexts)?;
        let is_changed = !ids.is_empty() || emptied.contains(&1);
        Ok((ids, is_changed))
    }

    pub fn erase_replies_to_groups(&self, groups: &BTreeSet<String>) -> Result<()> {
        self.delete_replies(r#""group""#, groups)
    }

    /// Each guest, with a user that it was merged into.
    pub fn merged_guests(&self) -> Result<Vec<(String, String)>> {
        self.select(r#"SELECT guest, "user" FROM merged_guests"#, &[], |row| Ok((row.get(0)?, row.get(1)?)))
    }
}
