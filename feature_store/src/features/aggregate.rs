//! What an aggregate is, and its name, which is also how a user defines one:
//!
//! `ENTITY.STATISTIC[type=A|B,half_life=30d]:DIMENSION*DIMENSION`

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Dimension;
use crate::Duration;
use crate::schema::{Declared, Role, Schema, Scope};

const DIMENSIONS: usize = 4;

/// Whose events are aggregated.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Entity {
    Item,
    User,
    /// The user's events with the item.
    Pair,
    /// Everyone's, among those that share the dimensions.
    Peers,
}

/// A number that an event carries.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Measure {
    Value,
    /// The type's weight, scaled by the value.
    Weight,
    Field(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Statistic {
    Count,
    Sum(Measure),
    Mean(Measure),
    /// The standard deviation.
    Spread(Measure),
    Last(Measure),
    /// Positive events, or those of the named types, for each impression; without impressions, for each event.
    /// Shrunk toward everyone's rate.
    Rate,
    /// The part of the positive weight under the same dimensions that went to this item or attribute.
    Share,
    /// The logarithm of how much more positive weight falls under the dimensions here than it does for everyone.
    Lift,
    /// In days.
    SinceLast,
    /// In days.
    SinceFirst,
}

/// How much older events count.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Span {
    All,
    Window(Duration),
    HalfLife(Duration),
    /// A half-life counted in the user's own events, where those at one time are one step.
    Steps(f32),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Aggregate {
    pub entity: Entity,
    pub statistic: Statistic,
    /// Empty for every type.
    pub types: Vec<String>,
    pub span: Span,
    pub by: Vec<Dimension>,
}

impl Aggregate {
    pub fn new(entity: Entity, statistic: Statistic, span: Span, by: &[Dimension]) -> Self {
        Self { entity, statistic, types: Vec::new(), span, by: by.to_vec() }
    }

    /// The name without its entity and dimensions, such as `mean_value[half_life=30d]`.
    pub fn stem(&self) -> String {
        let types = (!self.types.is_empty()).then(|| format!("type={}", self.types.join("|")));
        let span = match self.span {
            Span::All => None,
            Span::Window(length) => Some(format!("window={length}")),
            Span::HalfLife(length) => Some(format!("half_life={length}")),
            Span::Steps(steps) => Some(format!("steps={steps}")),
        };
        match types.into_iter().chain(span).join(",") {
            options if options.is_empty() => self.statistic.to_string(),
            options => format!("{}[{options}]", self.statistic),
        }
    }

    /// Refuses fields that the dataset lacks.
    pub fn check(&self, declared: &Declared) -> Result<(), String> {
        let measured = self.statistic.measure().and_then(Measure::field).map(|name| (Scope::Event, name));
        match self.by.iter().filter_map(Dimension::field).chain(measured).find(|(s, n)| declared.kind(*s, n).is_none())
        {
            Some((scope, name)) => Err(format!("{scope}s have no field {name:?}")),
            None => Ok(()),
        }
    }

    /// Whether a request could supply every dimension. An outcome is not known until afterwards.
    pub fn is_servable(&self, schema: &Schema) -> bool {
        let usable = |(scope, name)| schema.field(scope, name).is_some_and(|field| field.role == Role::Context);
        self.by.iter().filter_map(Dimension::field).all(usable)
    }

    fn conflict(&self) -> Option<&'static str> {
        use Statistic::{Last, Lift, SinceFirst, SinceLast};
        let is_own = matches!(self.entity, Entity::User | Entity::Pair);
        let is_ordered = matches!(self.statistic, Last(_) | SinceLast | SinceFirst);
        let by_item = self.by.iter().any(Dimension::is_of_item);
        Some(match self.entity {
            _ if self.by.len() > DIMENSIONS => "at most four dimensions make a product",
            _ if is_ordered && self.span != Span::All => "last, since_last and since_first take no window or half-life",
            _ if !is_own && matches!(self.span, Span::Steps(_)) => "steps apply to user and pair aggregates",
            Entity::Item | Entity::Pair if by_item => "an item's own attribute cannot divide its events",
            Entity::Peers if is_ordered => "last, since_last and since_first do not apply to peers",
            Entity::Pair if self.statistic == Lift => "lift does not apply to a pair",
            _ if self.statistic == Lift && self.by.is_empty() => "lift needs a dimension",
            _ => return None,
        })
    }
}

