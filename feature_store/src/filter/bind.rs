//! Resolving a filter's names, checking its types as PostgreSQL does, and folding its constants.

use std::borrow::Cow;

use jiff::tz::TimeZone;

use super::types::{Operand, Type};
use super::{Comparison, Expression, Filter, Name, Operator, Origin};
use crate::{Kind, Value};

/// What a name stands for: a constant, or a leaf with its kind where that is known.
pub(super) type Bound<L> = (Expression<L>, Option<Kind>);
type Resolve<'a, L> = dyn FnMut(&Name) -> Result<Bound<L>, String> + 'a;
type Checked<T = ()> = Result<T, String>;

pub(super) fn constant<L>(value: Value) -> Bound<L> {
    (Expression::Constant(value), None)
}

impl Filter {
    pub(super) fn bind<L>(&self, zone: &TimeZone, resolve: &mut Resolve<'_, L>) -> Checked<Expression<L>> {
        let binder = Binder { zone, origin: self.origin };
        let mut whole = binder.bind(&self.expression, resolve)?;
        binder.expect(&mut whole, Type::Boolean)?;
        Ok(whole.expression)
    }
}

/// Why some operands must have one type.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Equality,
    Order,
    /// Any of them may be the result.
    Choice,
}

impl From<Comparison> for Purpose {
    fn from(comparison: Comparison) -> Self {
        if comparison.is_equality() { Self::Equality } else { Self::Order }
    }
}

struct Binder<'a> {
    zone: &'a TimeZone,
    origin: Origin,
}

