//! The part of a SQLite file's header that is written without SQLite. See <https://sqlite.org/fileformat2.html>.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};

/// The offset of the file format's write and read versions.
const VERSIONS: u64 = 18;

#[derive(Clone, Copy)]
pub enum Journal {
    Rollback = 1,
    WriteAhead = 2,
}

/// For a file that is whole, and has no journal or log. SQLite would make both to do this.
pub fn set_journal(file: &mut File, journal: Journal) -> std::io::Result<()> {
    file.seek(SeekFrom::Start(VERSIONS))?;
    file.write_all(&[journal as u8; 2])
}
