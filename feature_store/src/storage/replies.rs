//! The log of replies, and the named documents that configure serving.

use rusqlite::params;

use super::{Store, parsed, record_from_json, record_to_json};
use crate::records::{DocumentKind, Documents, Reply, ReplySelector, Version};
use crate::{Error, Result, Time};

fn json(value: &impl serde::Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| Error::Storage(error.to_string()))
}

impl Store {
    pub fn documents(&self) -> Result<Documents> {
        let read = |row: &rusqlite::Row<'_>| Ok(((parsed(row, 0, str::parse)?, row.get(1)?), row.get(2)?));
        Ok(self.select("SELECT kind, name, body FROM documents", [], read)?.into_iter().collect())
    }

    /// Without a body, deletes it. Returns whether anything was written.
    pub fn set_document(&self, kind: DocumentKind, name: &str, body: Option<&str>) -> Result<bool> {
        let kind = <&str>::from(kind);
        Ok(0 < match body {
            Some(body) => self.execute("INSERT OR REPLACE INTO documents VALUES (?, ?, ?)", [kind, name, body])?,
            None => self.execute("DELETE FROM documents WHERE kind = ? AND name = ?", [kind, name])?,
        })
    }

    /// A reply whose id is stored already is skipped.
    pub fn add_replies(&self, replies: &[Reply]) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO replies VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        for reply in replies {
            let Reply { id, time, expires, writer, user, group, placement, experiment, arm, model, version, .. } =
                reply;
            let (context, history, cart, items) =
                (record_to_json(&reply.context), json(&reply.history)?, json(&reply.cart)?, json(&reply.items)?);
            self.execute(
                sql,
                params![
                    id, time.0, expires.0, writer, user, group, placement, experiment, arm, model, version.0, context,
                    history, cart, items
                ],
            )?;
        }
        Ok(())
    }

    pub fn expire_replies(&self, now: Time) -> Result<usize> {
        self.execute("DELETE FROM replies WHERE expires <= ?", [now.0])
    }

    /// At most `limit` replies after row `after`, oldest first, each with its row.
    pub fn replies(&self, selector: &ReplySelector, after: u64, limit: usize) -> Result<Vec<(u64, Reply)>> {
        let sql = r#"SELECT idx, id, time, expires, writer, user, "group", placement, experiment, arm, model, version, context, history, cart, items
                     FROM replies WHERE idx > ?1 AND expires > ?2 AND (?3 IS NULL OR experiment = ?3) AND (?4 IS NULL OR writer <> ?4)
                     ORDER BY idx LIMIT ?5"#;
        self.select(
            sql,
            params![after as i64, Time::now().0, selector.experiment, selector.other_than_writer, limit as i64],
            |row| {
                let reply = Reply {
                    id: row.get(1)?,
                    time: Time(row.get(2)?),
                    expires: Time(row.get(3)?),
                    writer: row.get(4)?,
                    user: row.get(5)?,
                    group: row.get(6)?,
                    placement: row.get(7)?,
                    experiment: row.get(8)?,
                    arm: row.get(9)?,
                    model: row.get(10)?,
                    version: Version(row.get(11)?),
                    context: parsed(row, 12, record_from_json)?,
                    history: parsed(row, 13, |text| serde_json::from_str(text))?,
                    cart: parsed(row, 14, |text| serde_json::from_str(text))?,
                    items: parsed(row, 15, |text| serde_json::from_str(text))?,
                };
                Ok((row.get::<_, i64>(0)? as u64, reply))
            },
        )
    }

    pub fn last_reply(&self) -> Result<u64> {
        self.select_one("SELECT coalesce(max(idx), 0) FROM replies", [], |row| {
            row.get::<_, i64>(0).map(|row| row as u64)
        })
    }
}
