//! The values that a statement is given.

use rusqlite::types::{Value as Owned, ValueRef};

pub trait Parameter {
    fn value(&self) -> ValueRef<'_>;
}

pub type Parameters<'a> = &'a [&'a dyn Parameter];

macro_rules! params {
    ($($parameter:expr),* $(,)?) => {
        &[$(&$parameter as &dyn super::Parameter),*]
    };
}
pub(super) use params;

macro_rules! implement {
    ($($type:ty: |$own:ident| $value:expr),*) => {$(
        impl Parameter for $type {
            fn value(&self) -> ValueRef<'_> {
                let $own = self;
                $value
            }
        }
    )*};
}

implement!(
    i64: |number| ValueRef::Integer(*number),
    u32: |number| ValueRef::Integer((*number).into()),
    bool: |flag| ValueRef::Integer((*flag).into()),
    f64: |number| ValueRef::Real(*number),
    str: |text| text.into(),
    String: |text| text.as_str().into(),
    [u8]: |bytes| ValueRef::Blob(bytes),
    Owned: |value| value.into()
);

impl<T: Parameter + ?Sized> Parameter for &T {
    fn value(&self) -> ValueRef<'_> {
        (**self).value()
    }
}

impl<T: Parameter> Parameter for Option<T> {
    fn value(&self) -> ValueRef<'_> {
        self.as_ref().map_or(ValueRef::Null, T::value)
    }
}
