//! What the users who share a value of an attribute have chosen, such as a saved segment.

use itertools::Itertools;
use kindred_feature_store::Erased;
use kindred_feature_store::schema::Scope;
use kindred_feature_store::{Error, Query, Result, Snapshot, Token};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::algorithm::{Algorithm, Ladders, check_range};
use crate::interactions::{Cell, Interactions};
use crate::maths::{Entry, Sparse, clear};
use crate::scorers::{VoteScorer, Voting, popularity};
use crate::{Capabilities, Report, Serving, Training, attributes};

/// The items that are kept for each segment.
const ITEMS: usize = 1_000;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Segment {
    /// The user attribute that says which segment a user is in.
    attribute: String,
    /// From 0, for what a segment chooses most, to 1, for what sets it apart from everyone.
    distinctiveness: f32,
    /// Has no effect: nothing here is random.
    seed: u64,
}

impl Default for Segment {
    fn default() -> Self {
        Self { attribute: "segment".into(), distinctiveness: 0.25, seed: 0 }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Fitted {
    attribute: String,
    /// In order, with a row of `favourites` for each.
    segments: Vec<Token>,
    favourites: Sparse,
    #[serde(with = "crate::maths::bytes")]
    popularity: Vec<f32>,
}

impl Algorithm for Segment {
    const NAME: &'static str = "segment";
    const SUMMARY: &'static str = "What is popular in the user's segment.";
    const CAPABILITIES: Capabilities = Capabilities::NEIGHBOURS;
    const TUNED: Ladders = &[("distinctiveness", &[0.0, 0.5])];
    type Fitted = Fitted;

    fn check(&self) -> Result<()> {
        check_range("distinctiveness", self.distinctiveness, 0.0..=1.0)
    }

    fn fit(&self, training: &Training, report: &mut Report) -> Result<Fitted> {
        let attribute =
            attributes::named(&training.schema, Scope::User, &self.attribute, "settings.attribute")?.name.clone();
        let (snapshot, Interactions { matrix, .. }) =
            (&training.snapshot, Interactions::new(training, Cell::Preference)?);
        let (column, present, counts) =
            (snapshot.users.attributes.get(&attribute), snapshot.present(), matrix.column_counts());
        let memberships = (0..snapshot.users.ids.len()).flat_map(|user| {
            column.at(Some(user), present).words().iter().map(|word| (word.token(), user)).collect_vec()
        });
        let memberships = memberships.sorted().collect_vec();
        if memberships.is_empty() {
            return Err(Error::Precondition(format!("no user has a `{attribute}` at the time of training")));
        }
        let favourites = |members: &[(Token, usize)]| {
            let chosen = members.iter().flat_map(|(_, user)| matrix.row(*user)).filter(|cell| cell.value > 0.0);
            let mut shares =
                Entry::merged(chosen.map(|cell| Entry { value: 1.0 / members.len() as f32, ..*cell }).collect());
            for share in &mut shares {
                share.value /= (counts[share.at()] as f32 / matrix.rows() as f32).powf(self.distinctiveness);
            }
            (members[0].0, Entry::best(shares, ITEMS))
        };
        let (segments, rows): (Vec<_>, Vec<_>) = memberships.chunk_by(|a, b| a.0 == b.0).map(favourites).unzip();
        report.figure("segments", segments.len() as f64);
        Ok(Fitted {
            attribute,
            segments,
            favourites: Sparse::from_rows(matrix.columns(), rows),
            popularity: popularity(&matrix),
        })
    }

    fn forget(fitted: &mut Fitted, erased: &Erased) -> Result<()> {
        let remaining = erased.remaining_categories(Scope::User, &fitted.attribute);
        fitted.favourites.clear(&Erased::blank_tokens(&mut fitted.segments, &remaining), &erased.items);
        clear(&mut fitted.popularity, &erased.items);
        Ok(())
    }

    fn serve(fitted: Fitted) -> Result<Serving> {
        Ok(VoteScorer::serving(fitted))
    }
}

impl Voting for Fitted {
    fn votes(&self, snapshot: &Snapshot, query: &Query) -> Result<Vec<Entry>> {
        let column = snapshot.users.attributes.get(&self.attribute);
        let own = query.user_attribute(&self.attribute, column, snapshot.present_for(query)).words();
        let rows = own.iter().filter_map(|word| self.segments.binary_search(&word.token()).ok());
        Ok(Entry::merged(rows.flat_map(|row| self.favourites.row(row)).copied().collect()))
    }

    fn popularity(&self) -> Option<&[f32]> {
        Some(&self.popularity)
    }
}
