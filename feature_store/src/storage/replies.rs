//! The log of replies, and the named documents that configure serving.

use rusqlite::types::Value as Owned;

use super::{Row, Store, params, record_from_json, record_to_json, to_json};
use crate::records::{DocumentKind, Documents, Reply, ReplySelector, Version};
use crate::{Result, Time};

impl Store {
    pub fn documents(&self) -> Result<Documents> {
        let read = |row: &Row<'_>| Ok(((row.parsed(0, str::parse)?, row.get(1)?), row.get(2)?));
        Ok(self.select("SELECT kind, name, body FROM documents", &[], read)?.into_iter().collect())
    }

    /// Without a body, deletes it. Returns whether anything was written.
    pub fn set_document(&self, kind: DocumentKind, name: &str, body: Option<&str>) -> Result<bool> {
        let kind = <&str>::from(kind);
        Ok(0 < match body {
            Some(body) => self.execute(
                "INSERT INTO documents VALUES (?1, ?2, ?3) ON CONFLICT (kind, name) DO UPDATE SET body = ?3",
                params![kind, name, body],
            )?,
            None => self.execute("DELETE FROM documents WHERE kind = ?1 AND name = ?2", params![kind, name])?,
        })
    }

    /// A reply whose id is stored already is skipped.
    pub fn add_replies(&self, replies: &[&Reply]) -> Result<()> {
        let sql = "INSERT INTO replies VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16) ON CONFLICT DO NOTHING";
        let row = |(row, reply): (i64, &Reply)| -> Result<[Owned; 16]> {
            let Reply {
                id,
                time,
                expires,
                writer,
                user,
                group,
                placement,
                experiment,
                arm,
                model,
                version,
                context,
                history,
                cart,
                items,
            } = reply.clone();
            Ok([
                row.into(),
                id.into(),
                time.0.into(),
                expires.0.into(),
                writer.into(),
                user.into(),
                group.into(),
                placement.into(),
                experiment.into(),
                arm.into(),
                model.into(),
                version.0.into(),
                record_to_json(&context).into(),
                to_json(&history)?.into(),
                to_json(&cart)?.into(),
                to_json(&items)?.into(),
            ])
        };
        self.execute_each(
            sql,
            (self.last_reply()? as i64 + 1..).zip(replies.iter().copied()).map(row).collect::<Result<Vec<_>>>()?,
        )?;
        self.execute("UPDATE state SET last_reply = last_reply + ?1", params![replies.len() as i64]).map(drop)
    }

    /// Leaves those of experiments, which are deleted as they are archived.
    pub fn expire_replies(&self, now: Time) -> Result<usize> {
        self.execute("DELETE FROM replies WHERE expires <= ?1 AND experiment IS NULL", params![now.0])
    }

    pub fn experiments_with_expired_replies(&self, now: Time) -> Result<Vec<String>> {
        let sql = "SELECT DISTINCT experiment FROM replies WHERE expires <= ?1 AND experiment IS NOT NULL";
        self.select(sql, params![now.0], |row| row.get(0))
    }

    /// Returns how many there were.
    pub fn delete_replies_by_id(&self, ids: Vec<String>) -> Result<usize> {
        self.execute_each("DELETE FROM replies WHERE id = ?1", ids.into_iter().map(|id| [Owned::from(id)]))
            .map(|counts| counts.iter().sum())
    }

    /// At most `limit` replies after row `after`, oldest first, each with its row.
    pub fn replies(&self, selector: &ReplySelector, after: u64, limit: usize) -> Result<Vec<(u64, Reply)>> {
        let sql = r#"SELECT idx, id, time, expires, writer, "user", "group", placement, experiment, arm, model, version, context, history, cart, items
                     FROM replies WHERE idx > ?1 AND (experiment = ?3 OR (?3 IS NULL AND expires > ?2)) AND (writer <> ?4 OR ?4 IS NULL)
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
                    context: row.parsed(12, record_from_json)?,
                    history: row.json(13)?,
                    cart: row.json(14)?,
                    items: row.json(15)?,
                };
                Ok((row.get::<i64>(0)? as u64, reply))
            },
        )
    }

    pub fn last_reply(&self) -> Result<u64> {
        self.select_one("SELECT last_reply FROM state", &[], |row| row.get::<i64>(0).map(|row| row as u64))
    }
}
