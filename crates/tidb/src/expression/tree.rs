//! A condition's syntax tree.

use super::datum::Datum;
use super::functions::Function;
use crate::rules::Pattern;

#[derive(Debug)]
pub enum Node {
    Constant(Datum<'static>),
    Column(usize),
    Not(Box<Node>),
    All(Vec<Node>),
    Any(Vec<Node>),
    Compare(Comparison, Box<[Node; 2]>),
    /// The value, and then the list.
    In(Vec<Node>),
    /// `None` is `IS NULL`.
    Is(Option<bool>, Box<Node>),
    Like {
        operands: Box<[Node; 2]>,
        escape: Option<char>,
    },
    /// The pattern for a collation that tells letter cases apart, and for one that does not.
    Regexp(Box<Node>, Box<[Pattern; 2]>),
    Arithmetic(Operator, Box<[Node; 2]>),
    /// Each condition with its result, and the result if none holds.
    Case(Vec<[Node; 2]>, Box<Node>),
    Call(Function, Vec<Node>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Comparison {
    Equal,
    /// `<=>`
    NullSafeEqual,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    IntegerDivide,
    Remainder,
    BitAnd,
    BitOr,
}
