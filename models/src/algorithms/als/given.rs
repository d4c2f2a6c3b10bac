//! A model from factors that another system trained.

use kindred_feature_store::{Dictionary, Error, Index, Result};

use super::calibration::Calibration;
use super::{Als, Feedback, Fitted};
use crate::algorithm::{Algorithm, check_range};
use crate::interactions::Interactions;
use crate::maths::{Dense, check_memory};
use crate::scorers::Factors;
use crate::{Report, Settings, StoredModel, Training};

/// Vectors that were trained elsewhere, by id.
#[derive(Default)]
pub struct GivenFactors {
    pub users: Vec<(String, Vec<f32>)>,
    pub items: Vec<(String, Vec<f32>)>,
}

impl GivenFactors {
    pub const ALGORITHM: &'static str = Als::NAME;
    /// In the report of every model of imported factors.
    pub const NOTE: &'static str = "The vectors were imported.";

    /// An `als` model of them, which folds in a changed history by the objective that they were trained for.
    pub fn model(&self, settings: &Settings, training: &Training, report: &mut Report) -> Result<StoredModel> {
        fn table<I: Index>(
            side: &str,
            ids: &Dictionary<I>,
            given: &[(String, Vec<f32>)],
            columns: usize,
            report: &mut Report,
        ) -> Result<Dense> {
            let (mut table, mut known) = (Dense::zeros(ids.len(), columns), 0);
            for (id, vector) in given {
                if vector.len() != columns || !vector.iter().all(|value| value.abs() < 1e9) {
                    return Err(Error::invalid(
                        format_args!("{side}[{id:?}]"),
                        format!("must be {columns} finite numbers, as the first item's is"),
                    ));
                }
                known += ids
                    .find(id)
                    .map(|index| table.row_mut(index.get())[..columns].copy_from_slice(vector))
                    .iter()
                    .count();
            }
            report.figure(side, known as f64);
            report.notes.extend(
                (known < given.len())
                    .then(|| format!("{} {side} are not in the dataset, and were left out.", given.len() - known)),
            );
            if known == 0 { Err(Error::invalid(side, "none is in the dataset")) } else { Ok(table) }
        }
        let (config, snapshot) = (crate::entry::configure::<Als>(settings)?, &training.snapshot);
        let columns = self.items.first().map_or(0, |(_, vector)| vector.len());
        check_range("the length of the first item's vector", columns, 1..=4_096)?;
        if config.feedback == Feedback::Explicit {
            return Err(Error::invalid("settings.feedback", "imported factors must be of implicit feedback"));
        }
        let rows = snapshot.users.ids.len() + snapshot.items.ids.len();
        check_memory(rows as f64 * columns as f64, 0.0, "factors")?;
        let items = table("items", &snapshot.items.ids, &self.items, columns, report)?;
        let users = table("users", &snapshot.users.ids, &self.users, columns, report)?;
        let gram = items.gram();
        let calibration = Calibration::of(&config, training, &users, &items, &gram)?;
        let problem = calibration.objective.problem(&gram, calibration.strengths);
        let Interactions { signal, trained, .. } = calibration.objective.interactions(training)?;
        let fitted =
            Fitted { signal, factors: Factors::new(&users, trained.users(), items, columns)?, trained, problem };
        report.notes.extend([Self::NOTE.into(), calibration.note()]);
        report.figure("alpha", calibration.strengths.alpha.into());
        report.figure("regularization", calibration.strengths.penalty.into());
        if calibration.error.is_finite() {
            report.figure("fold_in_error", calibration.error.into());
        }
        Ok(StoredModel {
            algorithm: Als::NAME.into(),
            schema: training.schema.clone(),
            fitted: crate::stored::encode(Vec::new(), &fitted)?,
        })
    }
}
