//! SQL's numbers: integers and decimals are exact, and anything with a double in it is a double.

use std::cmp::Ordering;

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive, Zero};

use super::tree::Operator;

/// TiDB's default `div_precision_increment`.
const DIVISION_DIGITS: i64 = 4;
/// No DECIMAL has more digits, so no rounding goes further.
const DIGITS_MAX: i64 = 81;

#[derive(Clone, Debug)]
pub enum Number {
    Int(i128),
    Decimal(BigDecimal),
    Real(f64),
}

impl Number {
    pub fn literal(text: &str) -> Option<Self> {
        if text.contains(['e', 'E']) || text.len() as i64 > DIGITS_MAX {
            return text.parse().ok().filter(|real: &f64| real.is_finite()).map(Self::Real);
        }
        text.parse().map(Self::Int).ok().or_else(|| text.parse().ok().map(Self::Decimal))
    }

    /// The double that a string begins with, or zero.
    pub fn leading(text: &[u8]) -> Self {
        let text = text.trim_ascii_start();
        let length = text.iter().take_while(|byte| b"0123456789+-.eE".contains(byte)).count();
        let parse = |end| std::str::from_utf8(&text[..end]).ok()?.parse().ok();
        let real: f64 = (1..=length.min(400)).rev().find_map(parse).unwrap_or(0.0);
        Self::Real(real.clamp(f64::MIN, f64::MAX))
    }

    pub fn is_zero(&self) -> bool {
        self.compare(&Self::Int(0)) == Ordering::Equal
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Int(one), Self::Int(other)) => one.cmp(other),
            (Self::Real(_), _) | (_, Self::Real(_)) => {
                self.to_real().partial_cmp(&other.to_real()).unwrap_or(Ordering::Equal)
            }
            _ => self.to_decimal().cmp(&other.to_decimal()),
        }
    }

    /// `None` for a division by zero.
    pub fn apply(&self, operator: Operator, other: &Self) -> Option<Self> {
        use Operator::{Add, BitAnd, BitOr, Divide, IntegerDivide, Multiply, Remainder, Subtract};
        if matches!(operator, Divide | IntegerDivide | Remainder) && other.is_zero() {
            return None;
        }
        if let (Self::Int(one), Self::Int(other)) = (self, other) {
            let exact = match operator {
                Add => one.checked_add(*other),
                Subtract => one.checked_sub(*other),
                Multiply => one.checked_mul(*other),
                Remainder => one.checked_rem(*other),
                _ => None,
            };
            if let Some(exact) = exact {
                return Some(Self::Int(exact));
            }
        }
        let is_real = matches!(self, Self::Real(_)) || matches!(other, Self::Real(_));
        Some(match operator {
            BitAnd => Self::Int((self.to_int() as u64 & other.to_int() as u64).into()),
            BitOr => Self::Int((self.to_int() as u64 | other.to_int() as u64).into()),
            IntegerDivide => {
                let quotient = self.to_decimal() / other.to_decimal();
                Self::Decimal(quotient.with_scale_round(0, RoundingMode::Down))
            }
            Add if is_real => Self::Real(self.to_real() + other.to_real()),
            Subtract if is_real => Self::Real(self.to_real() - other.to_real()),
            Multiply if is_real => Self::Real(self.to_real() * other.to_real()),
            Divide if is_real => Self::Real(self.to_real() / other.to_real()),
            Remainder if is_real => Self::Real(self.to_real() % other.to_real()),
            Add => Self::Decimal(self.to_decimal() + other.to_decimal()),
            Subtract => Self::Decimal(self.to_decimal() - other.to_decimal()),
            Multiply => Self::Decimal(self.to_decimal() * other.to_decimal()),
            Remainder => Self::Decimal(self.to_decimal() % other.to_decimal()),
            Divide => Self::Decimal(divide(&self.to_decimal(), &other.to_decimal())),
        })
    }

    /// To `digits` places after the point. TiDB takes a half away from zero, but for a double.
    pub fn round(&self, digits: i128) -> Self {
        let digits = digits.clamp(-i128::from(DIGITS_MAX), DIGITS_MAX.into()) as i64;
        match self {
            Self::Int(_) if digits >= 0 => self.clone(),
            Self::Real(real) => {
                let shift = 10f64.powi(digits as i32);
                let rounded = (real * shift).round_ties_even() / shift;
                Self::Real(if rounded.is_finite() { rounded } else { *real })
            }
            _ => Self::Decimal(self.to_decimal().with_scale_round(digits, RoundingMode::HalfUp)),
        }
    }

    /// `mode` is `Floor` or `Ceiling`.
    pub fn to_whole(&self, mode: RoundingMode) -> Self {
        match self {
            Self::Int(_) => self.clone(),
            Self::Real(real) if mode == RoundingMode::Floor => Self::Real(real.floor()),
            Self::Real(real) => Self::Real(real.ceil()),
            Self::Decimal(decimal) => Self::Decimal(decimal.with_scale_round(0, mode)),
        }
    }

    pub fn abs(&self) -> Self {
        match self {
            Self::Int(int) => Self::Int(int.saturating_abs()),
            Self::Decimal(decimal) => Self::Decimal(decimal.abs()),
            Self::Real(real) => Self::Real(real.abs()),
        }
    }

    /// Rounded.
    pub fn to_int(&self) -> i128 {
        match self.round(0) {
            Self::Int(int) => int,
            Self::Decimal(decimal) => decimal.to_i128().unwrap_or(i128::MAX),
            Self::Real(real) => real as i128,
        }
    }

    pub fn to_text(&self) -> String {
        match self {
            Self::Int(int) => int.to_string(),
            Self::Decimal(decimal) => decimal.to_plain_string(),
            Self::Real(real) => real.to_string(),
        }
    }

    fn to_real(&self) -> f64 {
        match self {
            Self::Int(int) => *int as f64,
            Self::Decimal(decimal) => decimal.to_string().parse().unwrap_or_default(),
            Self::Real(real) => *real,
        }
    }

    fn to_decimal(&self) -> BigDecimal {
        match self {
            Self::Int(int) => BigDecimal::from(*int),
            Self::Decimal(decimal) => decimal.clone(),
            Self::Real(real) => real.to_string().parse().unwrap_or_else(|_| BigDecimal::zero()),
        }
    }
}

/// TiDB computes a quotient in words of nine digits, and cuts off the rest. It rounds only what it shows.
fn divide(dividend: &BigDecimal, divisor: &BigDecimal) -> BigDecimal {
    let whole_words = |digits: i64| (digits + 8) / 9 * 9;
    let [one, other] = [dividend, divisor].map(|it| it.fractional_digit_count().max(0));
    let padding = (whole_words(one) - one) + (whole_words(other) - other);
    let added = (DIVISION_DIGITS - padding).max(0);
    let digits = whole_words(whole_words(one) + whole_words(other) + added);
    (dividend / divisor).with_scale_round(digits.min(DIGITS_MAX), RoundingMode::Down)
}
