//! From the parser library's tree to ours. Whatever we cannot evaluate is refused here, by name.

use spanfeed_core::excerpt;
use spanfeed_schema::sql::{same_name, tokens};
use sqlparser::ast::{
    self, BinaryOperator, CeilFloorKind, DataType, DateTimeField, Expr, FunctionArg,
    FunctionArgExpr, FunctionArguments, InTarget, UnaryOperator,
};
use sqlparser::dialect::MySqlDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::datum::Datum;
use super::functions::Function;
use super::number::Number;
use super::tree::{Comparison, Node, Operator};
use crate::rules::Pattern;

const TEXT_BYTES_MAX: usize = 64 << 10;
/// Names, operators and parentheses. Each can add a level to the library's tree, which it drops by
/// recursion.
const WORDS_MAX: usize = 2000;
const DEPTH_MAX: usize = 32;
/// `BETWEEN` and `CASE` repeat their operand, so nesting them multiplies it.
const NODES_MAX: usize = 100_000;

type Parsed = Result<Node, String>;

#[derive(Default)]
struct Converter {
    column_names: Vec<String>,
    depth: usize,
    nodes: usize,
}

/// Also returns the names of the columns that it reads.
pub fn parse(text: &str) -> Result<(Node, Vec<String>), String> {
    let text = respell(text)?;
    let parser = Parser::new(&MySqlDialect {}).with_recursion_limit(DEPTH_MAX);
    let mut parser = parser.try_with_sql(&text).map_err(|error| error.to_string())?;
    let tree = parser.parse_expr().map_err(|error| error.to_string())?;
    let rest = parser.peek_token().token;
    if rest != Token::EOF {
        return Err(format!("{} follows its end", excerpt(&rest.to_string())));
    }
    let mut converter = Converter::default();
    Ok((converter.convert(&tree)?, converter.column_names))
}

/// The library binds MySQL's other spellings of some operators otherwise than MySQL does.
fn respell(text: &str) -> Result<String, String> {
    if text.len() > TEXT_BYTES_MAX {
        return Err("it is longer than 64 KiB".into());
    }
    let tokens = tokens::read(text, 0);
    let is_word =
        |text: &str| !text.starts_with(|c: char| c.is_ascii_digit() || "'\",".contains(c));
    if tokens.iter().filter(|token| is_word(&token.text)).count() > WORDS_MAX {
        return Err(format!("it has more than {WORDS_MAX} names and operators"));
    }
    let mut respelled = String::new();
    let mut follows_operand = false;
    for token in &tokens {
        respelled += &token.gap;
        respelled += match &*token.text.to_ascii_uppercase() {
            "||" => " OR ",
            "&&" => " AND ",
            "MOD" if follows_operand => "%",
            "XOR" => return Err("the operator XOR is not supported".into()),
            comment if comment.starts_with("/*") => {
                return Err("a comment that a server would run is not supported".into());
            }
            _ => &token.text,
        };
        let is_keyword = ["AND", "OR", "NOT", "WHEN", "THEN", "ELSE", "CASE", "BETWEEN", "DIV"]
            .iter()
            .any(|keyword| token.is(keyword));
        follows_operand = !is_keyword
            && token.text.ends_with(|c: char| c.is_alphanumeric() || "_`)'\"".contains(c));
    }
    Ok(respelled)
}

impl Converter {
    fn convert(&mut self, tree: &Expr) -> Parsed {
        self.depth += 1;
        self.nodes += 1;
        if self.depth > DEPTH_MAX || self.nodes > NODES_MAX {
            return Err(format!("it is nested more than {DEPTH_MAX} deep, or is too large"));
        }
        let node = self.convert_level(tree);
        self.depth -= 1;
        node
    }

