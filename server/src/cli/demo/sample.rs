//! The generated data, as files.

use std::io::Write;
use std::path::Path;

use anyhow::Context;
use jiff::tz::TimeZone;
use kindred_feature_store::Time;
use kindred_proto::v1::Scope;

use crate::cli::output;
use crate::samples::marketplace::Marketplace;
use crate::samples::rentals::Rentals;

pub(super) const FREELANCERS: usize = 150;
pub(super) const FLATS: usize = 200;
pub(super) const SEED: u64 = 1;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Sample {
    Marketplace,
    Rentals,
}

impl Sample {
    /// The history ends today.
    pub(super) fn files(self) -> [(Scope, String); 2] {
        match self {
            Self::Marketplace => {
                let mut market = Marketplace::new(FREELANCERS, SEED);
                [(Scope::Item, market.items_csv()), (Scope::Event, market.events_csv(2_500, Time::now()))]
            }
            Self::Rentals => {
                let (mut rentals, today) = (Rentals::new(FLATS, SEED), Time::now().local(&TimeZone::UTC).date());
                [(Scope::User, rentals.users_csv()), (Scope::Event, rentals.events_csv(120, today, &[]))]
            }
        }
    }

    /// Replaces no file.
    pub(crate) fn save(self, folder: &Path) -> anyhow::Result<()> {
        std::fs::create_dir_all(folder)?;
        self.files().into_iter().try_for_each(|(table, csv)| {
            let path = folder.join(format!("{}s.csv", output::word(table.as_str_name())));
            std::fs::File::create_new(&path).with_context(|| path.display().to_string())?.write_all(csv.as_bytes())?;
            output::print(path.display())
        })
    }
}
