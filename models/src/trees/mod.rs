//! Gradient-boosted trees. This is the only module that names the library behind them.
//!
//! Trees are stored as XGBoost JSON, so a stored model does not depend on that library.

mod forest;
mod lambda_rank;

use std::num::NonZeroUsize;
use std::ops::ControlFlow;

use hessboost::config::LeafEstimation;
use hessboost::data::FeatureType;
use hessboost::objective::Quantiles;
use hessboost::prelude::*;
use kindred_feature_store::features::Feature;
use kindred_feature_store::{Error, Result};
use lambda_rank::LambdaRank;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Progress;
use forest::{Forest, Node, Rule};

#[derive(Debug, Clone, Copy)]
pub enum Goal {
    /// LambdaRank on NDCG. Labels are whole levels, whose gain is `2^level - 1`.
    Ranking,
    /// Log loss, for labels of 0 and 1. The output is the log of the odds.
    Chance,
    /// Squared error.
    Mean,
    /// One output for each quantile.
    Quantiles(&'static [f64]),
}

#[derive(Debug, Clone, Copy)]
pub struct Boosting {
    pub goal: Goal,
    pub rounds: usize,
    pub learning_rate: f64,
    pub depth: usize,
    /// The least sum of second derivatives in a leaf.
    pub leaf_weight: f64,
    pub regularization: f64,
    /// The share of features that each tree may use.
    pub feature_share: f64,
    /// With held-out rows: stop after this many rounds without a better score. `None` runs every round.
    pub patience: Option<NonZeroUsize>,
    pub seed: u64,
}

/// Labelled rows, end to end. NaN is missing.
#[derive(Debug, Clone, Default)]
pub struct Examples {
    pub values: Vec<f32>,
    pub labels: Vec<f32>,
    /// For ranking: the number of rows in each request.
    pub groups: Vec<usize>,
    /// How much each request counts, unless all count alike.
    pub weights: Vec<f32>,
}

/// [`Examples`] that are ready to be learnt from, any number of times.
pub struct Matrix(DMatrix);

impl Matrix {
    pub fn new(examples: Examples, features: &[Feature]) -> Result<Self> {
        let kind =
            |feature: &Feature| if feature.categorical { FeatureType::Categorical } else { FeatureType::Numerical };
        let build = || {
            let mut matrix = DMatrix::from_dense_vec(examples.values, examples.labels.len(), features.len())?
                .with_labels(&examples.labels)?
                .with_feature_types(&features.iter().map(kind).collect::<Vec<_>>())?;
            if !examples.groups.is_empty() {
                matrix = matrix.with_group_sizes(&examples.groups)?;
            }
            if !examples.weights.is_empty() {
                matrix = matrix.with_group_weights(&examples.weights)?;
            }
            Ok(matrix)
        };
        build().map(Self).map_err(failed)
    }
}

/// The library's model, and a faster form of it if it has one output and is shallow.
#[derive(Debug, Clone)]
pub struct Trees(BoostedModel, Option<Forest>);

impl From<BoostedModel> for Trees {
    fn from(model: BoostedModel) -> Self {
        let trees = model.trees();
        let node = |tree: usize, number: usize| {
            let node = trees[tree].nodes().get(number)?;
            if node.is_leaf() {
                return Some(Node::Leaf(node.leaf_value));
            }
            let rule = if node.is_categorical {
                Rule::Among(trees[tree].split_categories(number))
            } else {
                Rule::Below(node.split_cond)
            };
            let children = [node.left as usize, node.right as usize];
            Some(Node::Split {
                feature: node.split_feature as usize,
                rule,
                missing_goes_left: node.default_left,
                children,
            })
        };
        let depth = trees.iter().map(|tree| tree.depth()).max().unwrap_or(0);
        let forest = (model.n_outputs() == 1)
            .then(|| Forest::new(model.n_features(), depth, model.base_score(), trees.len(), node));
        let forest = forest.flatten();
        Self(model, forest)
    }
}

fn failed(error: HessboostError) -> Error {
    Error::Precondition(format!("the trees failed: {error}"))
}

impl Boosting {
    /// Grows trees. With `held_out` rows, also returns their best score, and keeps only the rounds up to it.
    pub fn fit(&self, rows: &Matrix, held_out: Option<&Matrix>, progress: &Progress) -> Result<(Trees, Option<f64>)> {
        let parameters = self.parameters(&rows.0).map_err(failed)?;
        let mut trainer = Trainer::new(&parameters, &rows.0, self.rounds).on_round(|round| {
            match progress.report("growing trees", round.iteration() as f32 / self.rounds as f32) {
                Ok(()) => ControlFlow::Continue(()),
                Err(_) => ControlFlow::Break(()),
            }
        });
        if let Some(held_out) = held_out {
            trainer = trainer.eval(&held_out.0, "held_out");
            if let Some(patience) = self.patience {
                trainer = trainer.early_stopping_rounds(patience);
            }
        }
        let result = trainer.train().map_err(failed)?;
        progress.report("growing trees", 1.0)?;
        let score = result.best_score.or_else(|| result.history.last()?.values().last().copied());
        let model = match result.model.best_iteration() {
            Some(best) => result.model.slice(..=best, 1).map_err(failed)?,
            None => result.model,
        };
        let mut numbers = model.trees().iter().flat_map(|tree| tree.nodes()).map(|node| node.leaf_value);
        if !numbers.all(f32::is_finite) {
            return Err(Error::Precondition("training diverged: lower the learning rate".into()));
        }
        let model =
            if matches!(self.goal, Goal::Ranking) { LambdaRank::renamed(&model).map_err(failed)? } else { model };
        Ok((model.into(), score))
    }