    fn convert_level(&mut self, tree: &Expr) -> Parsed {
        match tree {
            Expr::Nested(inner) => self.convert(inner),
            Expr::Value(value) => constant(&value.value).map(Node::Constant),
            Expr::TypedString(typed) => typed_constant(typed).map(Node::Constant),
            Expr::Identifier(name) => Ok(self.column(&name.value)),
            // TiCDC takes `table.column` too.
            Expr::CompoundIdentifier(names) if names.len() <= 3 => {
                Ok(self.column(names.last().map_or("", |name| &name.value)))
            }
            Expr::UnaryOp { op, expr } => self.unary(op, expr),
            Expr::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                self.chain(op, tree)
            }
            Expr::BinaryOp { left, op, right } => self.binary(op, left, right),
            Expr::IsNull(inner) | Expr::IsUnknown(inner) => self.is(None, inner),
            Expr::IsNotNull(inner) | Expr::IsNotUnknown(inner) => self.is(None, inner).map(not),
            Expr::IsTrue(inner) => self.is(Some(true), inner),
            Expr::IsNotTrue(inner) => self.is(Some(true), inner).map(not),
            Expr::IsFalse(inner) => self.is(Some(false), inner),
            Expr::IsNotFalse(inner) => self.is(Some(false), inner).map(not),
            Expr::In { expr, target: InTarget::List(list), negated, global: false } => {
                let operands = self.each([&**expr].into_iter().chain(list))?;
                Ok(not_if(*negated, Node::In(operands)))
            }
            Expr::Between { expr, negated, low, high } => {
                let from = Node::Compare(Comparison::GreaterOrEqual, self.pair(expr, low)?);
                let to = Node::Compare(Comparison::LessOrEqual, self.pair(expr, high)?);
                Ok(not_if(*negated, Node::All(vec![from, to])))
            }
            Expr::Like { negated, any: false, expr, pattern, escape_char } => {
                let escape = escape_char.as_ref().map_or(Ok(Some('\\')), |it| self.escape(it))?;
                Ok(not_if(*negated, Node::Like { operands: self.pair(expr, pattern)?, escape }))
            }
            Expr::RLike { negated, expr, pattern, .. } => {
                Ok(not_if(*negated, self.regexp(expr, pattern)?))
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            _ => self.call(tree),
        }
    }

    fn column(&mut self, name: &str) -> Node {
        let known = self.column_names.iter().position(|known| same_name(known, name));
        Node::Column(known.unwrap_or_else(|| {
            self.column_names.push(name.into());
            self.column_names.len() - 1
        }))
    }

    fn each<'a>(&mut self, trees: impl IntoIterator<Item = &'a Expr>) -> Result<Vec<Node>, String> {
        trees.into_iter().map(|tree| self.convert(tree)).collect()
    }

    fn pair(&mut self, left: &Expr, right: &Expr) -> Result<Box<[Node; 2]>, String> {
        Ok(Box::new([self.convert(left)?, self.convert(right)?]))
    }

    fn is(&mut self, wanted: Option<bool>, operand: &Expr) -> Parsed {
        Ok(Node::Is(wanted, self.convert(operand)?.into()))
    }

    fn unary(&mut self, operator: &UnaryOperator, operand: &Expr) -> Parsed {
        let operand = self.convert(operand)?;
        match operator {
            UnaryOperator::Not => Ok(not(operand)),
            UnaryOperator::Plus => Ok(operand),
            UnaryOperator::Minus => {
                let zero = Node::Constant(Datum::Number(Number::Int(0)));
                Ok(Node::Arithmetic(Operator::Subtract, Box::new([zero, operand])))
            }
            other => Err(format!("the operator {other} is not supported")),
        }
    }

    /// A long run of `AND` or of `OR` becomes one level.
    fn chain(&mut self, operator: &BinaryOperator, mut tree: &Expr) -> Parsed {
        let mut operands = Vec::new();
        while let Expr::BinaryOp { left, op, right } = tree
            && op == operator
        {
            operands.push(&**right);
            tree = left;
        }
        operands.push(tree);
        let operands = self.each(operands.into_iter().rev())?;
        Ok(if *operator == BinaryOperator::And { Node::All(operands) } else { Node::Any(operands) })
    }

    fn binary(&mut self, operator: &BinaryOperator, left: &Expr, right: &Expr) -> Parsed {
        let operands = self.pair(left, right)?;
        Ok(match operator {
            BinaryOperator::Eq => Node::Compare(Comparison::Equal, operands),
            BinaryOperator::Spaceship => Node::Compare(Comparison::NullSafeEqual, operands),
            BinaryOperator::NotEq => Node::Compare(Comparison::NotEqual, operands),
            BinaryOperator::Lt => Node::Compare(Comparison::Less, operands),
            BinaryOperator::LtEq => Node::Compare(Comparison::LessOrEqual, operands),
            BinaryOperator::Gt => Node::Compare(Comparison::Greater, operands),
            BinaryOperator::GtEq => Node::Compare(Comparison::GreaterOrEqual, operands),
            BinaryOperator::Plus => Node::Arithmetic(Operator::Add, operands),
            BinaryOperator::Minus => Node::Arithmetic(Operator::Subtract, operands),
            BinaryOperator::Multiply => Node::Arithmetic(Operator::Multiply, operands),
            BinaryOperator::Divide => Node::Arithmetic(Operator::Divide, operands),
            BinaryOperator::MyIntegerDivide => Node::Arithmetic(Operator::IntegerDivide, operands),
            BinaryOperator::Modulo => Node::Arithmetic(Operator::Remainder, operands),
            BinaryOperator::BitwiseAnd => Node::Arithmetic(Operator::BitAnd, operands),
            BinaryOperator::BitwiseOr => Node::Arithmetic(Operator::BitOr, operands),
            other => return Err(format!("the operator {other} is not supported")),
        })
    }

    fn escape(&mut self, tree: &Expr) -> Result<Option<char>, String> {
        match self.convert(tree)? {
            Node::Constant(Datum::Text(text)) if text.bytes.len() <= 1 => {
                Ok(text.bytes.first().copied().map(char::from))
            }
            _ => Err("ESCAPE takes one ASCII character".into()),
        }
    }

    fn regexp(&mut self, subject: &Expr, pattern: &Expr) -> Parsed {
        let Node::Constant(Datum::Text(pattern)) = self.convert(pattern)? else {
            return Err("the pattern of REGEXP must be a quoted string".into());
        };
        let pattern = String::from_utf8_lossy(&pattern.bytes);
        let patterns = [Pattern::new(&pattern, true)?, Pattern::new(&pattern, false)?];
        Ok(Node::Regexp(self.convert(subject)?.into(), patterns.into()))
    }

    fn case(
        &mut self,
        operand: Option<&Expr>,
        arms: &[ast::CaseWhen],
        otherwise: Option<&Expr>,
    ) -> Parsed {
        let mut converted = Vec::new();
        for arm in arms {
            let condition = match operand {
                Some(operand) => {
                    Node::Compare(Comparison::Equal, self.pair(operand, &arm.condition)?)
                }
                None => self.convert(&arm.condition)?,
            };
            converted.push([condition, self.convert(&arm.result)?]);
        }
        let otherwise = otherwise.map_or(Ok(Node::Constant(Datum::Null)), |it| self.convert(it))?;
        Ok(Node::Case(converted, otherwise.into()))
    }

    fn call(&mut self, tree: &Expr) -> Parsed {
        let (name, arguments) = function_call(tree)?;
        let function = Function::named(&name, arguments.len())?;
        Ok(Node::Call(function, self.each(arguments)?))
    }
}

