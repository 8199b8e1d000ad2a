//! The types that an operator's parameters may have, and the macro that declares them.

use std::fmt::Debug;
use std::ops::RangeInclusive;

use serde_json::{Map, Value as Json};

use super::check::MAX_SIDE;
use crate::base::error::{Error, Result};

/// The largest integer, unless a parameter has limits of its own.
pub(super) const MAX: i64 = MAX_SIDE as i64;

/// Parameters by name. After [`Schema::op`](super::schema::Schema::op) has checked them, each is there and valid.
pub(crate) type Given = Map<String, Json>;

/// Of a parameter's integers. A negative one that they allow is read as 0, unless the type is signed.
type Limits = RangeInclusive<i64>;

/// What a parameter is outside Rust.
#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    /// True or false, or an integer that stands for one.
    Flag,
    /// A count or a length.
    Integer,
    /// Height and width. One integer stands for both.
    Pair,
    /// A finite number.
    Float,
    /// One of these words.
    Choice(Vec<&'static str>),
}

/// One parameter's declaration.
#[derive(Clone, Debug)]
pub struct Parameter {
    /// In every language.
    pub name: &'static str,
    /// What it means.
    pub doc: &'static str,
    /// Its type.
    pub kind: Kind,
    /// A value, or the name of an earlier parameter whose value it takes. Without one, it must be given.
    pub default: Option<Json>,
    pub(crate) limits: Limits,
}

impl Parameter {
    /// `default` is as Rust spells it.
    pub(super) fn new<T: Type>(
        name: &'static str,
        doc: &'static str,
        default: Option<&str>,
        limits: Option<Limits>,
    ) -> Self {
        let (default, limits) = (default.map(T::literal), limits.unwrap_or(0..=MAX));
        Self { name, doc: doc.trim(), kind: T::kind(), default, limits }
    }

    /// An argument of the original that callers pass, and that works only as 1.
    pub(super) fn one(name: &'static str) -> Self {
        Self::new::<usize>(name, "The original has it, but no other value works.", Some("1"), Some(1..=1))
    }

    /// The values that it may have, in words.
    pub fn allowed(&self) -> String {
        match (&self.kind, self.limits.start(), self.limits.end()) {
            (Kind::Flag, ..) => "true or false".into(),
            (Kind::Float, ..) => "a finite number".into(),
            (Kind::Choice(words), ..) => format!("one of {}", words.join(", ")),
            (Kind::Pair, least, most) => format!("one or two integers from {least} to {most}"),
            (Kind::Integer, least, most) if least == most => least.to_string(),
            (Kind::Integer, ..0, most) => format!("an integer up to {most}"),
            (Kind::Integer, least, most) => format!("an integer from {least} to {most}"),
        }
    }

    /// Its value among those that are given, or else its default. Null counts as left out.
    pub(super) fn value(&self, given: &Given) -> Result<Json> {
        let value = match (given.get(self.name).filter(|value| !value.is_null()), &self.default) {
            (Some(value), _) => value,
            (None, Some(Json::String(other))) if !matches!(self.kind, Kind::Choice(_)) => &given[other],
            (None, Some(default)) => default,
            (None, None) => return Err(Error::invalid(format!("{} must be given", self.name))),
        };
        let is_integer = |value: &Json| value.as_i64().is_some_and(|value| self.limits.contains(&value));
        let is_valid = match (&self.kind, value) {
            (Kind::Pair, Json::Array(sides)) => matches!(sides.len(), 1 | 2) && sides.iter().all(is_integer),
            (Kind::Integer | Kind::Pair, _) => is_integer(value),
            (Kind::Flag, _) => value.is_boolean() || value.is_i64(),
            (Kind::Float, _) => value.as_f64().is_some_and(|value| (value as f32).is_finite()),
            (Kind::Choice(words), _) => words.iter().any(|word| value == word),
        };
        if is_valid {
            return Ok(value.clone());
        }
        let message = format!("{} must be {}, but is {:.60}", self.name, self.allowed(), value.to_string());
        // Another implementation may know the value.
        let is_other = matches!(self.kind, Kind::Choice(_)) || self.limits.start() == self.limits.end();
        Err(if is_other { Error::unsupported(message) } else { Error::invalid(message) })
    }
}

/// A Rust type that a parameter may have.
pub(super) trait Type: Copy {
    fn kind() -> Kind;

    /// From a value that [`Parameter::value`] has accepted.
    fn read(value: &Json) -> Self;

    /// Checks a value that came from Rust.
    fn check(self, _name: &str, _limits: Option<Limits>) -> Result<()> {
        Ok(())
    }

    /// Rust's literals are also JSON's. Anything else is a name.
    fn literal(rust: &str) -> Json {
        serde_json::from_str(rust).unwrap_or_else(|_| rust.into())
    }
}

impl Type for bool {
    fn kind() -> Kind {
        Kind::Flag
    }

    fn read(value: &Json) -> Self {
        value.as_bool().unwrap_or(value != 0)
    }
}

impl Type for usize {
    fn kind() -> Kind {
        Kind::Integer
    }

    fn read(value: &Json) -> Self {
        value.as_u64().unwrap_or(0) as usize
    }

