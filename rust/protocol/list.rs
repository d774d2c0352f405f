// SPDX-License-Identifier: GPL-2.0

//! A short list that needs no allocation.

use core::ops::Deref;

/// Up to `N` values, held in place.
#[derive(Clone, Copy, Debug)]
pub struct List<T, const N: usize> {
    /// `None` until the first value comes, so that an unused list costs nothing to make.
    items: Option<[T; N]>,
    len: usize,
}

/// A [`List`] has no room left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Full;

impl<T, const N: usize> Default for List<T, N> {
    fn default() -> Self {
        Self {
            items: None,
            len: 0,
        }
    }
}

impl<T: Copy, const N: usize> List<T, N> {
    /// Appends `item`.
    pub fn push(&mut self, item: T) -> Result<(), Full> {
        *self
            .items
            .get_or_insert([item; N])
            .get_mut(self.len)
            .ok_or(Full)? = item;
        self.len = self.len.saturating_add(1);
        Ok(())
    }
}

impl<T, const N: usize> Deref for List<T, N> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        let items = self.items.as_ref().and_then(|items| items.get(..self.len));
        items.unwrap_or_default()
    }
}
