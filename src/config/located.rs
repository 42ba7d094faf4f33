//! Whether TOML tables can be appended to a settings file. None can add to an inline `routes = [..]` or `pools = {..}`.

use std::any::type_name;
use std::ops::Range;

use serde::{Deserialize, Deserializer, Serialize};
use serde_spanned::Spanned;

/// A value of the file, with its place in the text if that is known.
#[derive(Serialize)]
#[serde(transparent)]
pub(super) struct Located<T> {
    pub(super) value: T,
    #[serde(skip)]
    span: Option<Range<usize>>,
}

impl<T> Located<T> {
    /// Whether this array or table is known to be written as headers. An inline one encloses its `item`s.
    pub(super) fn is_open<U>(&self, item: Option<&Located<U>>) -> bool {
        let (Some(outer), Some(Some(inner))) = (&self.span, item.map(|item| &item.span)) else {
            return false;
        };
        !(outer.start < inner.start && inner.end < outer.end)
    }
}

impl<T> From<T> for Located<T> {
    fn from(value: T) -> Self {
        Self { value, span: None }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Only the `toml` crate gives spans, and other formats fail if they are asked for one.
        if !type_name::<D>().starts_with("toml::de::deserializer::") {
            return T::deserialize(deserializer).map(Self::from);
        }
        let spanned = Spanned::<T>::deserialize(deserializer)?;
        Ok(Self { span: Some(spanned.span()), value: spanned.into_inner() })
    }
}
