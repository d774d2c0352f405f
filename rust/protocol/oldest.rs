// SPDX-License-Identifier: GPL-2.0

//! How long the oldest open RPC has been open, without a list of them.
//!
//! Every few seconds, a mark is set and the RPCs that are open are counted. Each that ends and
//! began before the mark lowers the count. While it is above zero, an RPC is at least as old as the
//! mark. So the answer can be too low, but it is never too high.

/// The mark, and the RPCs from before it that are still open. `T` is a time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Oldest<T> {
    mark: T,
    open: u32,
}

impl<T: Copy + Ord> Oldest<T> {
    /// An RPC that `began` at that time has ended.
    #[inline]
    pub fn ended(&mut self, began: T) {
        if began <= self.mark {
            self.open = self.open.saturating_sub(1);
        }
    }

    /// Takes the number of RPCs that are `open`, and returns a time since which one has been.
    pub fn look(&mut self, now: T, open: u32) -> Option<T> {
        if self.open == 0 || open == 0 {
            (self.mark, self.open) = (now, open);
        }
        (self.open > 0).then_some(self.mark)
    }
}