    fn check(self, name: &str, limits: Option<Limits>) -> Result<()> {
        let (least, most) = limits.map_or((0, MAX), |limits| (0.max(*limits.start()), *limits.end()));
        if i64::try_from(self).is_ok_and(|value| (least..=most).contains(&value)) {
            return Ok(());
        }
        Err(Error::invalid(format!("{name} must be from {least} to {most}, but is {self}")))
    }
}

impl Type for [usize; 2] {
    fn kind() -> Kind {
        Kind::Pair
    }

    fn read(value: &Json) -> Self {
        [0, 1].map(|axis| usize::read(value.get(axis).or(value.get(0)).unwrap_or(value)))
    }

    fn check(self, name: &str, limits: Option<Limits>) -> Result<()> {
        self.iter().try_for_each(|side| side.check(name, limits.clone()))
    }
}

impl Type for [isize; 2] {
    fn kind() -> Kind {
        Kind::Pair
    }

    fn read(value: &Json) -> Self {
        [0, 1].map(|axis| value.get(axis).or(value.get(0)).unwrap_or(value).as_i64().unwrap_or(0) as isize)
    }

    fn check(self, name: &str, limits: Option<Limits>) -> Result<()> {
        match limits.filter(|limits| !self.iter().all(|&side| limits.contains(&(side as i64)))) {
            None => Ok(()),
            Some(limits) => Err(Error::invalid(format!(
                "{name} must be from {} to {}, but is {self:?}",
                limits.start(),
                limits.end()
            ))),
        }
    }
}

impl Type for f32 {
    fn kind() -> Kind {
        Kind::Float
    }

    fn read(value: &Json) -> Self {
        value.as_f64().unwrap_or_default() as f32
    }

    fn check(self, name: &str, _: Option<Limits>) -> Result<()> {
        if self.is_finite() {
            Ok(())
        } else {
            Err(Error::invalid(format!("{name} must be finite, but is {self}")))
        }
    }
}

/// An enum that other languages give as a word.
pub(super) trait Choice: Copy + Debug + 'static {
    const WORDS: &[(&'static str, Self)];
}

impl<T: Choice> Type for T {
    fn kind() -> Kind {
        Kind::Choice(T::WORDS.iter().map(|(word, _)| *word).collect())
    }

    fn read(value: &Json) -> Self {
        T::WORDS.iter().find(|(word, _)| value == word).unwrap_or(&T::WORDS[0]).1
    }

    fn literal(rust: &str) -> Json {
        let named = T::WORDS.iter().find(|(_, choice)| rust.ends_with(&format!("::{choice:?}")));
        named.map_or(rust, |(word, _)| word).into()
    }
}

/// Declares a struct of parameters, each as `name: type = default, limits;`. A default is a literal, a variant of a
/// [`Choice`], or the name of an earlier parameter.
///
/// Those under `new` are the arguments of Rust's `new`, and their default is optional. Those under `set` get a setter.
/// Those under `internal` are fields that no caller sees. For the operator's schema and shape rule, the struct also gets
/// `parameters`, `read` and `check`.
macro_rules! parameters {
    (
        $(#[$attribute:meta])*
        pub struct $name:ident;
        new { $($(#[doc = $new_doc:literal])+ $new:ident: $new_type:ty $(= $usual:expr)? $(, $new_limits:expr)?;)* }
        set { $($(#[doc = $doc:literal])+ $field:ident: $type:ty = $default:expr $(, $limits:expr)?;)* }
        $(internal { $($(#[$own_doc:meta])* $own:ident: $own_type:ty = $start:expr;)+ })?
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub struct $name {
            $(pub(crate) $new: $new_type,)*
            $(pub(crate) $field: $type,)*
            $($($(#[$own_doc])* pub(crate) $own: $own_type,)+)?
        }

        impl $name {
            /// Starts from the defaults.
            ///
            $(#[doc = concat!("- `", stringify!($new), "`:", $($new_doc),+)])*
            pub fn new($($new: $new_type),*) -> Self {
                $(let $field = $default;)*
                Self { $($new,)* $($field,)* $($($own: $start,)+)? }
            }

            $(
                $(#[doc = $doc])+
                #[doc = concat!(" The default is `", stringify!($default), "`.")]
                #[must_use]
                pub fn $field(self, $field: $type) -> Self {
                    Self { $field, ..self }
                }
            )*

            fn parameters() -> Vec<super::parameter::Parameter> {
                use super::parameter::Parameter;
                vec![
                    $(Parameter::new::<$new_type>(
                        stringify!($new),
                        concat!($($new_doc),+),
                        None$(.or(Some(stringify!($usual))))?,
                        None$(.or(Some($new_limits)))?,
                    ),)*
                    $(Parameter::new::<$type>(
                        stringify!($field),
                        concat!($($doc),+),
                        Some(stringify!($default)),
                        None$(.or(Some($limits)))?,
                    ),)*
                ]
            }

            fn read(given: &super::parameter::Given) -> Self {
                use super::parameter::Type;
                Self::new($(Type::read(&given[stringify!($new)])),*)$(.$field(Type::read(&given[stringify!($field)])))*
            }

            fn check(&self) -> Result<()> {
                use super::parameter::Type;
                $(Type::check(self.$new, stringify!($new), None$(.or(Some($new_limits)))?)?;)*
                $(Type::check(self.$field, stringify!($field), None$(.or(Some($limits)))?)?;)*
                Ok(())
            }
        }
    };
}

pub(super) use parameters;
