//! Which version of a model serves, which are kept, and when it is trained again.

use std::sync::Arc;

use itertools::Itertools;
use kindred_feature_store::records::Version;
use kindred_feature_store::{Duration, Error, Place, Result, Time};
use kindred_models::evaluation::{Champion, challenge};
use kindred_models::{Report, Training};

use super::{Card, Host, Hosted, Order, Recipe};

#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Promotion {
    Always,
    IfNotWorse,
    Never,
}

impl Hosted {
    fn versions(&self, name: &str) -> Result<Vec<Version>> {
        Ok(self
            .dataset
            .models()?
            .into_iter()
            .filter(|record| record.name == name)
            .map(|record| record.version)
            .collect())
    }

    /// Without a version, the one before the one that serves. It is loaded first, so a damaged one never serves.
    pub fn promote(&self, name: &str, version: Option<Version>) -> Result<Version> {
        let serving = self.model_record(name, 0)?.version;
        let earlier = self.versions(name)?.into_iter().filter(|version| *version < serving).max();
        let version = version
            .or(earlier)
            .ok_or_else(|| Error::Precondition(format!("model {name:?} has no version before {}", serving.0)))?;
        self.model(&self.dataset.snapshot()?, name, version.0)?;
        self.dataset.promote(name.into(), version).map(|()| version)
    }

    /// Keeps the newest `keep`, the one that serves, and those that placements name. Returns the others.
    pub fn prune(&self, name: &str, keep: usize) -> Result<Vec<Version>> {
        self.model_record(name, 0)?;
        let configuration = self.configuration(&*self.dataset.catalog()?)?;
        let old = self
            .versions(name)?
            .into_iter()
            .rev()
            .skip(keep)
            .filter(|version| !configuration.pins(name, version.0))
            .sorted()
            .collect_vec();
        let deleted = if old.is_empty() { old } else { self.dataset.delete_versions(name.into(), old)? };
        self.models.forget(name, &deleted);
        Ok(deleted)
    }

    /// Whether a model of this recipe should take the serving version's place. The report gets the reason.
    pub(super) fn deserves_promotion(
        &self,
        name: &str,
        recipe: &Recipe,
        training: &Training,
        report: &mut Report,
    ) -> Result<bool> {
        if !training.snapshot.serving.contains_key(name) {
            return Ok(true);
        }
        let served = match self.model(&training.snapshot, name, 0) {
            Err(Error::Damaged(_)) => {
                report.notes.push("The serving version is damaged. This one was promoted.".into());
                return Ok(true);
            }
            other => other?,
        };
        let card = Card::of(&self.model_record(name, 0)?)?;
        let [old, new] =
            [&card.recipe, recipe].map(|recipe| move |view, progress| recipe.ready(view, &training.replies, progress));
        let (wins, reason) =
            match challenge(&Champion { model: &served.model, fit: &old, events_end: card.events_end }, &new, training)
            {
                Err(Error::Precondition(why)) => {
                    (false, format!("It could not be compared with the serving version: {why}."))
                }
                outcome => outcome?,
            };
        report.notes.push(format!("{reason} It was {}promoted.", if wins { "" } else { "not " }));
        Ok(wins)
    }
}

impl Host {
    /// Trains the models whose schedules are due, if there are new events. Servers that share the dataset see each
    /// other's jobs, so the time counts from the last of any.
    pub(super) fn train_due(self: &Arc<Self>, hosted: &Arc<Hosted>) -> Result<()> {
        let catalog = hosted.dataset.catalog()?;
        for (name, schedule) in
            hosted.configuration(&catalog)?.schedules.iter().filter(|(name, _)| catalog.serving.contains_key(*name))
        {
            let every: Duration = schedule.every.parse().at("every")?;
            if hosted
                .dataset
                .last_job(name)?
                .is_some_and(|last| last.finished.is_none() || Time::now() - last.created < every)
            {
                continue;
            }
            let newest = hosted.versions(name)?.into_iter().max().map_or(0, |version| version.0);
            let snapshot = hosted.dataset.snapshot()?;
            let is_damaged = matches!(hosted.model(&snapshot, name, 0), Err(Error::Damaged(_)));
            if is_damaged || Card::of(&hosted.model_record(name, newest)?)?.events_end < snapshot.history.end() {
                let recipe = Card::of(&hosted.model_record(name, 0)?)?.recipe;
                // The schedule rests while imported factors serve.
                if recipe.is_imported {
                    continue;
                }
                if schedule.keep > 0 {
                    hosted.prune(name, schedule.keep as usize - 1)?;
                }
                self.train(
                    hosted.clone(),
                    name.clone(),
                    Order { recipe, promotion: Promotion::IfNotWorse, factors: None },
                    Some(every),
                )?;
            }
        }
        Ok(())
    }
}
