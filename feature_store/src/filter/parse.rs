//! From SQL text to an [`Expression`].

use sqlparser::ast::{
    self, ArrayElemTypeDef, BinaryOperator, DataType, ExactNumberInfo, Expr, FunctionArg, FunctionArgExpr,
    FunctionArguments, InTarget, TimezoneInfo, UnaryOperator,
};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::{Comparison, Expression, Interval, Name, Operator, Origin, arrays};
use crate::Value;
use crate::limits::{FILTER_BYTES, FILTER_DEPTH};

type Parsed = Result<Expression<Name>, String>;

/// The parser's tree is as deep as a chain of operators is long, and is freed and printed recursively.
const OPERATORS: usize = 1_000;

pub(super) fn parse(text: &str, origin: Origin) -> Parsed {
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
        next if next.token == Token::EOF => convert(&expression, origin, 0),
        next => Err(format!("unexpected {}{}", next.token, next.span.start)),
    }
}

fn too_deep() -> String {
    format!("is nested more than {FILTER_DEPTH} deep")
}

fn convert(expression: &Expr, origin: Origin, depth: usize) -> Parsed {
    if depth > FILTER_DEPTH {
        return Err(too_deep());
    }
    if let Some(cause) = misreading(expression) {
        origin.object(format!("{expression} {cause}"))?;
    }
    let operand = |operand: &Expr| convert(operand, origin, depth + 1);
    let apply = |operator, operands: &[&Expr]| -> Parsed {
        Ok(Expression::Apply(operator, operands.iter().copied().map(operand).collect::<Result<_, _>>()?))
    };
    let not = |negated: bool, inner| if negated { Expression::Apply(Operator::Not, vec![inner]) } else { inner };
    let unsupported = || format!("{expression} is not supported in a filter");
    Ok(match expression {
        Expr::Nested(inner) => operand(inner)?,
        Expr::Identifier(name) => Expression::Leaf(Name::Bare(name.value.clone())),
        Expr::CompoundIdentifier(parts) => Expression::Leaf(match &parts[..] {
            [owner, name] if owner.value.eq_ignore_ascii_case("item") => Name::Item(name.value.clone()),
            [owner, name] if owner.value.eq_ignore_ascii_case("user") => Name::User(name.value.clone()),
            [owner, name] if owner.value.eq_ignore_ascii_case("context") => Name::Context(name.value.clone()),
            _ => return Err(format!("{expression} must be NAME, item.NAME, user.NAME or context.NAME")),
        }),
        // `user` is a keyword, so the parser takes `user.x` for a field of a function's result.
        Expr::CompoundFieldAccess { root, access_chain } => match (operand(root)?, &access_chain[..]) {
            (Expression::Leaf(Name::Bare(owner)), [ast::AccessExpr::Dot(Expr::Identifier(name))])
                if owner == "user" =>
            {
                Expression::Leaf(Name::User(name.value.clone()))
            }
            _ => return Err(unsupported()),
        },
        Expr::Value(value) => literal(&value.value).ok_or_else(unsupported)?,
        Expr::TypedString(typed) => {
            let text = literal(&typed.value.value).ok_or_else(unsupported)?;
            Expression::Apply(cast(&typed.data_type).ok_or_else(unsupported)?, vec![text])
        }
        Expr::Cast { expr, data_type: DataType::Array(ArrayElemTypeDef::SquareBracket(entry, _)), .. }
            if matches!(**entry, DataType::Text | DataType::Varchar(None)) =>
        {
            match operand(expr)? {
                list @ Expression::Apply(Operator::MakeList, _) => list,
                Expression::Constant(Value::Text(text)) => {
                    arrays::written_out(text.as_str()).ok_or_else(unsupported)?
                }
                _ => return Err(unsupported()),
            }
        }
        Expr::Cast { expr, data_type, .. } => apply(cast(data_type).ok_or_else(unsupported)?, &[expr])?,
        Expr::Array(array) => apply(Operator::MakeList, &array.elem.iter().collect::<Vec<_>>())?,
        Expr::IsNull(inner) => apply(Operator::IsNull, &[inner])?,
        Expr::IsNotNull(inner) => not(true, apply(Operator::IsNull, &[inner])?),
        Expr::IsTrue(inner) | Expr::IsNotTrue(inner) | Expr::IsFalse(inner) | Expr::IsNotFalse(inner) => {
            let wants_false = matches!(expression, Expr::IsFalse(_) | Expr::IsNotFalse(_));
            let negated = matches!(expression, Expr::IsNotTrue(_) | Expr::IsNotFalse(_));
            not(negated, Expression::Apply(Operator::IsTrue, vec![not(wants_false, operand(inner)?)]))
        }
        Expr::In { expr, target: InTarget::List(list), negated, .. } => {
            let operands: Vec<_> = std::iter::once(&**expr).chain(list).collect();
            not(*negated, apply(Operator::AnyOf(Comparison::Equal), &operands)?)
        }
        Expr::Between { expr, negated, low, high } => not(*negated, apply(Operator::Between, &[expr, low, high])?),
        Expr::AnyOp { left, compare_op, right, .. } => {
            any(comparison(compare_op).ok_or_else(unsupported)?, operand(left)?, operand(right)?)
        }
        Expr::AllOp { left, compare_op, right } => {
            not(true, any(comparison(compare_op).ok_or_else(unsupported)?.negated(), operand(left)?, operand(right)?))
        }
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => apply(Operator::Not, &[expr])?,
        Expr::UnaryOp { op: sign @ (UnaryOperator::Plus | UnaryOperator::Minus), expr } => {
            let factor = Value::Number(if *sign == UnaryOperator::Plus { 1.0 } else { -1.0 });
            Expression::Apply(Operator::Multiply, vec![Expression::Constant(factor), operand(expr)?])
        }
        Expr::BinaryOp { left, op, right } => match (&**left, op, &**right) {
            (_, BinaryOperator::And, _) => apply(Operator::And, &chain(expression, op))?,
            (_, BinaryOperator::Or, _) => apply(Operator::Or, &chain(expression, op))?,
            (time, BinaryOperator::Plus, Expr::Interval(length))
            | (Expr::Interval(length), BinaryOperator::Plus, time) => {
                apply(Operator::Shift(interval(length, origin)?), &[time])?
            }
            (time, BinaryOperator::Minus, Expr::Interval(length)) => {
                apply(Operator::Shift(-interval(length, origin)?), &[time])?
            }
            (_, BinaryOperator::ArrowAt, _) => apply(Operator::Contains, &[right, left])?,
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

/// Why PostgreSQL would refuse the outermost part of an expression that the parser accepts, or read it another way.
fn misreading(expression: &Expr) -> Option<&'static str> {
    let is_comparison = |part: &Expr| matches!(part, Expr::BinaryOp { op, .. } if comparison(op).is_some());
    match expression {
        Expr::BinaryOp { left, .. } if is_comparison(expression) && is_comparison(left) => {
            Some("is a chain of comparisons: join them with AND")
        }
        Expr::Cast { data_type: DataType::Timestamp(Some(_), _), .. }
        | Expr::TypedString(ast::TypedString { data_type: DataType::Timestamp(Some(_), _), .. }) => {
            Some("has a precision, which a filter does not support")
        }
        Expr::Function(call) => {
            let has_inner_clause = matches!(&call.args, FunctionArguments::List(list)
                if list.duplicate_treatment.is_some() || !list.clauses.is_empty());
            let has_outer_clause = call.filter.is_some() || call.over.is_some() || !call.within_group.is_empty();
            (has_inner_clause || has_outer_clause).then_some("has a clause that only an aggregate takes")
        }
        _ => None,
    }
}

/// An array that is written out becomes its entries, so that each takes the type of what it is compared with.
fn any(comparison: Comparison, needle: Expression<Name>, mut list: Expression<Name>) -> Expression<Name> {
    if let Expression::Constant(Value::Text(text)) = &list {
        list = arrays::written_out(text.as_str()).unwrap_or(list);
    }
    match list {
        Expression::Apply(Operator::MakeList, mut entries) => {
            entries.insert(0, needle);
            Expression::Apply(Operator::AnyOf(comparison), entries)
        }
        list => Expression::Apply(Operator::Any(comparison), vec![needle, list]),
    }
}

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

fn literal(value: &ast::Value) -> Option<Expression<Name>> {
    Some(match value {
        ast::Value::Number(digits, _) => {
            Expression::Apply(Operator::Numeral, vec![Expression::Constant(Value::text(&digits.replace('_', "")))])
        }
        ast::Value::SingleQuotedString(text) => Expression::Constant(Value::text(text)),
        ast::Value::Boolean(flag) => Expression::Constant(Value::Boolean(*flag)),
        ast::Value::Null => Expression::Constant(Value::Missing),
        _ => return None,
    })
}

fn cast(data_type: &DataType) -> Option<Operator> {
    match data_type {
        DataType::Date => Some(Operator::ToDate),
        DataType::Timestamp(_, TimezoneInfo::WithTimeZone | TimezoneInfo::Tz) => Some(Operator::ToTime),
        DataType::Timestamp(..) | DataType::Datetime(_) => Some(Operator::ToLocalTime),
        DataType::Numeric(ExactNumberInfo::None) | DataType::DoublePrecision | DataType::Float8 => {
            Some(Operator::ToNumber)
        }
        _ => None,
    }
}

fn interval(interval: &ast::Interval, origin: Origin) -> Result<Interval, String> {
    let amount = interval.value.to_string();
    let amount = amount.trim_matches('\'');
    let Some(unit) = &interval.leading_field else { return amount.parse() };
    // PostgreSQL drops whatever is finer than a unit that stands outside the quotes.
    if interval.last_field.is_some() || amount.parse::<u64>().is_err() {
        origin.object(format!("{interval}: put the units inside the quotes, as in INTERVAL '1 day 12 hours'"))?;
    }
    format!("{amount} {unit}").parse()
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