    fn parameters(&self, rows: &DMatrix) -> hessboost::error::Result<TrainingParams> {
        let builder = TrainingParams::builder()
            .tree_method(TreeMethod::Hist)
            .max_bin(64)
            .eta(self.learning_rate)
            .max_depth(self.depth)
            .min_child_weight(self.leaf_weight)
            .lambda(self.regularization)
            .colsample_bytree(self.feature_share)
            .seed(self.seed);

        match self.goal {
            Goal::Ranking => {
                let loss =
                    LambdaRank::new(rows.labels().unwrap_or_default(), &rows.group().cloned().unwrap_or_default());
                builder.objective(Objective::custom(loss))
            }
            Goal::Chance => builder.objective(Objective::BinaryLogistic(RegLoss::default())),
            Goal::Mean => builder.objective(Objective::SquaredError(RegLoss::default())),
            Goal::Quantiles(levels) => builder
                .objective(Objective::Quantile(Quantiles::new(levels.iter().copied())?))
                .leaf_estimation(LeafEstimation::Exact),
        }
        .build()
    }
}

impl Trees {
    pub fn rounds(&self) -> usize {
        self.0.num_boost_rounds()
    }

    /// Each row's outputs, end to end.
    pub fn predict(&self, rows: &[f32]) -> Result<Vec<f32>> {
        match &self.1 {
            Some(forest) => Ok(forest.predict(rows)),
            None if rows.is_empty() => Ok(Vec::new()),
            None => Ok(self.0.predict_margin_rows(rows, Iterations::Best).map_err(failed)?.into_vec()),
        }
    }

    /// For each row, the SHAP value of each feature and then the baseline, end to end. For one output.
    pub fn contributions(&self, rows: &[f32]) -> Result<Vec<f32>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let width = self.0.n_features();
        let matrix = DMatrix::from_dense(rows, rows.len() / width, width).map_err(failed)?;
        Ok(self.0.predict_contribs(&matrix, Iterations::Best).map_err(failed)?.into_vec())
    }

    /// Each used feature's share of the total gain, largest first.
    pub fn importance(&self, features: &[Feature]) -> Vec<(String, f64)> {
        let gains = self.0.feature_importance(ImportanceType::TotalGain);
        let total: f64 = gains.values().sum();
        let mut shares: Vec<_> = gains.iter().map(|(&n, gain)| (features[n].name.clone(), gain / total)).collect();
        shares.retain(|(_, share)| share.is_finite());
        shares.sort_by(|a, b| b.1.total_cmp(&a.1));
        shares
    }
}

impl Serialize for Trees {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0.encode(ModelFormat::XgboostJson).map_err(serde::ser::Error::custom)?)
    }
}

