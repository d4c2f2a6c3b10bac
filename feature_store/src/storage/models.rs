//! Model versions.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64;

use super::{Store, params};
use crate::records::{ModelRecord, Version};
use crate::{Error, Result, Time};

const CHUNK_BYTES: usize = 4 << 20;

impl Store {
    /// Stores the next version of a model. It serves if `promote`, or if no other does.
    pub fn add_model(&self, name: &str, created: Time, card: &str, bytes: &[u8], promote: bool) -> Result<Version> {
        let sql = "INSERT INTO model_names AS known VALUES (?1, 1, 1)
            ON CONFLICT (name) DO UPDATE SET last_version = known.last_version + 1,
            serving = CASE WHEN ?2 OR known.serving IS NULL THEN known.last_version + 1 ELSE known.serving END
            RETURNING last_version";
        let version: u32 = self.select_one(sql, params![name, promote], |row| row.get(0))?;
        self.execute("INSERT INTO models VALUES (?1, ?2, ?3, ?4, 0)", params![name, version, created.0, card])?;
        self.set_model_bytes(name, Version(version), bytes).map(|()| Version(version))
    }

    pub fn set_model_card(&self, name: &str, Version(version): Version, card: &str) -> Result<()> {
        self.execute("UPDATE models SET card = ?3 WHERE name = ?1 AND version = ?2", params![name, version, card])
            .map(drop)
    }

    pub fn set_model_bytes(&self, name: &str, Version(version): Version, bytes: &[u8]) -> Result<()> {
        self.execute(
            "UPDATE models SET bytes = ?3 WHERE name = ?1 AND version = ?2",
            params![name, version, bytes.len() as i64],
        )?;
        self.execute("DELETE FROM model_chunks WHERE name = ?1 AND version = ?2", params![name, version])?;
        for (part, data) in bytes.chunks(CHUNK_BYTES).enumerate() {
            let chunk = params![name, version, part as i64, xxh3_64(data) as i64, data];
            self.execute("INSERT INTO model_chunks VALUES (?1, ?2, ?3, ?4, ?5)", chunk)?;
        }
        Ok(())
    }

    /// Deletes every version, and returns how many there were. Their numbers are not used again.
    pub fn delete_model(&self, name: &str) -> Result<usize> {
        self.execute("UPDATE model_names SET serving = NULL WHERE name = ?1", params![name])?;
        self.execute("DELETE FROM model_chunks WHERE name = ?1", params![name])?;
        self.execute("DELETE FROM models WHERE name = ?1", params![name])
    }

    /// Returns whether there is such a version.
    pub fn promote(&self, name: &str, Version(version): Version) -> Result<bool> {
        let sql = "UPDATE model_names SET serving = ?2 WHERE name = ?1 AND EXISTS (SELECT 1 FROM models WHERE name = ?1 AND version = ?2)";
        Ok(self.execute(sql, params![name, version])? > 0)
    }

    /// Returns whether it was deleted, which the one that serves never is.
    pub fn delete_version(&self, name: &str, Version(version): Version) -> Result<bool> {
        let idle =
            "name = ?1 AND version = ?2 AND version IS DISTINCT FROM (SELECT serving FROM model_names WHERE name = ?1)";
        self.execute(&format!("DELETE FROM model_chunks WHERE {idle}"), params![name, version])?;
        Ok(self.execute(&format!("DELETE FROM models WHERE {idle}"), params![name, version])? > 0)
    }

    pub fn serving(&self) -> Result<BTreeMap<String, Version>> {
        let sql = "SELECT name, serving FROM model_names WHERE serving IS NOT NULL";
        Ok(self.select(sql, &[], |row| Ok((row.get(0)?, Version(row.get(1)?))))?.into_iter().collect())
    }

    pub fn models(&self) -> Result<Vec<ModelRecord>> {
        self.select("SELECT name, version, created, card FROM models ORDER BY name, version", &[], |row| {
            Ok(ModelRecord {
                name: row.get(0)?,
                version: Version(row.get(1)?),
                created: Time(row.get(2)?),
                card: row.get(3)?,
            })
        })
    }

    pub fn model_bytes(&self, name: &str, Version(version): Version) -> Result<Vec<u8>> {
        let key = params![name, version];
        let length =
            self.select("SELECT bytes FROM models WHERE name = ?1 AND version = ?2", key, |row| row.get(0))?.pop();
        let length: i64 = length.ok_or_else(|| Error::NotFound(format!("model {name:?} has no version {version}")))?;
        let mut bytes = Vec::new();
        let sql = "SELECT checksum, data FROM model_chunks WHERE name = ?1 AND version = ?2 ORDER BY part";
        let intact = self.select(sql, key, |row| {
            let data = row.cell(1)?.as_bytes().unwrap_or_default();
            bytes.extend_from_slice(data);
            Ok(row.get::<i64>(0)? == xxh3_64(data) as i64)
        })?;
        if intact.contains(&false) || bytes.len() as i64 != length {
            return Err(Error::Damaged(format!("version {version} of model {name:?} is damaged: train it again")));
        }
        Ok(bytes)
    }
}
