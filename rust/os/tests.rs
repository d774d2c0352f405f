// SPDX-License-Identifier: GPL-2.0

//! Arrays of pages, as the CPU and a device see them.

#![cfg(CONFIG_KUNIT = "y")]
#![allow(clippy::arithmetic_side_effects)]

use super::{
    alloc::AllocMode::Wait,
    pages::{PageArray, Promise},
    prelude::*,
};
use crate::bindings;

const PAGE: u32 = kernel::page::PAGE_SIZE as u32;

/// Whether a device that is given `len` bytes from `start` would reach the same ones as the CPU.
fn views_agree(array: &PageArray, start: u32, len: u32) -> Result<bool> {
    let (mut of_cpu, mut agree) = (array.memory(start, len)?, true);
    (array.scattered(start, len)?).for_each_run(usize::MAX, |page, offset, len| {
        // SAFETY: The array holds the page.
        let first = unsafe { bindings::rpcrdma_page_address(page) }.cast::<u8>();
        let mut done = 0;
        while done < len && agree {
            let part = of_cpu.next();
            agree =
                (part.as_ref()).is_some_and(|it| it.start() == first.wrapping_add(offset + done));
            done += part.map_or(0, |it| it.size());
        }
        agree &= done == len;
    });
    Ok(agree && of_cpu.next().is_none())
}

#[kunit_tests(rpcrdma_pages)]
mod suite {
    use super::*;

    #[test]
    fn an_array_has_exactly_its_pages_after_each_change() -> Result {
        let (before, mut array) = (PageArray::total(), PageArray::default());
        for pages in [1, 16, 17, 15, 3, 64, 63, 2, 31, 1] {
            let len = pages * PAGE;
            array.resize(len - 1, Wait)?;
            assert_eq!(array.size(), len as usize);
            assert_eq!(PageArray::total(), before + array.size());
            for (start, len) in [(0, len), (1, len - 2), (len - 1, 1), (len / 2, len / 4)] {
                assert!(views_agree(&array, start, len)?);
            }
            assert!(array.scattered(1, len).is_err());
        }
        drop(array);
        assert_eq!(PageArray::total(), before);
        Ok(())
    }

    /// The server admits Calls against this total, before a worker allocates their pages.
    #[test]
    fn promised_pages_count_until_the_promise_ends() {
        let (before, bytes) = (PageArray::total(), 3 * PAGE as usize);
        let promise = Promise::new(bytes);
        assert_eq!(PageArray::total(), before + bytes);
        drop(promise);
        assert_eq!(PageArray::total(), before);
    }

    /// The guest has just booted, so there is adjacent memory.
    #[test]
    fn an_array_that_grows_page_by_page_ends_as_one_folio() -> Result {
        let mut array = PageArray::default();
        for pages in 1..=16 {
            assert!(array.resize(pages * PAGE, Wait)?);
            assert_eq!(array.runs(), pages.count_ones() as usize);
        }
        Ok(())
    }
}