impl<'de> Deserialize<'de> for Trees {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = serde_bytes::ByteBuf::deserialize(deserializer)?;
        BoostedModel::decode(json, ModelFormat::XgboostJson).map(Self::from).map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;

    #[test]
    fn the_fast_form_agrees_with_the_library_on_missing_values_and_categories() {
        let mut random = crate::seed::random(0, 0);
        let mut row = |categories: u32| {
            let row = [
                random.random::<f32>() - 0.5,
                random.random_range(-2..3) as f32,
                random.random_range(0..categories) as f32,
            ];
            row.map(|value| if random.random_bool(0.15) { f32::NAN } else { value })
        };
        let (rows, fresh): (Vec<_>, Vec<_>) = (0..1_003).map(|_| (row(40), row(50))).unzip();
        let label =
            |[a, b, c]: &[f32; 3]| f32::from(u8::from(((*a > 0.1) ^ b.is_nan()) ^ (*c as u32).is_multiple_of(3)));
        let features =
            ["a", "b", "c"].map(|name| Feature { name: name.into(), categorical: name == "c", aggregate: None });
        let examples = Examples {
            values: rows.concat(),
            labels: rows.iter().map(label).collect(),
            groups: vec![17; 59],
            ..Examples::default()
        };
        let matrix = Matrix::new(examples, &features).unwrap();
        for (goal, depth) in [(Goal::Mean, 1), (Goal::Chance, 4), (Goal::Ranking, 5), (Goal::Mean, 6)] {
            let boosting = Boosting {
                goal,
                rounds: 40,
                learning_rate: 0.1,
                depth,
                leaf_weight: 0.1,
                regularization: 1.0,
                feature_share: 1.0,
                patience: None,
                seed: 0,
            };
            let (Trees(model, forest), _) = boosting.fit(&matrix, None, &Progress::default()).unwrap();
            let (fast, plain) =
                (forest.unwrap().predict(&fresh.concat()), Trees(model, None).predict(&fresh.concat()).unwrap());
            assert!(itertools::zip_eq(fast, plain).all(|(fast, plain)| (fast - plain).abs() < 1e-5), "{goal:?}");
        }
    }

    #[test]
    fn a_regression_agrees_with_an_independent_library_and_survives_storage() {
        let mut random = crate::seed::random(0, 0);
        let rows: Vec<[f32; 3]> = (0..3_000).map(|_| random.random()).collect();
        let labels: Vec<f32> = rows.iter().map(|[a, b, _]| 3.0 * a + if *b > 0.5 { 2.0 * a } else { 0.0 }).collect();
        let features = ["a", "b", "c"].map(|name| Feature { name: name.into(), categorical: false, aggregate: None });
        let examples = Examples { values: rows.concat(), labels: labels.clone(), ..Examples::default() };
        let boosting = Boosting {
            goal: Goal::Mean,
            rounds: 100,
            learning_rate: 0.1,
            depth: 4,
            leaf_weight: 1.0,
            regularization: 1.0,
            feature_share: 1.0,
            patience: None,
            seed: 0,
        };
        let (trees, _) = boosting.fit(&Matrix::new(examples, &features).unwrap(), None, &Progress::default()).unwrap();
        let ours = trees.predict(&rows.concat()).unwrap();
        let stored: Trees = crate::stored::decode(&crate::stored::encode(Vec::new(), &trees).unwrap()).unwrap();
        assert_eq!(stored.predict(&rows.concat()).unwrap(), ours);

        let mut config = gbdt::config::Config::new();
        (config.feature_size, config.max_depth, config.iterations, config.shrinkage) = (3, 4, 100, 0.1);
        let datum = |(row, &label): (&[f32; 3], _)| {
            gbdt::decision_tree::Data::new_training_data(row.to_vec(), 1.0, label, None)
        };
        let mut data = rows.iter().zip(&labels).map(datum).collect();
        let mut other = gbdt::gradient_boost::GBDT::new(&config);
        other.fit(&mut data);
        let gap = other.predict(&data).iter().zip(&ours).map(|(a, b)| (a - b).abs()).sum::<f32>() / ours.len() as f32;
        assert!(gap < 0.05, "{gap}");
    }
}
