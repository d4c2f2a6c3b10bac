//! The stored form of a model.

use kindred_feature_store::schema::Schema;
use kindred_feature_store::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// A fitted model as data.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoredModel {
    pub algorithm: String,
    pub(crate) schema: Schema,
    #[serde(with = "serde_bytes")]
    pub(crate) fitted: Vec<u8>,
}

impl StoredModel {
    /// Leads the bytes, and counts changes that older releases could not read.
    const FORMAT: u8 = 1;

    /// The format's number, then MessagePack with named fields.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(self.fitted.len() + (1 << 16));
        bytes.push(Self::FORMAT);
        encode(bytes, self)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        match bytes.split_first() {
            Some((&Self::FORMAT, rest)) => decode(rest),
            Some((format, _)) => Err(Error::Precondition(format!(
                "the model has format {format}, and this version of Kindred reads format {}: upgrade Kindred",
                Self::FORMAT
            ))),
            None => Err(Error::Damaged("the model is empty".into())),
        }
    }
}

pub(crate) fn encode(mut bytes: Vec<u8>, value: &impl Serialize) -> Result<Vec<u8>> {
    rmp_serde::encode::write_named(&mut bytes, value).map_err(|error| Error::Storage(error.to_string()))?;
    Ok(bytes)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(|error| Error::Damaged(format!("the model cannot be read: {error}")))
}
