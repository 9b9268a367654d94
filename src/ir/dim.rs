//! Sizes that are numbers or expressions, in a normal form: equal expressions are equal sizes.
//!
//! An expression is a polynomial over symbols, rounded-down quotients and `max(x, 0)`. Nested quotients are merged,
//! so every convolution or pool extent becomes `floor((x + a) / s)` and both arms of a residual compare equal.
//! Arithmetic that overflows or grows too long gives a fresh symbol, which equals nothing else.

use std::fmt;
use std::ops::{Add, Mul, Sub};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// The most atoms in one expression, nested ones included.
const LONGEST: usize = 48;
/// What the cost model assumes for a size that nothing hints at.
const DEFAULT_GUESS: i64 = 64;

/// Only the order of symbols matters, and that is the same in every run.
static NEXT_SYMBOL: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Dim {
    Known(i64),
    Expr(Arc<Polynomial>),
}

/// Terms sorted by their atoms, none with a zero factor. The constant has no atoms.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Polynomial(Vec<Term>);

type Term = (Vec<Atom>, i64);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Atom {
    /// A size, so never negative.
    Symbol {
        id: u64,
        name: Option<Arc<str>>,
        guess: i64,
    },
    Quotient(Dim, i64),
    AtLeastZero(Dim),
}

/// Marks a moment, to tell which symbols were made after it.
#[derive(Clone, Copy)]
pub struct Epoch(u64);

impl Epoch {
    pub fn now() -> Self {
        Self(NEXT_SYMBOL.load(Ordering::Relaxed))
    }
}

impl Dim {
    pub const ONE: Self = Self::Known(1);

    /// A new symbol. The cost model takes it to be `guess`.
    pub fn symbol(name: Option<&str>, guess: i64) -> Self {
        let id = NEXT_SYMBOL.fetch_add(1, Ordering::Relaxed);
        Self::atom(Atom::Symbol { id, name: name.map(Arc::from), guess })
    }

    /// A size about which nothing is known.
    pub fn unknown() -> Self {
        Self::symbol(None, DEFAULT_GUESS)
    }

    /// An unknown size that is probably near this one.
    pub fn similar(&self) -> Self {
        Self::symbol(None, self.guess())
    }

    fn atom(atom: Atom) -> Self {
        Self::from_terms(vec![(vec![atom], 1)]).unwrap_or_else(Self::unknown)
    }

    fn terms(&self) -> Vec<Term> {
        match self {
            Self::Known(0) => Vec::new(),
            Self::Known(number) => vec![(Vec::new(), *number)],
            Self::Expr(polynomial) => polynomial.0.clone(),
        }
    }

    fn from_terms(mut terms: Vec<Term>) -> Option<Self> {
        terms.sort();
        let mut merged: Vec<Term> = Vec::with_capacity(terms.len());
        for (atoms, factor) in terms {
            match merged.last_mut() {
                Some(last) if last.0 == atoms => last.1 = last.1.checked_add(factor)?,
                _ => merged.push((atoms, factor)),
            }
        }
        merged.retain(|term| term.1 != 0);
        Some(match merged.as_slice() {
            [] => Self::Known(0),
            [(atoms, number)] if atoms.is_empty() => Self::Known(*number),
            _ => Some(Self::Expr(Arc::new(Polynomial(merged)))).filter(|dim| dim.count(&|_| true) <= LONGEST)?,
        })
    }

    /// How many atoms, nested ones included, pass `test`.
    fn count(&self, test: &impl Fn(&Atom) -> bool) -> usize {
        let Self::Expr(polynomial) = self else { return 0 };
        let nested = |atom: &Atom| match atom {
            Atom::Symbol { .. } => 0,
            Atom::Quotient(inner, _) | Atom::AtLeastZero(inner) => inner.count(test),
        };
        polynomial.0.iter().flat_map(|term| &term.0).map(|atom| usize::from(test(atom)) + nested(atom)).sum()
    }

    pub fn known(&self) -> Option<i64> {
        if let Self::Known(number) = self { Some(*number) } else { None }
    }

    pub fn size(&self) -> Option<usize> {
        self.known()?.try_into().ok()
    }

    pub fn is_one(&self) -> bool {
        *self == Self::ONE
    }