impl Binder<'_> {
    fn bind<'w, L>(&self, written: &'w Expression<Name>, resolve: &mut Resolve<'_, L>) -> Checked<Operand<'w, L>> {
        let (expression, kind) = match written {
            Expression::Constant(value) => constant(value.clone()),
            Expression::Leaf(name) => resolve(name)?,
            Expression::Apply(operator, operands) => {
                let operands = operands.iter().map(|operand| self.bind(operand, resolve)).collect::<Checked<_>>()?;
                return self.apply(written, *operator, operands);
            }
        };
        let mut operand = Operand { expression, written, of_type: kind.into(), is_parameter: false };
        if let Some(of_type) = operand.constant().map(Type::of) {
            operand.of_type = of_type;
            operand.is_parameter = matches!(written, Expression::Leaf(Name::User(_) | Name::Context(_)));
        }
        Ok(operand)
    }

    fn apply<'w, L>(
        &self,
        written: &'w Expression<Name>,
        operator: Operator,
        mut operands: Vec<Operand<'w, L>>,
    ) -> Checked<Operand<'w, L>> {
        if operator == Operator::Coalesce && are_the_requests(&operands) {
            // A default for a parameter stands in for it, and is as free to take a type.
            let first = operands.iter().position(|operand| operand.constant() != Some(&Value::Missing));
            return Ok(Operand { is_parameter: true, ..operands.swap_remove(first.unwrap_or(0)) });
        }
        let of_type = self.check(operator, &mut operands)?;
        let operator = match operator {
            Operator::Shift(interval) if of_type == Type::LocalTime => Operator::ShiftLocal(interval),
            other => other,
        };
        let is_constant = operands.iter().all(|operand| operand.constant().is_some());
        let mut expression = Expression::Apply(operator, operands.into_iter().map(|bound| bound.expression).collect());
        if is_constant {
            let value = expression.evaluate(self.zone, &|_| Cow::Owned(Value::Missing)).into_owned();
            expression = Expression::Constant(value);
        }
        Ok(Operand { expression, written, of_type, is_parameter: false })
    }

    /// Gives the type of the result. The parser gives each operator its number of operands.
    fn check<L>(&self, operator: Operator, operands: &mut [Operand<'_, L>]) -> Checked<Type> {
        let mut expect_all = |wanted| operands.iter_mut().try_for_each(|operand| self.expect(operand, wanted));
        Ok(match operator {
            Operator::IsNull => Type::Boolean,
            Operator::And | Operator::Or | Operator::Not | Operator::IsTrue => {
                expect_all(Type::Boolean).and(Ok(Type::Boolean))?
            }
            Operator::Multiply
            | Operator::Divide
            | Operator::Remainder
            | Operator::Abs
            | Operator::DistanceKm
            | Operator::Numeral => expect_all(Type::Number).and(Ok(Type::Number))?,
            Operator::Overlaps | Operator::Contains => expect_all(Type::List).and(Ok(Type::Boolean))?,
            Operator::Cardinality => expect_all(Type::List).and(Ok(Type::Number))?,
            Operator::Lower => expect_all(Type::Text).and(Ok(Type::Text))?,
            Operator::Shift(_) | Operator::ShiftLocal(_) => {
                expect_all(Type::Time)?;
                if matches!(operands[0].of_type, Type::Date | Type::LocalTime) { Type::LocalTime } else { Type::Time }
            }
            Operator::ToNumber => self.cast(&mut operands[0], Type::Number)?,
            Operator::ToDate => self.cast(&mut operands[0], Type::Date)?,
            Operator::ToLocalTime => self.cast(&mut operands[0], Type::LocalTime)?,
            Operator::ToTime => self.cast(&mut operands[0], Type::Time)?,
            Operator::Add | Operator::Subtract => self.sum(operator, operands)?,
            Operator::Coalesce => self.unify(operands, Purpose::Choice)?,
            Operator::Compare(comparison) | Operator::AnyOf(comparison) => self.compare(operands, comparison.into())?,
            Operator::Between => self.compare(operands, Purpose::Order)?,
            Operator::Any(_) => {
                self.expect_entry(&mut operands[0])?;
                self.expect(&mut operands[1], Type::List)?;
                Type::Boolean
            }
            Operator::MakeList => {
                operands.iter_mut().try_for_each(|entry| self.expect_entry(entry))?;
                Type::List
            }
        })
    }

    /// A request that brings a value of the wrong type is refused, even if the filter is a stored one.
    fn refuse<L>(&self, operand: &Operand<'_, L>, cause: String) -> Checked {
        if operand.is_parameter { Err(cause) } else { self.origin.object(cause) }
    }

    fn expect<L>(&self, operand: &mut Operand<'_, L>, wanted: Type) -> Checked {
        if operand.conform(wanted, self.zone) {
            return Ok(());
        }
        let name = operand.name();
        let cause = match (operand.of_type, wanted) {
            (found, Type::Boolean) => format!("is a {found}, which is not a condition: compare it with something"),
            (Type::Untyped, Type::List) => "is not a list such as '{a,b}' or ARRAY['a', 'b']".into(),
            (Type::Untyped, _) => format!("is not a {wanted}"),
            (found, Type::List) => format!("is a {found}, not a list: use = or IN, or make it a list in the schema"),
            (found, _) => format!("is a {found}, not a {wanted}{}", cast_hint(operand, wanted)),
        };
        self.refuse(operand, format!("{name} {cause}"))
    }

    fn expect_single<L>(&self, operand: &Operand<'_, L>) -> Checked {
        let name = operand.name();
        let cause = match operand.of_type {
            Type::Vector => format!("{name} is a vector, which cannot be compared"),
            Type::List => format!("{name} is a list: use 'x' = ANY({name}) or {name} && ARRAY['x', 'y']"),
            _ => return Ok(()),
        };
        self.refuse(operand, cause)
    }

    /// For what is put into a list, or looked for in one.
    fn expect_entry<L>(&self, operand: &mut Operand<'_, L>) -> Checked {
        operand.keep_code();
        self.expect_single(operand)
    }

    fn cast<L>(&self, operand: &mut Operand<'_, L>, wanted: Type) -> Checked<Type> {
        if !operand.of_type.is_text() {
            self.expect(operand, wanted)?;
        }
        Ok(wanted)
    }

    /// Numbers are added to numbers, and as days to times. Times are subtracted from times.
    fn sum<L>(&self, operator: Operator, operands: &mut [Operand<'_, L>]) -> Checked<Type> {
        let time = operands.iter().map(|operand| operand.of_type).find(|of_type| of_type.is_time());
        for operand in operands.iter_mut().filter(|operand| !operand.of_type.is_time()) {
            match time {
                // Beside a time, PostgreSQL would read '5' as five seconds.
                Some(time) if operand.of_type == Type::Untyped && !operand.is_parameter => {
                    self.expect(operand, time)?
                }
                _ if operand.conform(Type::Number, self.zone) || operand.conform(Type::Time, self.zone) => {}
                _ => self.expect(operand, Type::Number)?,
            }
        }
        let is_addition = operator == Operator::Add;
        match (operands[0].of_type, operands[1].of_type) {
            (Type::Unknown, _) | (_, Type::Unknown) => Ok(Type::Unknown),
            (left, Type::Number) => Ok(left),
            (Type::Number, right) if is_addition => Ok(right),
            (left, _) if left.is_time() && !is_addition => Ok(Type::Number),
            _ => self.expect(&mut operands[1], Type::Number).and(Ok(Type::Unknown)),
        }
    }

    fn compare<L>(&self, operands: &mut [Operand<'_, L>], purpose: Purpose) -> Checked<Type> {
        operands.iter().try_for_each(|operand| self.expect_single(operand))?;
        if purpose == Purpose::Equality && are_the_requests(operands) {
            // `context.store = 330` is simply false for the store `north`.
            operands.iter_mut().for_each(Operand::keep_code);
        } else if self.unify(operands, purpose)? == Type::Number && purpose == Purpose::Order {
            // An attribute that candidates bring has no kind, so its text must not be ordered as text.
            for operand in operands.iter_mut().filter(|operand| operand.of_type == Type::Unknown) {
                if let leaf @ Expression::Leaf(_) = &mut operand.expression {
                    let read = std::mem::replace(leaf, Expression::Constant(Value::Missing));
                    *leaf = Expression::Apply(Operator::ToNumber, vec![read]);
                }
            }
        }
        Ok(Type::Boolean)
    }

    /// Gives the operands the type of the one whose type is surest: a field's, before a constant's.
    fn unify<L>(&self, operands: &mut [Operand<'_, L>], purpose: Purpose) -> Checked<Type> {
        let typed = || (0..operands.len()).filter(|&n| !matches!(operands[n].of_type, Type::Unknown | Type::Untyped));
        let Some(surest) = typed().min_by_key(|&n| (operands[n].is_parameter, operands[n].constant().is_some())) else {
            let is_open = operands.iter().any(|one| one.of_type == Type::Unknown && one.constant().is_none());
            let has_text = operands.iter().any(|operand| operand.of_type == Type::Untyped);
            return Ok(if has_text && !is_open { Type::Text } else { Type::Unknown });
        };
        let alike = typed().map(|n| operands[n].of_type).filter(|other| other.is_like(operands[surest].of_type));
        let common = alike.max().unwrap_or(Type::Unknown);
        for n in 0..operands.len() {
            if !self.fits(&mut operands[n], common, purpose) {
                let [surest, other] = [&operands[surest], &operands[n]];
                let hint = cast_hint(surest, other.of_type) + &cast_hint(other, common);
                let cause = format!("{} is a {common}, and {} is not{hint}", surest.name(), other.name());
                self.refuse(if surest.is_parameter { surest } else { other }, cause)?;
            }
        }
        Ok(common)
    }

    fn fits<L>(&self, operand: &mut Operand<'_, L>, common: Type, purpose: Purpose) -> bool {
        let is_foreign = operand.is_parameter && !matches!(operand.of_type, Type::Unknown | Type::Untyped);
        match (purpose, common, operand.constant()) {
            (Purpose::Equality, Type::Boolean, Some(Value::Number(0.0 | 1.0))) => true,
            // Ids and codes are categories, and people write them without quotes.
            (Purpose::Equality, Type::Category, Some(Value::Number(_))) => {
                operand.keep_code();
                true
            }
            (Purpose::Equality | Purpose::Order, Type::Category | Type::Text, _) if is_foreign => {
                purpose == Purpose::Equality
            }
            _ => operand.conform(common, self.zone),
        }
    }
}

/// Whether the operands are parameters and constants alone, so that no field settles their type.
fn are_the_requests<L>(operands: &[Operand<'_, L>]) -> bool {
    operands.iter().any(|operand| operand.is_parameter) && operands.iter().all(|operand| operand.constant().is_some())
}

fn cast_hint<L>(operand: &Operand<'_, L>, wanted: Type) -> String {
    match (operand.written, operand.of_type) {
        (Expression::Leaf(name), Type::Category) if wanted == Type::Number => {
            format!(". If it holds numbers, write {name}::numeric")
        }
        (Expression::Leaf(name), Type::Category) if wanted.is_time() => {
            format!(". If it holds times, write {name}::timestamptz")
        }
        _ => String::new(),
    }
}
