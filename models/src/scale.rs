use serde::{Deserialize, Serialize};

/// The scale on which values are modelled. It keeps predictions positive where the targets are.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Scale {
    Log,
    /// For targets that reach zero.
    LogOfOneMore,
    Linear,
}

impl Scale {
    pub fn fitting(targets: impl Iterator<Item = f64>) -> Self {
        match targets.fold(f64::INFINITY, f64::min) {
            least if least > 0.0 => Self::Log,
            0.0 => Self::LogOfOneMore,
            _ => Self::Linear,
        }
    }

    /// NaN for a value outside the scale, such as a price of zero that came after training.
    pub fn apply(self, value: f64) -> f64 {
        let scaled = match self {
            Self::Log => value.ln(),
            Self::LogOfOneMore => value.ln_1p(),
            Self::Linear => value,
        };
        if scaled.is_finite() { scaled } else { f64::NAN }
    }

    pub fn undo(self, scaled: f64) -> f64 {
        match self {
            Self::Log => scaled.clamp(-80.0, 80.0).exp(),
            Self::LogOfOneMore => scaled.clamp(0.0, 80.0).exp_m1(),
            Self::Linear => scaled,
        }
    }

    /// How much the value changes for a small step on the scale.
    pub fn slope(self, scaled: f64) -> f64 {
        if self == Self::Linear { 1.0 } else { scaled.min(80.0).exp() }
    }
}