    pub fn has_symbol_since(&self, epoch: Epoch) -> bool {
        self.count(&|atom| matches!(atom, Atom::Symbol { id, .. } if *id >= epoch.0)) > 0
    }

    /// The number and the guess of each symbol, as often as it occurs.
    pub fn symbols(&self) -> Vec<(u64, i64)> {
        let Self::Expr(polynomial) = self else { return Vec::new() };
        let symbols = |atom: &Atom| match atom {
            Atom::Symbol { id, guess, .. } => vec![(*id, *guess)],
            Atom::Quotient(inner, _) | Atom::AtLeastZero(inner) => inner.symbols(),
        };
        polynomial.0.iter().flat_map(|term| &term.0).flat_map(symbols).collect()
    }

    /// Whether the expression uses only symbols that have names.
    pub fn is_named(&self) -> bool {
        self.count(&|atom| matches!(atom, Atom::Symbol { name: None, .. })) == 0
    }

    /// Whether the size is certainly not 1, so it never broadcasts.
    pub fn is_never_one(&self) -> bool {
        let terms = self.terms();
        let constant = terms.iter().find(|term| term.0.is_empty()).map_or(0, |term| term.1);
        let step =
            terms.iter().filter(|term| !term.0.is_empty()).fold(0, |step, term| gcd(step, term.1.unsigned_abs()));
        self.least().is_some_and(|least| least > 1) || !constant.abs_diff(1).is_multiple_of(step)
    }

    /// A lower bound, where one is evident.
    pub fn least(&self) -> Option<i64> {
        let Self::Expr(polynomial) = self else { return self.known() };
        polynomial.0.iter().try_fold(0_i64, |sum, (atoms, factor)| {
            let least = |atom: &Atom| match atom {
                Atom::Quotient(inner, divisor) => {
                    inner.least().filter(|&least| least >= 0).map(|least| least / divisor)
                }
                Atom::Symbol { .. } | Atom::AtLeastZero(_) => Some(0),
            };
            let product = atoms.iter().try_fold(*factor, |product, atom| product.checked_mul(least(atom)?))?;
            (atoms.is_empty() || *factor > 0).then_some(sum.checked_add(product)?)
        })
    }

    pub fn is_non_negative(&self) -> bool {
        self.least().is_some_and(|least| least >= 0)
    }

    /// The value when each symbol has the size that was guessed for it.
    pub fn guess(&self) -> i64 {
        self.at(&|_, guess| guess)
    }

    /// The value when each symbol has the `size` that follows from its number and its guess.
    pub fn at(&self, size: &impl Fn(u64, i64) -> i64) -> i64 {
        let polynomial = match self {
            Self::Known(number) => return *number,
            Self::Expr(polynomial) => polynomial,
        };
        let value = |atom: &Atom| match atom {
            Atom::Symbol { id, guess, .. } => size(*id, *guess),
            Atom::Quotient(inner, divisor) => inner.at(size).div_euclid(*divisor),
            Atom::AtLeastZero(inner) => inner.at(size).max(0),
        };
        let term = |(atoms, factor): &Term| atoms.iter().map(value).fold(*factor, i64::saturating_mul);
        polynomial.0.iter().map(term).fold(0, i64::saturating_add)
    }

    /// `floor(self / divisor)` for a positive divisor.
    pub fn div_floor(&self, divisor: i64) -> Self {
        if let Self::Known(number) = self {
            return Self::Known(number.div_euclid(divisor));
        }
        let (mut whole, mut rest) = (Vec::new(), Vec::new());
        for (atoms, factor) in self.terms() {
            whole.push((atoms.clone(), factor.div_euclid(divisor)));
            rest.push((atoms, factor.rem_euclid(divisor)));
        }
        rest.retain(|term| term.1 != 0);
        let quotient = || {
            if rest.iter().all(|term| term.0.is_empty()) {
                return Some(Self::Known(0));
            }
            // floor((floor(x / a) + y) / b) = floor((x + a*y) / (a*b))
            for (index, (atoms, factor)) in rest.iter().enumerate() {
                if let ([Atom::Quotient(inner, first)], 1) = (atoms.as_slice(), factor) {
                    let others = Self::from_terms([&rest[..index], &rest[index + 1..]].concat())?;
                    return Some((inner + &(&others * *first)).div_floor(first.checked_mul(divisor)?));
                }
            }
            let variable = rest.iter().filter(|term| !term.0.is_empty());
            let common = variable.fold(divisor as u64, |common, term| gcd(common, term.1 as u64)) as i64;
            let reduced =
                Self::from_terms(rest.iter().map(|(atoms, factor)| (atoms.clone(), factor / common)).collect())?;
            Some(if common > 1 {
                reduced.div_floor(divisor / common)
            } else {
                Self::atom(Atom::Quotient(reduced, divisor))
            })
        };
        quotient().zip(Self::from_terms(whole)).map_or_else(Self::unknown, |(quotient, whole)| &quotient + &whole)
    }

