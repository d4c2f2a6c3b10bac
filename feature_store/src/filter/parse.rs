//! From SQL text to an [`Expression`].

use sqlparser::ast::{
    self, BinaryOperator, DataType, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, InTarget, UnaryOperator,
};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::{Comparison, Expression, Name, Operator};
use crate::limits::{FILTER_BYTES, FILTER_DEPTH};
use crate::{Duration, Value, parse_number};

type Parsed = Result<Expression<Name>, String>;

/// The parser's tree is as deep as a chain of operators is long, and is freed and printed recursively.
const OPERATORS: usize = 1_000;

pub(super) fn parse(text: &str) -> Parsed {
    if text.len() > FILTER_BYTES {
        return Err(format!("is {} bytes long; the limit is {FILTER_BYTES}", text.len()));
    }
    let describe = |error| match error {
        ParserError::RecursionLimitExceeded => too_deep(),
        ParserError::TokenizerError(cause) | ParserError::ParserError(cause) => cause,
    };
    let dialect = PostgreSqlDialect {};
    let mut parser = Parser::new(&dialect).with_recursion_limit(FILTER_DEPTH).try_with_sql(text).map_err(describe)?;
    let mut operators = 0;
    for position in 0.. {
        match &parser.token_at(position).token {
            Token::EOF => break,
            Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_) => {}
            _ => operators += 1,
        }
    }
    if operators > OPERATORS {
        return Err(format!("has {operators} names and operators; the limit is {OPERATORS}. IN takes long lists"));
    }
    let expression = parser.parse_expr().map_err(describe)?;
    match parser.peek_token() {
        next if next.token == Token::EOF => convert(&expression, 0),
        next => Err(format!("unexpected {}{}", next.token, next.span.start)),
    }
}

fn too_deep() -> String {
    format!("is nested more than {FILTER_DEPTH} deep")
}

fn convert(expression: &Expr, depth: usize) -> Parsed {
    if depth > FILTER_DEPTH {
        return Err(too_deep());
    }
    let apply = |operator, operands: &[&Expr]| -> Parsed {
        let operands = operands.iter().map(|operand| convert(operand, depth + 1));
        Ok(Expression::Apply(operator, operands.collect::<Result<_, _>>()?))
    };
    let not = |negated: bool, inner| if negated { Expression::Apply(Operator::Not, vec![inner]) } else { inner };
    let unsupported = || format!("{expression} is not supported in a filter");
    Ok(match expression {
        Expr::Nested(inner) => convert(inner, depth + 1)?,
        Expr::Identifier(name) => Expression::Leaf(Name::Bare(name.value.clone())),
        Expr::CompoundIdentifier(parts) => Expression::Leaf(match &parts[..] {
            [owner, name] if owner.value.eq_ignore_ascii_case("item") => Name::Item(name.value.clone()),
            [owner, name] if owner.value.eq_ignore_ascii_case("user") => Name::User(name.value.clone()),
            [owner, name] if owner.value.eq_ignore_ascii_case("context") => Name::Context(name.value.clone()),
            _ => return Err(format!("{expression} must be NAME, item.NAME, user.NAME or context.NAME")),
        }),
        // `user` is a keyword, so the parser takes `user.x` for a field of a function's result.
        Expr::CompoundFieldAccess { root, access_chain } => match (convert(root, depth + 1)?, &access_chain[..]) {
            (Expression::Leaf(Name::Bare(owner)), [ast::AccessExpr::Dot(Expr::Identifier(name))])
                if owner == "user" =>
            {
                Expression::Leaf(Name::User(name.value.clone()))
            }
            _ => return Err(unsupported()),
        },
        Expr::Value(literal) => Expression::Constant(constant(&literal.value).ok_or_else(unsupported)?),
        Expr::TypedString(typed) => {
            let text = Expression::Constant(constant(&typed.value.value).ok_or_else(unsupported)?);
            Expression::Apply(cast(&typed.data_type).ok_or_else(unsupported)?, vec![text])
        }
        Expr::Cast { expr, data_type, .. } => apply(cast(data_type).ok_or_else(unsupported)?, &[expr])?,
        Expr::Array(array) => apply(Operator::MakeList, &array.elem.iter().collect::<Vec<_>>())?,
        Expr::IsNull(inner) => apply(Operator::IsNull, &[inner])?,
        Expr::IsNotNull(inner) => not(true, apply(Operator::IsNull, &[inner])?),
        Expr::IsTrue(inner) | Expr::IsNotTrue(inner) | Expr::IsFalse(inner) | Expr::IsNotFalse(inner) => {
            let wants_false = matches!(expression, Expr::IsFalse(_) | Expr::IsNotFalse(_));
            let operands =
                vec![not(wants_false, convert(inner, depth + 1)?), Expression::Constant(Value::Boolean(false))];
            let negated = matches!(expression, Expr::IsNotTrue(_) | Expr::IsNotFalse(_));
            not(negated, Expression::Apply(Operator::Coalesce, operands))
        }
        Expr::In { expr, target: InTarget::List(list), negated, .. } => {
            not(*negated, apply(Operator::In, &std::iter::once(&**expr).chain(list).collect::<Vec<_>>())?)
        }
        Expr::Between { expr, negated, low, high } => not(*negated, apply(Operator::Between, &[expr, low, high])?),
        Expr::AnyOp { left, compare_op, right, .. } => {
            apply(Operator::Any(comparison(compare_op).ok_or_else(unsupported)?), &[left, right])?
        }
        Expr::AllOp { left, compare_op: BinaryOperator::NotEq, right } => {
            not(true, apply(Operator::Any(Comparison::Equal), &[left, right])?)
        }
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => apply(Operator::Not, &[expr])?,
        Expr::UnaryOp { op: UnaryOperator::Plus, expr } => convert(expr, depth + 1)?,
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => Expression::Apply(
            Operator::Subtract,
            vec![Expression::Constant(Value::Number(0.0)), convert(expr, depth + 1)?],
        ),
        Expr::BinaryOp { left, op, right } => match (op, &**right) {
            (BinaryOperator::And, _) => apply(Operator::And, &chain(expression, op))?,
            (BinaryOperator::Or, _) => apply(Operator::Or, &chain(expression, op))?,
            (BinaryOperator::Plus, Expr::Interval(length)) => apply(Operator::Shift(interval(length)?), &[left])?,
            (BinaryOperator::Minus, Expr::Interval(length)) => {
                apply(Operator::Shift(Duration(-interval(length)?.0)), &[left])?
            }
            (BinaryOperator::ArrowAt, _) => apply(Operator::Contains, &[right, left])?,
            _ => apply(binary(op).ok_or_else(unsupported)?, &[left, right])?,
        },
        Expr::Function(call) => {
            let arguments = match &call.args {
                FunctionArguments::None => Some(Vec::new()),
                FunctionArguments::List(list) => list.args.iter().map(argument).collect(),
                FunctionArguments::Subquery(_) => None,
            };
            let arguments = arguments.ok_or_else(unsupported)?;
            match (call.name.to_string().to_lowercase().as_str(), arguments.len()) {
                ("user", 0) => Expression::Leaf(Name::Bare("user".into())),
                ("now" | "current_timestamp", 0) => Expression::Leaf(Name::Now),
                ("current_date", 0) => Expression::Apply(Operator::ToDate, vec![Expression::Leaf(Name::Now)]),
                ("distance_km", 4) => apply(Operator::DistanceKm, &arguments)?,
                ("date", 1) => apply(Operator::ToDate, &arguments)?,
                ("abs", 1) => apply(Operator::Abs, &arguments)?,
                ("lower", 1) => apply(Operator::Lower, &arguments)?,
                ("cardinality", 1) => apply(Operator::Cardinality, &arguments)?,
                ("coalesce", 1..) => apply(Operator::Coalesce, &arguments)?,
                _ => return Err(format!("{expression} is not one of the functions {FUNCTIONS}")),
            }
        }
        _ => return Err(unsupported()),
    })
}

