use std::fmt::Display;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Each variant maps to one gRPC status.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Error {
    /// The input is wrong whatever the dataset holds. `place` is a field path, or a file's row and column.
    #[error("{place}: {cause}")]
    Invalid { place: String, cause: String },
    #[error("{0}")]
    NotFound(String),
    /// The input is well formed, but the dataset is not in a state to answer it.
    #[error("{0}")]
    Precondition(String),
    #[error("cancelled")]
    Cancelled,
    /// Stored bytes cannot be understood.
    #[error("{0}")]
    Damaged(String),
    /// The caller's key does not allow it.
    #[error("{0}")]
    Denied(String),
    /// There is no room now, on the disk or in a queue.
    #[error("{0}")]
    Exhausted(String),
    /// The store cannot be reached now. A write that fails so may or may not have been stored.
    #[error("{0}")]
    Unavailable(String),
    #[error("storage: {0}")]
    Storage(String),
}

impl Error {
    pub fn invalid(place: impl Display, cause: impl Display) -> Self {
        Self::Invalid { place: place.to_string(), cause: cause.to_string() }
    }

    pub(crate) fn full_disk() -> Self {
        Self::Exhausted("the disk is full; try again when there is room".into())
    }

    /// Whether the store failed, and not the request, so that the same call may work later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Exhausted(_) | Self::Unavailable(_) | Self::Storage(_))
    }

    /// Puts the enclosing field before an invalid input's place: `time` becomes `events[3].time`.
    pub fn within(self, parent: impl Display) -> Self {
        match self {
            Self::Invalid { place, cause } if place.is_empty() => Self::invalid(parent, cause),
            Self::Invalid { place, cause } => Self::Invalid { place: format!("{parent}.{place}"), cause },
            other => other,
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        if matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge) {
            Self::full_disk()
        } else {
            Self::Storage(error.to_string())
        }
    }
}

/// Turns a bare cause into an [`Error::Invalid`] at a place.
pub trait Place<T> {
    fn at(self, place: impl Display) -> Result<T>;
}

impl<T, E: Display> Place<T> for Result<T, E> {
    fn at(self, place: impl Display) -> Result<T> {
        self.map_err(|cause| Error::invalid(place, cause))
    }
}