    pub fn div_ceil(&self, divisor: i64) -> Self {
        (self + (divisor - 1)).div_floor(divisor)
    }

    /// `self / divisor`, where the division is exact as algebra.
    pub fn div_exact(&self, divisor: &Self) -> Option<Self> {
        let degree = |term: &Term| (term.0.len(), term.0.clone());
        let (lead_atoms, lead) = divisor.terms().into_iter().max_by_key(degree)?;
        let (mut rest, mut quotient) = (self.clone(), Self::Known(0));
        for _ in 0..LONGEST {
            let Some((mut atoms, factor)) = rest.terms().into_iter().max_by_key(degree) else { return Some(quotient) };
            for atom in &lead_atoms {
                atoms.remove(atoms.iter().position(|other| other == atom)?);
            }
            let step = Self::from_terms(vec![(atoms, (factor.checked_rem(lead)? == 0).then(|| factor / lead)?)])?;
            rest = &rest - &(&step * divisor);
            quotient = &quotient + &step;
        }
        None
    }

    pub fn at_least_zero(&self) -> Self {
        match self {
            _ if self.is_non_negative() => self.clone(),
            _ if (self * -1).is_non_negative() => Self::Known(0),
            Self::Known(_) => Self::Known(0),
            Self::Expr(_) => Self::atom(Atom::AtLeastZero(self.clone())),
        }
    }

    pub fn smaller(&self, other: &Self) -> Self {
        self - &(self - other).at_least_zero()
    }