const FUNCTIONS: &str =
    "distance_km(lat1, lon1, lat2, lon2), now(), date(x), abs(x), lower(x), cardinality(x) and coalesce(x, ...)";

/// The operands of `a AND b AND c`, which is flat however long it is.
fn chain<'a>(mut expression: &'a Expr, operator: &BinaryOperator) -> Vec<&'a Expr> {
    let mut operands = Vec::new();
    while let Expr::BinaryOp { left, op, right } = expression
        && op == operator
    {
        operands.push(&**right);
        expression = left;
    }
    operands.push(expression);
    operands.reverse();
    operands
}

fn argument(argument: &FunctionArg) -> Option<&Expr> {
    match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expression)) => Some(expression),
        _ => None,
    }
}

fn constant(literal: &ast::Value) -> Option<Value> {
    Some(match literal {
        // A long code stays text, so that it still tells neighbouring ids apart.
        ast::Value::Number(digits, _) => parse_number(digits).map_or_else(|| Value::text(digits), Value::Number),
        ast::Value::SingleQuotedString(text) => Value::text(text),
        ast::Value::Boolean(flag) => Value::Boolean(*flag),
        ast::Value::Null => Value::Missing,
        _ => return None,
    })
}

fn cast(data_type: &DataType) -> Option<Operator> {
    match data_type {
        DataType::Date => Some(Operator::ToDate),
        DataType::Timestamp(..) | DataType::Datetime(_) => Some(Operator::ToTime),
        _ => None,
    }
}

fn interval(interval: &ast::Interval) -> Result<Duration, String> {
    let unit = interval.leading_field.as_ref().map(|unit| format!(" {unit}")).unwrap_or_default();
    format!("{}{unit}", interval.value.to_string().trim_matches('\'')).to_lowercase().parse()
}

fn comparison(operator: &BinaryOperator) -> Option<Comparison> {
    Some(match operator {
        BinaryOperator::Eq => Comparison::Equal,
        BinaryOperator::NotEq => Comparison::NotEqual,
        BinaryOperator::Lt => Comparison::Less,
        BinaryOperator::LtEq => Comparison::LessOrEqual,
        BinaryOperator::Gt => Comparison::Greater,
        BinaryOperator::GtEq => Comparison::GreaterOrEqual,
        _ => return None,
    })
}

fn binary(operator: &BinaryOperator) -> Option<Operator> {
    Some(match operator {
        BinaryOperator::Plus => Operator::Add,
        BinaryOperator::Minus => Operator::Subtract,
        BinaryOperator::Multiply => Operator::Multiply,
        BinaryOperator::Divide => Operator::Divide,
        BinaryOperator::Modulo => Operator::Remainder,
        BinaryOperator::PGOverlap => Operator::Overlaps,
        BinaryOperator::AtArrow => Operator::Contains,
        other => Operator::Compare(comparison(other)?),
    })
}
