//! Synthetic nightly prices of rental listings.

use std::fmt::Write;

use jiff::ToSpan;
use jiff::civil::{Date, Weekday};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

const DISTRICTS: [(&str, f64); 4] = [("harbour", 1.35), ("old town", 1.2), ("university", 0.95), ("airport", 0.75)];
pub const WEEKEND_FACTOR: f64 = 1.25;
pub const FESTIVAL_FACTOR: f64 = 1.6;

pub struct Listing {
    pub id: String,
    pub district: &'static str,
    pub bedrooms: u32,
    /// On an ordinary weekday. It follows the attributes, apart from the host's own whim.
    pub price: f64,
}

pub struct Rentals {
    pub listings: Vec<Listing>,
    random: Xoshiro256PlusPlus,
}

impl Rentals {
    pub fn new(listings: usize, seed: u64) -> Self {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let listing = |n| {
            let ((district, factor), bedrooms) =
                (DISTRICTS[random.random_range(0..DISTRICTS.len())], random.random_range(1..=4));
            let whim = (0.12 * random.sample::<f64, _>(StandardNormal)).exp();
            Listing {
                id: format!("flat-{n}"),
                district,
                bedrooms,
                price: (50.0 + 35.0 * f64::from(bedrooms)) * factor * whim,
            }
        };
        Self { listings: (1..=listings).map(listing).collect(), random }
    }

    pub fn users_csv(&self) -> String {
        let rows = self.listings.iter().map(|one| format!("{},{},{}\n", one.id, one.district, one.bedrooms));
        std::iter::once("id,district,bedrooms\n".into()).chain(rows).collect()
    }

    /// Each listing's price on each of the `nights` before `end`. Fridays, Saturdays and `festivals` cost more.
    pub fn events_csv(&mut self, nights: i32, end: Date, festivals: &[Date]) -> String {
        let mut csv = String::from("user,time,value\n");
        for night in (1..=nights).rev().map(|back| end.saturating_sub(back.days())) {
            let weekend =
                if matches!(night.weekday(), Weekday::Friday | Weekday::Saturday) { WEEKEND_FACTOR } else { 1.0 };
            let factor = weekend * if festivals.contains(&night) { FESTIVAL_FACTOR } else { 1.0 };
            for listing in &self.listings {
                let noise = (0.03 * self.random.sample::<f64, _>(StandardNormal)).exp();
                writeln!(csv, "{},{night},{:.0}", listing.id, listing.price * factor * noise).ok();
            }
        }
        csv
    }
}