    pub fn product<'a>(dims: impl IntoIterator<Item = &'a Self>) -> Self {
        dims.into_iter().fold(Self::ONE, |product, dim| &product * dim)
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl From<usize> for Dim {
    fn from(size: usize) -> Self {
        size.try_into().map_or_else(|_| Self::unknown(), Self::Known)
    }
}

impl Add for &Dim {
    type Output = Dim;

    fn add(self, other: Self) -> Dim {
        match (self, other) {
            (Dim::Known(a), Dim::Known(b)) => a.checked_add(*b).map(Dim::Known),
            (dim, Dim::Known(0)) | (Dim::Known(0), dim) => Some(dim.clone()),
            _ => Dim::from_terms([self.terms(), other.terms()].concat()),
        }
        .unwrap_or_else(Dim::unknown)
    }
}

impl Mul for &Dim {
    type Output = Dim;

    fn mul(self, other: Self) -> Dim {
        let expand = || {
            let mut terms = Vec::new();
            for (left, a) in self.terms() {
                for (right, b) in other.terms() {
                    let mut atoms = [left.clone(), right].concat();
                    atoms.sort();
                    terms.push((atoms, a.checked_mul(b)?));
                }
            }
            Dim::from_terms(terms)
        };
        match (self, other) {
            (Dim::Known(a), Dim::Known(b)) => a.checked_mul(*b).map(Dim::Known),
            (dim, Dim::Known(1)) | (Dim::Known(1), dim) => Some(dim.clone()),
            _ => expand(),
        }
        .unwrap_or_else(Dim::unknown)
    }
}

impl Sub for &Dim {
    type Output = Dim;

    fn sub(self, other: Self) -> Dim {
        self + &(other * -1)
    }
}

impl Add<i64> for &Dim {
    type Output = Dim;

    fn add(self, number: i64) -> Dim {
        self + &Dim::Known(number)
    }
}

impl Mul<i64> for &Dim {
    type Output = Dim;

    fn mul(self, number: i64) -> Dim {
        self * &Dim::Known(number)
    }
}

/// `/` rounds down. An expression with a nameless symbol prints as `?`.
impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms = match self {
            Self::Known(number) => return write!(f, "{number}"),
            Self::Expr(polynomial) if self.is_named() => &polynomial.0,
            Self::Expr(_) => return f.write_str("?"),
        };
        let constant_last =
            terms.iter().filter(|term| !term.0.is_empty()).chain(terms.iter().filter(|term| term.0.is_empty()));
        for (index, (atoms, factor)) in constant_last.enumerate() {
            let mut factors = Vec::new();
            if factor.unsigned_abs() != 1 || atoms.is_empty() {
                factors.push(factor.unsigned_abs().to_string());
            }
            let is_product = factors.len() + atoms.len() > 1 || *factor < 0;
            factors.extend(atoms.iter().map(|atom| match atom {
                Atom::Symbol { name, .. } => name.as_deref().unwrap_or("?").to_owned(),
                Atom::Quotient(inner, divisor) => {
                    let quotient = if inner.terms().len() > 1 {
                        format!("({inner})/{divisor}")
                    } else {
                        format!("{inner}/{divisor}")
                    };
                    if is_product { format!("({quotient})") } else { quotient }
                }
                Atom::AtLeastZero(inner) => format!("max({inner},0)"),
            }));
            let sign = if *factor < 0 {
                "-"
            } else if index > 0 {
                "+"
            } else {
                ""
            };
            write!(f, "{sign}{}", factors.join("*"))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::{Config, RngSeed};

    use super::Dim;

    /// An operator, the two earlier values that it reads, and a divisor.
    type Step = (u8, Index, Index, i64);

    /// Each value of a random calculation, as an expression and as integer arithmetic gives it. The symbols' guesses
    /// stand for the sizes at run time.
    fn calculate(sizes: &[i64], numbers: &[i64], steps: &[Step]) -> Vec<(Dim, i64)> {
        let symbols = sizes.iter().zip(["a", "b", "c"]).map(|(&size, name)| (Dim::symbol(Some(name), size), size));
        let mut values: Vec<_> = symbols.chain(numbers.iter().map(|&number| (Dim::Known(number), number))).collect();
        for &(operator, left, right, divisor) in steps {
            let ((a, x), (b, y)) = (left.get(&values).clone(), right.get(&values).clone());
            let result = match operator {
                0 => Some((&a + &b, x + y)),
                1 => Some((&a - &b, x - y)),
                2 => Some((&a * &b, x * y)),
                3 => Some((a.div_floor(divisor), x.div_euclid(divisor))),
                4 => Some((a.div_ceil(divisor), -(-x).div_euclid(divisor))),
                5 => Some((a.at_least_zero(), x.max(0))),
                6 => Some((a.smaller(&b), x.min(y))),
                7 => (&a * &b).div_exact(&b).filter(|_| y != 0).map(|quotient| (quotient, x)),
                _ => a.div_exact(&b).filter(|quotient| y != 0 && quotient.is_named()).map(|quotient| {
                    assert_eq!(x % y, 0, "{a} is no multiple of {b}");
                    (quotient, x / y)
                }),
            };
            // An expression that grew too long has a nameless symbol, and promises nothing.
            values.extend(result.filter(|(dim, number)| dim.is_named() && number.abs() < 1 << 20));
        }
        values
    }

    fn seeded() -> Config {
        Config { cases: 4096, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn expressions_agree_with_integer_arithmetic(
            sizes in prop::array::uniform3(prop_oneof![0..4_i64, 0..100_i64]),
            numbers in prop::array::uniform2(-6..9_i64),
            steps in prop::collection::vec((0..9_u8, any::<Index>(), any::<Index>(), 1..7_i64), 1..24),
        ) {
            for (dim, number) in calculate(&sizes, &numbers, &steps) {
                prop_assert_eq!(dim.guess(), number, "{}", dim);
                prop_assert!(dim.least().is_none_or(|least| least <= number), "{dim} is {number}, below its bound");
                prop_assert!(!(dim.is_never_one() && number == 1), "{dim} is 1");
            }
        }
    }

    #[test]
    fn equal_extents_have_one_form() {
        let height = Dim::symbol(Some("H"), 9);
        assert_eq!(&(&height + -1).div_floor(2) + 1, height.div_ceil(2));
        assert_eq!(height.div_ceil(2).div_ceil(2), height.div_ceil(4));
        assert_eq!((&height * 6).div_exact(&height), Some(Dim::Known(6)));
        assert!((&height * 2).is_never_one() && !height.is_never_one());
    }
}
