//! Removing every row about some users or items. An index is never reused, so its row stays, with an empty id.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{AttributeEdit, Store, params, to_json};
use crate::records::{Edit, Erased, Shown};
use crate::{EventIx, Index, Record, Result, Side, Time};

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

    /// Those of `indices` that no event has in `column`.
    fn orphans(&self, column: &str, indices: impl Iterator<Item = i64>) -> Result<Vec<[i64; 1]>> {
        let mut orphans: BTreeSet<i64> = indices.collect();
        if !orphans.is_empty() {
            let sql = format!("SELECT DISTINCT {column} FROM events WHERE {column} IN ({})", orphans.iter().join(","));
            self.for_each(&sql, &[], |row| row.get(0).map(|index| _ = orphans.remove(&index)))?;
        }
        Ok(orphans.into_iter().map(|index| [index]).collect())
    }

    /// Removes their events, with the groups and contexts that only those had, and their attributes and ids. Returns how
    /// many events there were.
    pub fn erase(&self, side: Side, indices: &BTreeSet<usize>, now: Time) -> Result<usize> {
        if indices.is_empty() {
            return Ok(0);
        }
        let list = indices.iter().join(",");
        let sql = format!("DELETE FROM events WHERE {side}_idx IN ({list}) RETURNING group_idx, context_idx, idx");
        let events = self.select(&sql, &[], |row| {
            Ok((row.get::<Option<i64>>(0)?, row.get::<Option<i64>>(1)?, row.get::<u32>(2)?))
        })?;
        self.clear_in_blocks(events.iter().map(|(.., index)| EventIx::new(*index as usize)))?;
        let groups = self.orphans("group_idx", events.iter().filter_map(|(group, ..)| *group))?;
        if side == Side::User {
            let name = |[group]: &[i64; 1]| {
                self.select_one("SELECT id FROM groups WHERE idx = ?1", params![group], |row| row.get(0))
            };
            self.delete_replies(r#""group""#, &groups.iter().map(name).collect::<Result<_>>()?)?;
        } else {
            self.erase_impressions(indices)?;
        }
        self.execute_each("UPDATE groups SET id = '' WHERE idx = ?1", groups)?;
        let contexts = self.orphans("context_idx", events.iter().filter_map(|(_, context, _)| *context))?;
        self.execute_each("UPDATE contexts SET fields = '{}' WHERE idx = ?1", contexts)?;
        self.execute(&format!("UPDATE {side}s SET id = '' WHERE idx IN ({list})"), &[])?;
        self.execute(&format!("DELETE FROM attribute_edits WHERE side = '{side}' AND entity_idx IN ({list})"), &[])?;
        let deletion = |&entity| AttributeEdit {
            side,
            entity,
            edit: Edit::Delete,
            time: None,
            arrived: now,
            values: Record::new(),
        };
        self.add_attribute_edits(&indices.iter().map(deletion).collect_vec())?;
        Ok(events.len())
    }

    /// All that have ever been erased.
    pub fn erased(&self) -> Result<Erased> {
        let of = |table| {
            self.select(&format!("SELECT idx FROM {table} WHERE id = '' ORDER BY idx"), &[], |row| {
                Ok(row.get::<u32>(0)? as usize)
            })
        };
        Ok(Erased { users: of("users")?, items: of("items")? })
    }
}