/// The library has nodes of their own for some functions.
fn function_call(tree: &Expr) -> Result<(String, Vec<&Expr>), String> {
    let unsupported = || format!("{} is not supported", excerpt(&tree.to_string()));
    let is_plain =
        |kind: &CeilFloorKind| *kind == CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
    match tree {
        Expr::Ceil { expr, field } if is_plain(field) => Ok(("ceil".into(), vec![expr])),
        Expr::Floor { expr, field } if is_plain(field) => Ok(("floor".into(), vec![expr])),
        Expr::Trim { expr, trim_where: None, trim_what: None, trim_characters: None } => {
            Ok(("trim".into(), vec![expr]))
        }
        Expr::Substring { expr, substring_from, substring_for, .. } => {
            let bounds = [substring_from, substring_for].into_iter().flatten().map(|it| &**it);
            Ok(("substring".into(), [&**expr].into_iter().chain(bounds).collect()))
        }
        Expr::Function(call) if call.over.is_none() && call.filter.is_none() => {
            let list = match &call.args {
                FunctionArguments::None => &[][..],
                FunctionArguments::List(list) if list.clauses.is_empty() => &list.args,
                _ => return Err(unsupported()),
            };
            let arguments = list.iter().map(|argument| match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(tree)) => Ok(tree),
                _ => Err(unsupported()),
            });
            Ok((call.name.to_string(), arguments.collect::<Result<_, _>>()?))
        }
        _ => Err(unsupported()),
    }
}

fn constant(value: &ast::Value) -> Result<Datum<'static>, String> {
    let constant = match value {
        ast::Value::Null => Some(Datum::Null),
        ast::Value::Boolean(truth) => Some(Datum::from(Some(*truth))),
        ast::Value::Number(text, _) => Number::literal(text).map(Datum::Number),
        ast::Value::SingleQuotedString(text) | ast::Value::DoubleQuotedString(text) => {
            Some(Datum::literal(text.clone().into_bytes()))
        }
        ast::Value::HexStringLiteral(digits) => Datum::hex_literal(digits),
        _ => None,
    };
    constant.ok_or_else(|| format!("the constant {} is not supported", excerpt(&value.to_string())))
}

fn typed_constant(typed: &ast::TypedString) -> Result<Datum<'static>, String> {
    let text = constant(&typed.value.value)?;
    let constant = match typed.data_type {
        DataType::Date => text.to_date().map(Datum::date),
        DataType::Timestamp(..) => text.to_date().map(Datum::DateTime),
        DataType::Time(..) => text.to_time().map(Datum::Time),
        _ => None,
    };
    constant.ok_or_else(|| format!("the constant {} is not supported", excerpt(&typed.to_string())))
}

fn not(node: Node) -> Node {
    Node::Not(node.into())
}

fn not_if(is_negated: bool, node: Node) -> Node {
    if is_negated { not(node) } else { node }
}