impl fmt::Display for Aggregate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let colon = if self.by.is_empty() { "" } else { ":" };
        write!(f, "{}.{}{colon}{}", self.entity, self.stem(), self.by.iter().format("*"))
    }
}

impl FromStr for Aggregate {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let (head, options, by) = match name.split_once('[') {
            Some((head, rest)) => {
                let (options, by) = rest.split_once(']').ok_or("the [ is not closed")?;
                (head, options, by.trim_start().trim_start_matches(':'))
            }
            None => name.split_once(':').map_or((name, "", ""), |(head, by)| (head, "", by)),
        };
        let entity = head.split_once('.').and_then(|(entity, rest)| Some((entity.trim().parse().ok()?, rest)));
        let (entity, statistic) = entity.ok_or("an aggregate begins with item., user., pair. or peers.")?;
        let parts = |text: &'_ str, separator| {
            text.split(separator).map(str::trim).filter(|p| !p.is_empty()).map(String::from).collect_vec()
        };
        let by: Vec<Dimension> = parts(by, '*').iter().map(|part| part.parse()).try_collect()?;
        let mut aggregate = Self::new(entity, statistic.trim().parse()?, Span::All, &by);
        for option in parts(options, ',') {
            let steps = |text: &str| text.parse().ok().filter(|steps: &f32| steps.is_finite() && *steps > 0.0);
            match option.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
                Some(("type", types)) => aggregate.types = parts(types, '|'),
                Some(_) if aggregate.span != Span::All => return Err("give one of window, half_life and steps".into()),
                Some(("window", length)) => aggregate.span = Span::Window(length.parse()?),
                Some(("half_life", length)) => aggregate.span = Span::HalfLife(length.parse()?),
                Some(("steps", count)) => aggregate.span = Span::Steps(steps(count).ok_or("steps must be positive")?),
                _ => return Err(format!("{option:?} is not one of type=, window=, half_life= and steps=")),
            }
        }
        aggregate.conflict().map_or(Ok(()), Err)?;
        Ok(aggregate)
    }
}

impl Measure {
    pub fn field(&self) -> Option<&str> {
        if let Self::Field(name) = self { Some(name) } else { None }
    }
}

impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Value => "value",
            Self::Weight => "weight",
            Self::Field(name) => name,
        })
    }
}

impl From<&str> for Measure {
    fn from(name: &str) -> Self {
        match name {
            "value" => Self::Value,
            "weight" => Self::Weight,
            field => Self::Field(field.into()),
        }
    }
}

impl Statistic {
    pub fn measure(&self) -> Option<&Measure> {
        match self {
            Self::Sum(measure) | Self::Mean(measure) | Self::Spread(measure) | Self::Last(measure) => Some(measure),
            _ => None,
        }
    }
}

impl fmt::Display for Statistic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count => f.write_str("count"),
            Self::Sum(measure) => write!(f, "sum_{measure}"),
            Self::Mean(measure) => write!(f, "mean_{measure}"),
            Self::Spread(measure) => write!(f, "spread_{measure}"),
            Self::Last(measure) => write!(f, "last_{measure}"),
            Self::Rate => f.write_str("rate"),
            Self::Share => f.write_str("share"),
            Self::Lift => f.write_str("lift"),
            Self::SinceLast => f.write_str("since_last"),
            Self::SinceFirst => f.write_str("since_first"),
        }
    }
}

impl FromStr for Statistic {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Ok(match name.split_once('_').unwrap_or((name, "")) {
            ("count", "") => Self::Count,
            ("rate", "") => Self::Rate,
            ("share", "") => Self::Share,
            ("lift", "") => Self::Lift,
            ("since", "last") => Self::SinceLast,
            ("since", "first") => Self::SinceFirst,
            ("sum", measure) if !measure.is_empty() => Self::Sum(measure.into()),
            ("mean", measure) if !measure.is_empty() => Self::Mean(measure.into()),
            ("spread", measure) if !measure.is_empty() => Self::Spread(measure.into()),
            ("last", measure) if !measure.is_empty() => Self::Last(measure.into()),
            _ => {
                return Err(format!(
                    "{name:?} is not one of count, rate, share, lift, since_last, since_first, sum_X, mean_X, spread_X \
                     and last_X, where X is value, weight or a column"
                ));
            }
        })
    }
}
