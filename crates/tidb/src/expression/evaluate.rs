//! The value of an expression in one row.

use std::cmp::Ordering;

use spanfeed_schema::{Family, Value, Zone};

use super::bind::BoundColumn;
use super::datum::{Datum, Text};
use super::like;
use super::number::Number;
use super::tree::{Comparison, Node};

pub struct Scope<'a> {
    pub columns: &'a [BoundColumn],
    pub row: &'a [Value<'a>],
    pub zone: &'a Zone,
}

impl<'a> Scope<'a> {
    pub fn truth(&self, node: &'a Node) -> Option<bool> {
        self.value(node).truth()
    }

    fn value(&self, node: &'a Node) -> Datum<'a> {
        match node {
            Node::Constant(value) => value.view(),
            Node::Column(at) => self.column(&self.columns[*at]),
            Node::Not(operand) => self.truth(operand).map(|truth| !truth).into(),
            Node::All(operands) => decide(false, operands.iter().map(|it| self.truth(it))).into(),
            Node::Any(operands) => decide(true, operands.iter().map(|it| self.truth(it))).into(),
            Node::Compare(comparison, operands) => {
                let [one, other] = &**operands;
                comparison.of(&self.operand(one, other), &self.operand(other, one)).into()
            }
            Node::In(operands) => {
                let value = self.value(&operands[0]);
                let equals = |item| Comparison::Equal.of(&value, &self.value(item));
                decide(true, operands[1..].iter().map(equals)).into()
            }
            Node::Is(None, operand) => Some(self.value(operand).is_null()).into(),
            Node::Is(wanted, operand) => Some(self.truth(operand) == *wanted).into(),
            Node::Like { operands, escape } => self.like(operands, *escape).into(),
            Node::Regexp(subject, patterns) => {
                let is_match = |text: Text<'_>| {
                    let pattern = &patterns[usize::from(text.collation.ignores_case())];
                    pattern.is_match(&String::from_utf8_lossy(&text.bytes))
                };
                self.value(subject).into_text().map(is_match).into()
            }
            Node::Arithmetic(operator, operands) => {
                let [one, other] = operands.each_ref().map(|it| self.value(it).to_number());
                let result = one.zip(other).and_then(|(one, other)| one.apply(*operator, &other));
                result.map_or(Datum::Null, Datum::Number)
            }
            Node::Case(arms, otherwise) => {
                let arm = arms.iter().find(|[condition, _]| self.truth(condition) == Some(true));
                self.value(arm.map_or(otherwise, |[_, result]| result))
            }
            Node::Call(function, arguments) => {
                let arguments = arguments.iter().map(|it| self.value(it)).collect();
                function.call(arguments).unwrap_or(Datum::Null)
            }
        }
    }

    /// Beside an integer, TiDB takes a constant double that is whole for an integer, and compares exactly.
    fn operand(&self, node: &'a Node, beside: &'a Node) -> Datum<'a> {
        if let Node::Constant(Datum::Number(Number::Real(real))) = node
            && real.fract() == 0.0
            && matches!(self.value(beside), Datum::Number(Number::Int(_)))
        {
            return Datum::int(*real as i128);
        }
        self.value(node)
    }

    fn like(&self, [subject, pattern]: &'a [Node; 2], escape: Option<char>) -> Option<bool> {
        let subject = self.value(subject).into_text()?;
        let pattern = self.value(pattern).into_text()?;
        let collation = subject.collation_with(&pattern);
        Some(like::matches(&subject.bytes, &pattern.bytes, escape, collation))
    }

    fn column(&self, BoundColumn { at, column, collation }: &BoundColumn) -> Datum<'a> {
        let text = |bytes, number| {
            Datum::Text(Text { bytes, collation: *collation, is_stored: true, number })
        };
        match self.zone.show(column, self.row[*at]) {
            Value::Null => Datum::Null,
            label @ Value::UInt(number) if column.kind.family() == Family::Label => {
                text(label.label(column).into_bytes().into(), Some(number))
            }
            Value::Int(int) => Datum::int(int),
            Value::UInt(int) => Datum::int(int),
            Value::Float(real) => Datum::Number(Number::Real(real.into())),
            Value::Double(real) => Datum::Number(Number::Real(real)),
            decimal @ Value::Decimal(_) => decimal.with_text(|digits| {
                Number::literal(&String::from_utf8_lossy(digits)).map_or(Datum::Null, Datum::Number)
            }),
            Value::Date(date) => Datum::date(date),
            Value::DateTime(date) => Datum::DateTime(date),
            Value::Time(time) => Datum::Time(time),
            Value::Bytes(bytes) | Value::Json(bytes) => text(bytes.into(), None),
        }
    }
}

impl Comparison {
    fn of<'a>(self, one: &Datum<'a>, other: &Datum<'a>) -> Option<bool> {
        let order = one.compare(other);
        let test = match self {
            Self::NullSafeEqual => {
                return Some(order.map_or(one.is_null() && other.is_null(), Ordering::is_eq));
            }
            Self::Equal => Ordering::is_eq,
            Self::NotEqual => Ordering::is_ne,
            Self::Less => Ordering::is_lt,
            Self::LessOrEqual => Ordering::is_le,
            Self::Greater => Ordering::is_gt,
            Self::GreaterOrEqual => Ordering::is_ge,
        };
        order.map(test)
    }
}

/// `OR` if `decisive` is true, and otherwise `AND`. Without a decisive operand, one that is NULL makes
/// the result NULL.
fn decide(decisive: bool, operands: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut result = Some(!decisive);
    for operand in operands {
        match operand {
            Some(truth) if truth == decisive => return operand,
            Some(_) => {}
            None => result = None,
        }
    }
    result
}
