//! Taking the categories that only erased users or items had out of features and their names.

use super::{Dimension, Direct, FeatureSet};
use crate::schema::Scope;
use crate::{Erased, Token};

/// Stands for the category in a feature's name.
const ERASED: &str = "(erased)";

impl FeatureSet {
    /// Every column keeps its position, so what was learnt from the rows still fits.
    pub fn forget(&mut self, erased: &Erased) {
        for direct in &mut self.direct {
            match direct {
                Direct::Has(Dimension::Field(scope, field), category, token)
                    if !erased.remaining_categories(*scope, field).contains(token) =>
                {
                    (*category, *token) = (ERASED.into(), Token::default());
                }
                Direct::Category(Dimension::Field(scope, field), tokens) => {
                    Erased::blank_tokens(tokens, &erased.remaining_categories(*scope, field));
                }
                _ => {}
            }
        }
    }
}

impl Erased {
    /// The name that a feature has after [`FeatureSet::forget`].
    pub fn feature_name(&self, name: &str) -> String {
        for scope in [Scope::Event, Scope::User, Scope::Item] {
            for (field, _) in self.remaining.declared.fields_of(scope) {
                let prefix = format!("{}=", Dimension::Field(scope, field.into()));
                if let Some(category) = name.strip_prefix(&prefix)
                    && !self.remaining_categories(scope, field).contains(&Token::of(category))
                {
                    return prefix + ERASED;
                }
            }
        }
        name.into()
    }
}
